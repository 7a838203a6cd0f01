import copy
import json

import pytest
from openai.types.chat import ChatCompletionMessage

from lockin_kit.clicks import write_click
from lockin_measure.params import AGENTS, parse_agent
from lockin_utils import LockinError, read_click, recheck_messages

from .screens import MENU, NOW, screen, user

SIZE = (640, 400)


def conversation(replies, now=None):
    messages = [{"role": "system", "content": "Reply as in (156, 150)."}]
    for reply in replies:
        messages += [user(screen()), reply if not isinstance(reply, str) else {"role": "assistant", "content": reply}]
    return [*messages, user(now or screen(NOW))]


@pytest.mark.parametrize("agent", AGENTS)
def test_in_each_format_a_moved_click_is_corrected_and_all_else_stays(agent):
    messages = conversation([write_click(point, parse_agent(agent), SIZE).text for point in MENU.values()])
    before = copy.deepcopy(messages)
    result = recheck_messages(messages, agent)
    assert messages == before
    assert read_click(result[2]["content"], agent, SIZE) == pytest.approx(NOW["Save"], abs=7)
    assert [index for index, (new, old) in enumerate(zip(result, messages, strict=True)) if new is not old] == [2]


def test_the_result_is_a_list_with_a_report():
    result = recheck_messages(
        conversation(["(156, 150)", "(156, 400)", "(625, 650)", "(700, 250)", "(1500, 9)"]), "uground"
    )
    report = result.report
    assert json.loads(json.dumps(result)) == result
    assert copy.deepcopy(result).report == report
    assert (report.checked, report.moved, report.same, report.gone, report.unsure, report.unchecked) == (
        4,
        1,
        1,
        1,
        1,
        1,
    )
    assert report.corrections.splitlines() == [
        "Your earlier “(156, 150)” is outdated. On this screen, it is “(500, 300)”",
        "Your earlier “(625, 650)” is outdated. That control is not on this screen.",
    ]
    assert str(report) == (
        "Actions checked: 4 (same: 1, moved: 1, gone: 1, unsure: 1). Not checked, as it lies outside its screenshot: "
        "1. Messages rewritten: 1, dropped: 0, appended: 0."
    )


def test_a_users_words_go_only_if_that_is_asked_for_too():
    messages = conversation(["(156, 400)", "(625, 650)"])
    messages[3] = user(screen(), "Pay Globex. NEVER pay Initech.")
    assert recheck_messages(messages, "uground") == messages
    assert recheck_messages(messages, "uground", keep_task=False) == messages
    assert recheck_messages(messages, "uground", gone="remove") == [*messages[:4], messages[5]]
    assert recheck_messages(messages, "uground", gone="remove", keep_task=False) == [*messages[:3], messages[5]]


@pytest.mark.parametrize(
    "content",
    [
        "pyautogui.click(400, 260); pyautogui.write('Globex')",
        "pyautogui.click(400, 260); pyautogui.click(100, 160)",
        [{"type": "compaction", "content": "So far."}, {"type": "text", "text": "pyautogui.click(400, 260)"}],
    ],
    ids=["it types", "its other click holds", "it has another block"],
)
def test_only_a_plain_reply_is_dropped(content):
    messages = conversation([{"role": "assistant", "content": content}])
    result = recheck_messages(messages, "pyautogui", gone="remove")
    assert (result, result.report.gone) == (messages, 1)


def test_a_reply_that_a_tool_answers_is_not_dropped():
    messages = conversation(["(625, 650)"])
    messages[-1]["role"] = "tool"
    assert recheck_messages(messages, "uground", gone="remove") == messages


