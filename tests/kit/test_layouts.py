"""What comes back is the same history with other numbers, so that its API accepts it as it did before."""

import copy
import enum

import pytest

from lockin_kit import LockinError, Tracker, recheck_messages

from .layouts import LAYOUTS, agent_of, anthropic, browser_toolset, gemini, openai
from .screens import MENU, NOW, data_url, saved, screen, user

THEN, LATER = screen(), screen(NOW)
THOUGHT = {"type": "thinking", "thinking": "It is at (100, 60).", "signature": "abc"}
CORRECTION = "On this screen, it is"


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_click_is_corrected_and_a_scroll_is_not(name):
    def run(place):
        return LAYOUTS[name](THEN, [("click", place, THEN), ("scroll", MENU["Save"], LATER)])

    assert recheck_messages(run(MENU["Save"]), agent_of(name)) == run(NOW["Save"])


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("asked", [{}, {"gone": "remove", "unsure": "remove", "keep_task": False}])
def test_a_call_is_never_dropped(name, asked):
    messages = LAYOUTS[name](THEN, [("click", MENU["Delete"], LATER)])
    result = recheck_messages(messages, agent_of(name), **asked)
    assert result == messages
    assert (result.report.gone, result.report.dropped) == (1, 0)


def test_a_block_that_is_named_after_its_action():
    def run(place):
        steps = [("click", place, THEN), ("scroll", MENU["Save"], THEN), ("left_click_drag", MENU["Save"], LATER)]
        return anthropic(THEN, steps, named=True)

    assert recheck_messages(run(MENU["Save"]), "anthropic") == run(NOW["Save"])


@pytest.mark.parametrize("named", [False, True])
def test_a_zoom_is_not_the_screen(named):
    crop = THEN.crop((40, 30, 200, 130)).resize(THEN.size)

    def run(place, last):
        steps = [("zoom", (0, 0), crop), ("click", place, last), ("zoom", (0, 0), crop)]
        return anthropic(THEN, steps, named)

    assert recheck_messages(run(MENU["Save"], THEN), "anthropic") == run(MENU["Save"], THEN)
    assert recheck_messages(run(MENU["Save"], LATER), "anthropic") == run(NOW["Save"], LATER)


def test_a_click_after_a_result_in_words_stays():
    messages = anthropic(THEN, [("click", MENU["Open file"], None), ("click", MENU["Save"], LATER)])
    assert recheck_messages(messages, "anthropic") == messages


@pytest.mark.parametrize(
    ("name", "key", "part"),
    [
        ("anthropic", "content", {"type": "text"}),
        ("bedrock", "content", {}),
        ("openai", "content", {"type": "input_text"}),
        ("gemini", "parts", {}),
    ],
)
def test_appending_adds_one_message_of_its_own_and_says_nothing_twice(name, key, part):
    messages = LAYOUTS[name](THEN, [("click", MENU["Save"], THEN), ("click", MENU["Delete"], LATER)])
    *earlier, added = result = recheck_messages(messages, agent_of(name), append=True)
    assert all(one is other for one, other in zip(earlier, messages, strict=True))
    text = result.report.corrections
    assert added == {"role": "user", key: [part | {"text": text}]}
    assert (text.count(CORRECTION), text.count("is not on this screen"), result.report.appended) == (1, 1, 1)
    assert recheck_messages(result, agent_of(name), append=True) == result


def test_nothing_is_appended_between_a_call_and_its_result():
    messages = anthropic(THEN, [("click", MENU["Save"], LATER), ("click", MENU["Open file"], LATER)])[:-1]
    assert recheck_messages(messages, "anthropic", append=True) == messages


def test_two_conversations_with_one_call_id_share_nothing():
    recheck_messages(anthropic(THEN, [("click", MENU["Save"], LATER)]), "anthropic", append=True)
    other = anthropic(THEN, [("click", MENU["Open file"], THEN), ("click", MENU["Open file"], THEN)])
    assert recheck_messages(other, "anthropic", append=True) == other


def signed(name, sign):
    messages = LAYOUTS[name](THEN, [("click", MENU["Save"], LATER)])
    sign(messages)
    return agent_of(name), messages


