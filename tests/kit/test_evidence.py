"""A number changes only if it is a click on the screen, and the control is known to have moved."""

import json

import pytest

from lockin_kit import LockinError, recheck_messages

from .layouts import anthropic
from .screens import NOW, screen, user
from .test_marks import FORM, listed, rows

THEN, LATER = screen(), screen(NOW)
CLICK = "pyautogui.click(100, 60)"
LEFT_CLICK = ("computer", {"action": "left_click", "coordinate": [100, 60]})


def reply(content):
    return {"role": "assistant", "content": content}


def calling(*calls):
    blocks = [{"type": "tool_use", "id": name, "name": name, "input": arguments} for name, arguments in calls]
    return [user(THEN), reply(blocks), user(LATER)]


@pytest.mark.parametrize(
    "calls",
    [
        [("add_map_pin", {"title": "Depot", "coordinate": [100, 60]})],
        [("save_record", {"record": {"coordinate": [100, 60]}})],
        [("left_mouse_down", {"coordinate": [100, 60]}), ("left_mouse_up", {"coordinate": [500, 300]})],
        [("computer", {"action": "mouse_move", "coordinate": [100, 60]}), ("computer", {"action": "left_mouse_down"})],
        [("remove_row", {"row": 1}), LEFT_CLICK],
        [("find_and_replace", {"row": 1}), LEFT_CLICK],
        [("bash", {"command": "xdotool click 5"}), LEFT_CLICK],
        [("computer", {"action": "type", "text": "example.org\n"}), LEFT_CLICK],
    ],
    ids=lambda calls: calls[0][1].get("action", calls[0][0]),
)
def test_data_a_drag_and_a_click_after_another_tool_stay(calls):
    assert recheck_messages(calling(*calls), "anthropic") == calling(*calls)
    assert recheck_messages(calling(LEFT_CLICK), "anthropic").report.rewritten == 1


@pytest.mark.parametrize("argument", ["code", "input"])
def test_a_click_in_a_tools_code_changes(argument):
    [call] = recheck_messages(calling(("run_python", {argument: CLICK})), "pyautogui")[1]["content"]
    assert call["input"] == {argument: "pyautogui.click(320, 120)"}


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        ("holo2", '{"type": "scroll", "x": 156, "y": 150}'),
        ("uground", "Drag from (156, 150) to (700, 700)"),
        ("showui", "{'action': 'SELECT_TEXT', 'position': [[0.16, 0.15], [0.8, 0.8]]}"),
    ],
)
def test_a_drag_or_a_scroll_in_words_stays(agent, words):
    assert recheck_messages([user(THEN), reply(words), user(LATER)], agent)[1] == reply(words)


@pytest.mark.parametrize(
    "rest",
    [
        f'pyautogui.write(f"{CLICK}")',
        'body = """Dear Bob,\nthe range is [100, 60]\n"""\npyautogui.write(body)',
        "start = (100, 60)",
        "Type: the point is (100, 60)",
        "type(content='it's at (100, 60)')",
    ],
)
def test_what_is_typed_after_a_click_stays(rest):
    result = recheck_messages([user(THEN), reply(f"{CLICK}\n{rest}"), user(LATER)], "pyautogui")
    assert result[1] == reply(f"pyautogui.click(320, 120)\n{rest}")


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ("E{number}", '{"action": "fill", "element": "E#", "input": "Gate E3"}'),
        ("E{number}", '{"action": "choose", "element": "E#", "values": ["E1", "E3"]}'),
        ("E{number}", 'select_option("E#", "E3")'),
        (FORM, "Click [#]\nType 'see note [3]'"),
        (FORM, "Answer: Click [#]"),
        ("[{number}]", "select [#] [3]"),
        ("[{number}]", "ANSWER: see reference [3]"),
        ("[{number}]", "Action: finish [3]"),
        ("{number}", "Wait 3 seconds"),
        ("{number}", "Type 3"),
    ],
)
def test_of_a_replys_numbers_only_its_marks_change(form, words):
    marks = [listed("ABC", "id"), listed("DEFGC", "id")]
    assert recheck_messages([reply(words.replace("#", "3"))], form, marks=marks) == [reply(words.replace("#", "5"))]