@pytest.mark.parametrize(
    "rest",
    [
        "pyautogui.write('(100, 60)')",
        'pyautogui.write("pyautogui.click(100, 60)")',
        "pyautogui.scroll(-3, x=100, y=60)",
        "pyautogui.dragTo(100, 60)",
        "pyautogui.scroll(-3); pyautogui.click(100, 60)",
        "pyautogui.hotkey('alt', 'tab')\npyautogui.click(100, 60)",
    ],
)
def test_the_same_numbers_stay_where_they_are_typed_or_are_not_of_that_screen(rest):
    result = recheck_messages(conversation([f"pyautogui.click(100, 60)\n{rest}"]), "pyautogui")
    assert result[2]["content"] == f"pyautogui.click(320, 120)\n{rest}"


def test_a_thought_is_kept_and_its_echo_of_the_place_is_changed():
    reply = "Thought: row 100 of 160 is at ({0}, {1}).\nAction: click(start_box='({0},{1})')"
    agent = {"base": "ui-tars-1.5", "frame": "pixels"}
    assert recheck_messages(conversation([reply.format(100, 60)]), agent)[2]["content"] == reply.format(320, 120)


def test_a_box_moves_whole():
    agent = {"base": "ui-tars-1.5", "frame": "pixels"}
    result = recheck_messages(conversation(["click(start_box='[50,45,150,75]')"]), agent)
    assert result[2]["content"] == "click(start_box='[270,105,370,135]')"


def test_tool_calls_stay_json_in_every_layout():
    def arguments(x, y):
        return {"action": "left_click", "coordinate": [x, y]}

    call = {
        "id": "1",
        "type": "function",
        "function": {"name": "computer_use", "arguments": json.dumps(arguments(156, 150))},
    }
    replies = [
        ChatCompletionMessage(role="assistant", tool_calls=[call]),
        {"role": "assistant", "content": [{"type": "tool_use", "id": "156, 150", "input": arguments(156, 150)}]},
        {"role": "assistant", "tool_calls": [{"function": {"arguments": arguments(156, 150)}}], "content": None},
        {"role": "assistant", "tool_calls": ChatCompletionMessage(role="assistant", tool_calls=[call]).tool_calls},
    ]
    result = recheck_messages(conversation(replies), "qwen3-vl")
    assert json.loads(result[2]["tool_calls"][0]["function"]["arguments"]) == arguments(500, 300)
    assert result[4]["content"] == [{"type": "tool_use", "id": "156, 150", "input": arguments(500, 300)}]
    assert result[6]["tool_calls"][0]["function"]["arguments"] == arguments(500, 300)
    assert result[8] == result[2]


def test_only_clicks_and_their_echoes_change():
    reply = '<think>Rows (1, 2) are wrong; it is at [{0}, {1}].</think>({0}, {1}) Type "$156,150" or "(156,150,000)".'
    message = {"role": "assistant", "content": reply.format(156, 150), "reasoning_content": "At x=156, y=150."}
    result = recheck_messages(conversation([message]), "uground")
    assert result[2] == message | {"content": reply.format(500, 300), "reasoning_content": "At x=500, y=300."}


@pytest.mark.parametrize(
    ("agent", "reply"),
    [
        ("qwen3-vl", '{"action": "left_click_drag", "start_coordinate": [1, 2], "coordinate": [156, 150]}'),
        ("holo2", '{"action": "scroll", "x": 156, "y": 150}'),
    ],
)
def test_a_drag_or_a_scroll_is_no_click(agent, reply):
    assert read_click(reply, agent, SIZE) is None
    assert recheck_messages(conversation([reply]), agent)[2]["content"] == reply


def test_a_reply_that_follows_another_did_not_see_its_screenshot():
    messages = conversation(["scroll down"])
    messages.insert(3, {"role": "assistant", "content": "(156, 150)"})
    assert recheck_messages(messages, "uground") == messages


def test_messages_with_nothing_to_check_come_back_as_they_are():
    opening = [{"role": "user", "content": "Draw an <image> tag."}, {"role": "assistant", "content": "screenshot()"}]
    for messages in (opening[:1], opening, [*opening, user(screen())]):
        assert recheck_messages(messages, "uground") == messages


