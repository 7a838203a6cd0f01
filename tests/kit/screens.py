"""Drawn screens whose truth is known, and a log of them, which this prints when it is run."""

import base64
import io
import json

from PIL import Image, ImageDraw, ImageFont

MENU = {"Save": (100, 60), "Open file": (100, 160), "Delete": (400, 260)}
NOW = {"Save": (320, 120), "Open file": (100, 160)}  # moved, the same, and Delete is gone
SAVE, OPEN, NEW_SAVE = '{"x": 156, "y": 150}', '{"x": 156, "y": 400}', '{"x": 500, "y": 300}'


def screen(buttons=MENU, size=(640, 400), scale=1, styles=None):
    """Buttons by their centres; a list of pairs may repeat a label. `styles` are by label."""
    image = Image.new("RGB", (round(size[0] * scale), round(size[1] * scale)), "#f4f5f7")
    draw = ImageDraw.Draw(image)
    font = ImageFont.load_default(14 * scale)
    for label, (x, y) in buttons.items() if isinstance(buttons, dict) else buttons:
        style = (styles or {}).get(label)
        fill, ink = {"inverted": ("#1556b0", "white"), "tinted": ("#d8e6fa", "#1556b0")}.get(style, ("white", "#222"))
        x, y = x * scale, y * scale
        draw.rounded_rectangle((x - 50 * scale, y - 15 * scale, x + 50 * scale, y + 15 * scale), 4, fill, "#999")
        draw.text((x, y), label, ink, font, "mm")
        left, top, right, bottom = draw.textbbox((x, y), label, font, "mm")
        if style == "underlined":
            draw.line((left, y + 7 * scale, right, y + 7 * scale), ink)
        if style == "ringed":
            draw.rounded_rectangle((left - 3, top - 5, right + 3, bottom + 5), 3, None, "black", 2)
    return image


def saved(image, kind="PNG", **settings):
    buffer = io.BytesIO()
    image.save(buffer, kind, **settings)
    return buffer.getvalue()


def data_url(image):
    return f"data:image/png;base64,{base64.b64encode(saved(image)).decode()}"


def user(image, text="Go on."):
    return {
        "role": "user",
        "content": [{"type": "image_url", "image_url": {"url": data_url(image)}}, {"type": "text", "text": text}],
    }


def log():
    """Save moves before step 3. The agent clicks its old place twice, and then finds it."""
    messages = []
    for number, reply in enumerate([SAVE, OPEN, OPEN, SAVE, SAVE, NEW_SAVE]):
        asking = user(screen(NOW) if number > 1 else screen(), "<b>Zoë</b>")
        messages += [asking, {"role": "assistant", "content": reply}]
    return messages


if __name__ == "__main__":
    print(json.dumps(log()))