def test_a_mark_under_another_verb_is_counted():
    marks = [listed("AB", "id")] * 2 + [listed("BA", "id")]
    report = recheck_messages([reply("Click [1]"), reply("Type [2]; hi")], FORM, marks=marks).report
    assert (report.checked, report.unchecked) == (1, 1)


def test_an_id_by_position_does_not_pass_to_the_next_of_a_series():
    then = rows(("row0", "Delete invoice 17"), ("row1", "Delete invoice 18"))
    now = rows(("top", "Back"), ("row0", "Delete invoice 41"), ("row1", "Delete invoice 42"))
    assert recheck_messages([reply("Click [1]")], FORM, marks=[then, now]).report.unsure == 1


def test_where_every_id_is_made_anew_the_labels_decide():
    marks = [rows(("a1", "Save"), ("a2", "Open")), rows(("b1", "Open"), ("b2", "Save"))]
    assert recheck_messages([reply("Click [1]")], FORM, marks=marks) == [reply("Click [2]")]


@pytest.mark.parametrize(("tool", "status"), [("Read", "same"), ("view_image", "same"), ("take_screenshot", "moved")])
def test_an_image_of_a_file_is_not_the_screen(tool, status):
    messages = anthropic(THEN, [("click", (100, 60), THEN), (tool, (0, 0), LATER)], named=True)
    messages[3]["content"][0]["input"] = {}
    assert getattr(recheck_messages(messages, "anthropic").report, status) == 1


def test_a_correction_is_taken_back_if_its_control_moves_back():
    history = recheck_messages([user(THEN), reply(CLICK), user(LATER)], "pyautogui", append=True)
    history = recheck_messages([*history, reply("pyautogui.click(100, 160)"), user(THEN)], "pyautogui", append=True)
    assert f"“{CLICK}” holds again" in json.dumps(history[-1], ensure_ascii=False)
    assert recheck_messages(history, "pyautogui", append=True) == history


def test_two_replies_of_the_same_words_are_each_corrected_once():
    go = {"role": "user", "content": "Go."}
    marks = [listed(labels, "id") for labels in ("AB", "BA", "CDAB")]
    history = recheck_messages([go, reply("Click [1]"), go, reply("Click [1]"), go], FORM, marks=marks, append=True)
    assert history[-1]["content"].count("is outdated") == 2
    assert recheck_messages(history, FORM, marks=marks, append=True) == history


@pytest.mark.parametrize(
    "messages",
    [
        [user(LATER, f"History:\n1. Submit the form: {CLICK}")],
        [user(LATER, f"Step 1: I would like to save. {CLICK}")],
        [user(THEN, "You are an agent."), reply("Understood."), user(LATER, f"Previous actions: {CLICK}")],
        [{"role": "system", "content": f"Previous actions:\nStep 1: {CLICK}"}, user(LATER)],
    ],
    ids=["a form", "like", "after a reply", "the system's"],
)
def test_a_history_in_text_is_refused_wherever_it_stands(messages):
    with pytest.raises(LockinError, match="never rewritten"):
        recheck_messages(messages, "pyautogui")


@pytest.mark.parametrize("role", ["ai", "gpt", "bot"])
def test_the_agent_may_have_another_role(role):
    messages = [user(THEN), {"role": role, "content": CLICK}, user(LATER)]
    assert recheck_messages(messages, "pyautogui").report.rewritten == 1


@pytest.mark.parametrize("processor", [{}, {"maxPixels": 1003520}, {"max_pixels": -1}, {"size": 384}])
def test_a_processor_that_gives_no_size_is_refused(processor):
    with pytest.raises(LockinError, match="max_pixels"):
        recheck_messages([user(THEN)], "ui-tars-1.5", processor=processor)