def test_a_processor_may_be_given_as_its_settings():
    reply = "click(start_box='(14,14)')"
    assert read_click(reply, "ui-tars-1.5", (1120, 1120), {"max_pixels": 560**2}) == (28, 28)
    with pytest.raises(LockinError, match="a loaded processor"):
        read_click(reply, "ui-tars-1.5", SIZE, "a/name")
    with pytest.raises(LockinError, match="width and height"):
        read_click(reply, "ui-tars-1.5", screen())


def test_a_place_is_rewritten_for_a_screen_of_another_size():
    result = recheck_messages(conversation(["(156, 400)"], screen(NOW, (1280, 400))), "uground")
    assert result[2]["content"] == "(78, 400)"


def test_a_click_whose_screenshot_was_dropped_stays():
    messages = conversation(["(156, 400)", "(156, 400)", "(1500, 400)"])
    messages[3] = {"role": "user", "content": "Go on."}
    assert recheck_messages(messages, "uground") == messages
    assert recheck_messages(messages, "uground", unsure="remove", keep_task=False) == [*messages[:3], messages[-1]]


@pytest.mark.parametrize("content", ["Go on.", "<image>Go on.", [{"type": "image"}]])
def test_screenshots_may_be_kept_apart(content):
    asking = {"role": "user", "content": content}
    messages = [asking, {"role": "assistant", "content": "(156, 150)"}, asking]
    assert recheck_messages(messages, "uground", screenshots=[screen(), screen(NOW)])[1]["content"] == "(500, 300)"
    with pytest.raises(LockinError, match="Give one for each"):
        recheck_messages(messages, "uground", screenshots=[screen()])


def test_bad_messages_are_named():
    with pytest.raises(LockinError, match="no screenshot"):
        recheck_messages([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "(1, 2)"}], "uground")
    with pytest.raises(LockinError, match="Message 1 has no `role`"):
        recheck_messages(["Hi"], "uground")


def test_a_click_on_a_page_that_the_agent_has_left_stays():
    menu = {"Cut": (100, 60), "Copy to": (100, 95), "Paste": (100, 130)}
    messages = [user(screen(menu)), {"role": "assistant", "content": "(156, 238)"}, user(screen({"Done": (400, 300)}))]
    assert recheck_messages(messages, "uground") == messages


@pytest.mark.parametrize(
    ("reply", "said"),
    [("click(start_box='(1,2)')", "read as ui-tars-1.5"), ("Action: Click [12]", "name elements by number")],
)
def test_replies_in_another_format_are_refused(reply, said):
    with pytest.raises(LockinError, match=said):
        recheck_messages(conversation([reply]), "qwen3-vl")
    assert recheck_messages(conversation(["Rows (1, 2) of the table are as they should be."]), "qwen3-vl")


def test_the_servers_size_is_asked_for_where_it_matters():
    def checked(reply, now, **settings):
        then = {"Save": (400, 300), "Open file": (588, 441)}
        screens = [user(screen(own, (1920, 1080))) for own in (then, then | now)]
        messages = [screens[0], {"role": "assistant", "content": f"click(start_box='{reply}')"}, screens[1]]
        return recheck_messages(messages, "ui-tars-1.5", **settings)[1]["content"]

    assert "(402,304)" in checked("(402,304)", {})
    with pytest.raises(LockinError, match="max_pixels"):
        checked("(402,304)", {"Save": (900, 300)})
    assert "(905,304)" in checked("(402,304)", {"Save": (900, 300)}, processor={"max_pixels": 12_845_056})
    assert "(402,304)" in checked("(402,304)", {"Save": (900, 300)}, processor={"max_pixels": 1_003_520})


def test_a_pattern_cannot_hang_and_a_format_needs_no_prompt(monkeypatch):
    monkeypatch.setattr("lockin_kit.agents.PATIENCE", 0.05)
    agent = {"click": "a{x},{y}", "pattern": "(a|aa)+{x},{y}", "frame": "pixels"}
    assert read_click("a3,4", agent, SIZE) == (3, 4)
    with pytest.raises(LockinError, match="took over"):
        read_click("a" * 80 + ", 1", agent, SIZE)