REASONED = {"reasoningContent": {"reasoningText": {"text": "Save it.", "signature": "abc"}}}
COMPATIBLE = {"tool_calls": [{"extra_content": {"google": {"thought_signature": "abc"}}}]}


@pytest.mark.parametrize(
    ("agent", "messages"),
    [
        signed("anthropic", lambda messages: messages[1]["content"].insert(0, THOUGHT)),
        signed("anthropic", lambda messages: messages[1].update(COMPATIBLE)),
        signed("bedrock", lambda messages: messages[1]["content"].insert(0, REASONED)),
        signed("gemini", lambda messages: messages[1]["parts"][0].update(thought_signature=b"abc")),
        signed("openai", lambda messages: messages.insert(1, {"type": "reasoning", "id": "r", "summary": []})),
    ],
    ids=["thinking", "extra_content", "reasoningContent", "thought_signature", "reasoning"],
)
def test_a_signed_history_comes_back_as_it_is_and_its_report_has_the_correction(agent, messages):
    result = recheck_messages(messages, agent, gone="remove")
    assert all(one is other for one, other in zip(result, messages, strict=True))
    assert (result.report.signed, result.report.moved, result.report.rewritten) == (True, 1, 0)
    assert CORRECTION in result.report.corrections
    assert recheck_messages(messages, agent, append=True)[:-1] == messages


def batch(*calls):
    """One turn with these calls. Only the last has a screenshot for its result."""
    opening, reply, results = anthropic(THEN, [("click", (0, 0), LATER)])
    blocks = [{"type": "tool_use", "id": f"c{at}", "name": name, "input": own} for at, (name, own) in enumerate(calls)]
    answers = [{"type": "tool_result", "tool_use_id": block["id"], "content": "OK"} for block in blocks]
    answers[-1]["content"] = results["content"][0]["content"]
    summary = {"type": "compaction", "content": "It clicked (100, 60)."}
    return [opening, reply | {"content": [summary, *blocks]}, results | {"content": answers}]


def click(place):
    return "left_click", {"coordinate": list(place)}


def test_in_a_batch_only_the_numbers_of_clicks_change():
    def run(place):
        typed = 'At (100, 60): {"coordinate": [100, 60]}'
        return batch(click(MENU["Delete"]), ("type", {"text": typed}), click(place), ("screenshot", {}))

    assert recheck_messages(run(MENU["Save"]), "anthropic", gone="remove") == run(NOW["Save"])


@pytest.mark.parametrize(
    "upset",
    [
        ("scroll", {"coordinate": [100, 60]}),
        ("key", {"text": "PageDown"}),
        ("navigate", {}),
        ("bash", {"command": "x"}),
    ],
    ids=lambda call: call[0],
)
def test_a_click_after_a_scroll_in_its_batch_was_not_made_on_that_screenshot(upset):
    result = recheck_messages(batch(click(MENU["Save"]), upset, click(MENU["Save"])), "anthropic")
    assert result == batch(click(NOW["Save"]), upset, click(MENU["Save"]))
    assert result.report.reasons == {"it follows a scroll, a key or the like in the same reply": 1}


def test_the_same_holds_in_a_list_of_actions():
    def run(x, y):
        messages = openai(THEN, [("click", (x, y), LATER)])
        first = messages[1].pop("action")
        messages[1]["actions"] = [first, {"type": "scroll", "x": 100, "y": 60}, first | {"x": 100, "y": 60}]
        return messages

    assert recheck_messages(run(100, 60), "openai") == run(320, 120)


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_run_that_has_not_clicked_yet_is_no_error(name):
    messages = LAYOUTS[name](THEN, [("scroll", MENU["Save"], LATER)])
    result = recheck_messages(messages, agent_of(name))
    assert result == messages
    assert "nothing was checked" in str(result.report)


def test_a_click_by_reference_is_counted_and_needs_no_fix():
    messages = browser_toolset(THEN, [("click", MENU["Save"], LATER)])
    messages[1]["content"][0]["input"]["target"] = {"type": "ref", "ref": "ref_3"}
    assert recheck_messages(messages, "anthropic").report.reasons == {"it names its element by a reference": 1}


