"""One run of five clicks, of which the second repeats the first. However it was logged, the audit counts that."""

import json

import pytest

from .screens import NOW, screen
from .test_audit import audit
from .test_marks import listed

CLICKS = [(100, 60), (100, 60), (100, 160), (320, 120), (100, 160)]
TRUTH = "1 of 5 clicks went to an old place (the control had moved: 1)."


@pytest.fixture
def audited(tmp_path, capsys):
    screen().save(tmp_path / "then.png")
    screen(NOW).save(tmp_path / "now.png")

    def run(entries):
        lines = [entry if isinstance(entry, str) else json.dumps(entry) for entry in entries]
        (tmp_path / "log.jsonl").write_text("\n".join(lines))
        _, printed, said = audit(tmp_path / "log.jsonl", capsys)
        return "\n".join([*printed, said])

    return run


def shown(name):
    return {"role": "user", "content": [{"type": "image_url", "image_url": {"url": name}}]}


def requests(response_of):
    history, entries = [shown("then.png")], []
    for click in CLICKS:
        action = f"Action: pyautogui.click{click}"
        entries.append({"messages": list(history), "response": response_of(action)})
        history += [{"role": "assistant", "content": action}, shown("now.png")]
    return entries


@pytest.mark.parametrize(
    "response_of",
    [
        lambda action: f"Thought: It is there.\n{action}",
        lambda action: [{"type": "text", "text": action}],
        lambda action: {"content": action},
        lambda action: {"choices": [{"text": action}]},
    ],
    ids=["with a thought that is not kept", "blocks", "content", "a completion"],
)
def test_a_response_may_take_many_forms(audited, response_of):
    assert TRUTH in audited(requests(response_of))


@pytest.mark.parametrize("kept", [(0, 1, 3, 4), (0, 4)])
def test_a_request_may_be_missing(audited, kept):
    assert TRUTH in audited([requests(str)[index] for index in kept])


def test_in_responses_the_words_before_a_call_are_no_step_of_their_own(audited):
    history, entries = [shown("then.png")], []
    for number, (x, y) in enumerate(CLICKS):
        words = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Here."}]}
        call = {"type": "computer_call", "call_id": str(number), "action": {"type": "click", "x": x, "y": y}}
        screenshot = {"type": "computer_screenshot", "image_url": "now.png"}
        entries.append({"input": list(history), "response": {"output": [words, call]}})
        history += [words, call, {"type": "computer_call_output", "call_id": str(number), "output": screenshot}]
    for log in (entries, history):
        assert f"{TRUTH}\nStep 2 clicked" in audited(log)


def test_plain_steps_may_mix_their_kinds_of_action(audited):
    then, now = listed("AB", "id"), listed("BA", "id")
    steps = [{"screenshot": None, "action": 1, "marks": then}, {"action": "Click [1]", "marks": now}]
    assert "1 of 2 clicks went to an old number" in audited(steps)


@pytest.mark.parametrize(("second", "count"), [("Press Continue", 0), ("Continue.", 1), ("What is the next step?", 1)])
def test_a_request_for_a_button_named_continue_is_another_goal(audited, second, count):
    steps = [{"screenshot": "then.png", "request": "Press Save"}, {"screenshot": "now.png", "request": second}]
    assert f"{count} of 2 clicks" in audited([step | {"action": [100, 60]} for step in steps])


def test_a_broken_line_is_named_by_its_own_number(audited):
    step = {"screenshot": "then.png", "action": [100, 60]}
    assert "line 3, is not JSON" in audited([step, step, '{"screenshot": "now.png",}'])
