# The built-in agents' formats. The prompts are our own words; how a click is written, and its frame, are the agents'.
# docs/params.md explains the fields.
qwen3-vl: &qwen
  system: |-
    You operate a computer by calling one function, whose signature stands between these tags:
    <tools>
    {"type": "function", "function": {"name": "computer_use", "description": "Acts with the mouse on a screen of {width}x{height}.", "parameters": {"type": "object", "properties": {"action": {"type": "string", "enum": ["left_click"]}, "coordinate": {"type": "array", "description": "[x, y], from the left and the top edge."}}, "required": ["action", "coordinate"]}}}
    </tools>
    Reply with one call, in this form:
    <tool_call>
    {"name": <function-name>, "arguments": <args-json-object>}
    </tool_call>
  prompt: "Click on: {target}"
  click: |-
    <tool_call>
    {"name": "computer_use", "arguments": {"action": "left_click", "coordinate": [{x}, {y}]}}
    </tool_call>
  # An object with a coordinate, whose action is no scroll, drag or move.
  pattern: >-
    \{(?![^{}]*"action"\s*:\s*"(?!\w*(?:click|tap)"))[^{}]*"coordinate"\s*:\s*\[\s*{x}\s*,\s*{y}\s*(?:,\s*{x2}\s*,\s*{y2}\s*)?\]
  frame: 1000

qwen2.5-vl:
  <<: *qwen
  frame: resized

ui-tars-1.5:
  system: |-
    You act on a screen for the user. Reply with the next action alone, in this form:
    Action: click(start_box='<|box_start|>(x1,y1)<|box_end|>')
  prompt: "{target}"
  click: "Action: click(start_box='<|box_start|>({x},{y})<|box_end|>')"
  pattern: >-
    \b(?:click|left_single|left_double|right_single)\(\s*(?:start_box|start_point|point)\s*=\s*['"]?\s*(?:<\|box_start\|>|<point>|<bbox>)?\s*[(\[]?\s*{x}[,\s]+{y}(?:\)?[,\s]+\(?{x2}[,\s]+{y2})?\s*[)\]<'"]
  frame: resized

holo2:
  prompt: |-
    Find the element below on this screen. Reply with a JSON object whose integers "x" and "y", from 0 to 1000, say where to click it.
    Element: {target}
  click: '{"x": {x}, "y": {y}}'
  pattern: >-
    \{(?![^{}]*"action"\s*:\s*"\w*(?:scroll|drag|move))(?=[^{}]*"x"\s*:\s*"?{x}"?\s*[,}])(?=[^{}]*"y"\s*:\s*"?{y}"?\s*[,}])[^{}]*
  frame: 1000

uground:
  prompt: |-
    Give the point at the centre of the element that is described below, as one string (x, y).
    Description: {target}
    Answer:
  click: "({x}, {y})"
  frame: 1000

showui:
  prompt: >-
    I describe an element of the screenshot, and you reply with a point on it that can be clicked: [x, y], each as a
    share from 0 to 1.{image}{target}
  click: "[{x}, {y}]"
  frame: 1
  decimals: 2

smol2operator:
  system: >-
    You operate a screen. Reply with one call, click(x=..., y=...), where x and y are shares of the screen from 0 to 1.
  prompt: "Instruction: {target}"
  click: "click(x={x}, y={y})"
  pattern: >-
    (?:\b|_)click\(\s*(?:x\s*=\s*)?{x}\s*,\s*(?:y\s*=\s*)?{y}\s*\)
  frame: 1
  decimals: 3
  history: after

anthropic:
  click: '{"action": "left_click", "coordinate": [{x}, {y}]}'
  # Older tools move the mouse, and then click with no coordinate.
  pattern: >-
    \{(?![^{}]*"action"\s*:\s*"(?!\w*click"|mouse_move"))[^{}]*"coordinate"\s*:\s*\[\s*{x}\s*,\s*{y}\s*\]
  frame: pixels

openai:
  click: '{"type": "click", "button": "left", "x": {x}, "y": {y}}'
  pattern: >-
    \{(?=[^{}]*"type"\s*:\s*"(?:double_)?click")(?=[^{}]*"x"\s*:\s*{x}\s*[,}])(?=[^{}]*"y"\s*:\s*{y}\s*[,}])[^{}]*\}
  frame: pixels

gemini:
  click: '{"name": "click_at", "args": {"x": {x}, "y": {y}}}'
  pattern: >-
    \{\s*"(?:tool|name)"\s*:\s*"(?:\w*click\w*|type_text_at)"(?=[^}]*"x"\s*:\s*{x}\s*[,}])(?=[^}]*"y"\s*:\s*{y}\s*[,}])[^}]*\}
  frame: 1000

pyautogui: &pyautogui
  click: "pyautogui.click(x={x}, y={y})"
  # A click, or a move that a click with no place follows.
  pattern: >-
    pyautogui\.(?:\w*[cC]lick|moveTo(?=[^\n;]*[\n;]\s*(?:\w+\.sleep\([\d.]*\)[\n;]\s*)?pyautogui\.\w*[cC]lick\(\s*(?:\)|button)))\(\s*(?:x\s*=\s*)?{x}\s*,\s*(?:y\s*=\s*)?{y}\s*[,)]
  frame: pixels

agentnet:
  <<: *pyautogui
  frame: 1
  decimals: 4

# OSWorld's actions as objects. Their point may stand under `parameters`.
computer_13:
  click: '{"action_type": "CLICK", "x": {x}, "y": {y}}'
  pattern: >-
    \{(?=[^{}]*"action_type"\s*:\s*"\s*\w*(?i:click)\s*")(?:[^{}]*\{)??(?=[^{}]*"x"\s*:\s*"?{x}"?\s*[,}])(?=[^{}]*"y"\s*:\s*"?{y}"?\s*[,}])[^{}]*\}
  frame: pixels

# The project's own small adapter.
stand-in:
  prompt: 'Click "{target}".'
  click: "({x},{y})"
  frame: 100
  digits: 2
  history: after
  longest_reply: 12