def test_items_that_are_no_turn_pass_through():
    def run(place):
        items = [
            {"type": kind, "id": "x"} for kind in ("compaction", "item_reference", "mcp_list_tools", "browser_state")
        ]
        opening, call, result = openai(THEN, [("click", place, LATER)])
        return [items[0], opening, items[1], call, items[2], result, items[3]]

    assert recheck_messages(run(MENU["Save"]), "openai") == run(NOW["Save"])


def test_a_role_may_be_a_member_of_an_enum():
    role = enum.Enum("Role", {"USER": "user", "MODEL": "model"}, type=str)

    def run(place):
        return [own | {"role": role(own["role"])} for own in gemini(THEN, [("click", place, LATER)])]

    assert recheck_messages(run(MENU["Save"]), "gemini") == run(NOW["Save"])


def test_bedrocks_images_may_be_bytes():
    messages = LAYOUTS["bedrock"](THEN, [("click", MENU["Save"], LATER)])
    messages[0]["content"][1]["image"]["source"]["bytes"] = saved(THEN)
    before = copy.deepcopy(messages)
    assert recheck_messages(messages, "anthropic")[1]["content"][0]["toolUse"]["input"]["coordinate"] == [320, 120]
    assert messages == before


@pytest.mark.parametrize(
    ("messages", "agent", "remedy"),
    [
        (openai(THEN, [("click", MENU["Save"], LATER)])[-1:], "openai", "previous_response_id.*`Tracker`"),
        ([user(LATER, "Task: save.\nStep 1: pyautogui.click(100, 60)")], "pyautogui", "`assistant` message"),
        ([user(LATER, "Save it. Your previous clicks: (156, 150)")], "uground", "`assistant` message"),
        ([{"type": "human", "content": "Go."}], "openai", "convert_to_openai_messages"),
        ([user(THEN), {"role": "assistant", "content": "TAP 100 60"}, user(LATER)], "openai", "give your own"),
    ],
    ids=["previous_response_id", "a history as text", "one of bare numbers", "LangChain", "an unknown format"],
)
def test_a_history_of_which_nothing_can_be_checked_is_refused_with_what_to_pass(messages, agent, remedy):
    with pytest.raises(LockinError, match=remedy):
        recheck_messages(messages, agent)


@pytest.mark.parametrize("opening", ["Previous actions: none. Reply in this format:", "Example:\nStep 1:"])
def test_an_example_in_a_first_request_is_no_history(opening):
    messages = [user(THEN, f"{opening} pyautogui.click(100, 60)")]
    assert recheck_messages(messages, "pyautogui") == messages


def test_talk_of_a_click_is_no_click_in_an_unknown_format():
    answer = [user(THEN), {"role": "assistant", "content": "To pay, click 1, 2 and then click 3"}, user(LATER)]
    planned = openai(THEN, [("scroll", MENU["Save"], LATER)])
    planned.insert(1, {"type": "message", "role": "assistant", "content": "Later I click (100, 60)."})
    for messages in (answer, planned):
        assert recheck_messages(messages, "openai").report.unchecked == 0


def test_clicks_that_all_miss_the_screenshot_are_of_another_frame():
    messages = openai(THEN, [("click", (900, 700), THEN)] * 3)
    assert recheck_messages(messages[:3], "openai").report.unchecked == 1
    with pytest.raises(LockinError, match="the frame that yours uses"):
        recheck_messages(messages, "openai")


@pytest.mark.parametrize("stub", ["[omitted]", data_url(THEN.resize((1, 1)))], ids=["a word", "a pixel"])
def test_a_stub_in_place_of_a_screenshot_is_a_pruned_one(stub):
    messages, tracker = openai(THEN, [("scroll", (0, 0), THEN), ("click", MENU["Save"], LATER)]), Tracker()
    recheck_messages(messages[:3], "openai", tracker=tracker)
    messages[0]["content"][1]["image_url"] = messages[2]["output"]["image_url"] = stub
    assert recheck_messages(messages, "openai", tracker=tracker)[3]["action"] == {"type": "click", "x": 320, "y": 120}
    with pytest.raises(LockinError, match="tracker="):
        recheck_messages(messages, "openai")
