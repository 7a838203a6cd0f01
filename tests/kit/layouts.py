"""One run in each API's layout. A step is an action's name, its place in pixels, and the screen that follows it."""

import base64

from .screens import data_url, saved


def anthropic(first, steps, named=False):
    """In newer tools, the block is `named` after its action."""

    def shown(image):
        source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(saved(image)).decode()}
        return {"type": "image", "source": source}

    messages = [{"role": "user", "content": [{"type": "text", "text": "Do it."}, shown(first)]}]
    for number, (action, place, after) in enumerate(steps):
        action = {"click": "left_click"}.get(action, action)
        call = {"name": action, "input": {}} if named else {"name": "computer", "input": {"action": action}}
        call["input"]["coordinate"] = list(place)
        result = {"type": "tool_result", "tool_use_id": f"call{number}", "content": [shown(after)] if after else "OK"}
        messages.append({"role": "assistant", "content": [{"type": "tool_use", "id": f"call{number}", **call}]})
        messages.append({"role": "user", "content": [result]})
    return messages


def openai(first, steps):
    content = [{"type": "input_text", "text": "Do it."}, {"type": "input_image", "image_url": data_url(first)}]
    messages = [{"role": "user", "content": content}]
    for number, (action, (x, y), after) in enumerate(steps):
        output = {"type": "computer_screenshot", "image_url": data_url(after)}
        messages.append(
            {"type": "computer_call", "call_id": f"call{number}", "action": {"type": action, "x": x, "y": y}}
        )
        messages.append({"type": "computer_call_output", "call_id": f"call{number}", "output": output})
    return messages


def gemini(first, steps):
    def shown(image):
        return {"inline_data": {"mime_type": "image/png", "data": base64.b64encode(saved(image)).decode()}}

    messages = [{"role": "user", "parts": [{"text": "Do it."}, shown(first)]}]
    for action, (x, y), after in steps:
        place = {"x": round(1000 * x / first.width), "y": round(1000 * y / first.height)}
        response = {"name": f"{action}_at", "response": {"url": "about:blank"}, "parts": [shown(after)]}
        messages.append({"role": "model", "parts": [{"function_call": {"name": f"{action}_at", "args": place}}]})
        messages.append({"role": "user", "parts": [{"function_response": response}]})
    return messages


def browser_toolset(first, steps):
    """Anthropic's, whose point stands in a `target`."""
    messages = anthropic(first, steps, named=True)
    for reply in messages[1::2]:
        [call] = reply["content"]
        x, y = call["input"].pop("coordinate")
        call.update(toolset_name="browser", input={"target": {"type": "coordinate", "x": x, "y": y}})
    return messages


def bedrock(first, steps):
    def shown(image):
        return {"image": {"format": "png", "source": {"bytes": base64.b64encode(saved(image)).decode()}}}

    messages = [{"role": "user", "content": [{"text": "Do it."}, shown(first)]}]
    for number, (action, place, after) in enumerate(steps):
        arguments = {"action": {"click": "left_click"}.get(action, action), "coordinate": list(place)}
        call = {"toolUseId": f"call{number}", "name": "computer", "input": arguments}
        result = {"toolUseId": f"call{number}", "content": [shown(after)]}
        messages.append({"role": "assistant", "content": [{"toolUse": call}]})
        messages.append({"role": "user", "content": [{"toolResult": result}]})
    return messages


LAYOUTS = {layout.__name__: layout for layout in (anthropic, browser_toolset, bedrock, openai, gemini)}


def agent_of(layout):
    return layout if layout in ("openai", "gemini") else "anthropic"
