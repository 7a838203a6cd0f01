"""What comes back is a history that the agent could have written, and that its API accepts."""

import json

import pytest

from lockin_kit import recheck_messages

from .layouts import LAYOUTS, anthropic
from .screens import MENU, NOW, screen

THEN, LATER = screen(), screen(NOW)
THOUGHT = {"type": "thinking", "thinking": "It is at (100, 60).", "signature": "abc"}
CORRECTION = "On this screen, it is"


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_click_is_corrected_and_a_scroll_is_not(name):
    def run(place):
        return LAYOUTS[name](THEN, [("click", place, THEN), ("scroll", MENU["Save"], LATER)])

    assert recheck_messages(run(MENU["Save"]), name) == run(NOW["Save"])


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_dropped_call_leaves_no_result_behind_and_the_current_screen_stays(name):
    [message] = recheck_messages(LAYOUTS[name](THEN, [("click", MENU["Delete"], LATER)]), name)
    opening, text = LAYOUTS[name](LATER, [])[0], json.dumps(message)
    parts = "parts" if name == "gemini" else "content"
    assert (message["role"], message[parts][0], message[parts][-1]) == ("user", *opening[parts])
    assert not any(word in text for word in ("call0", "function_", "tool_"))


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


@pytest.mark.parametrize("name", LAYOUTS)
def test_an_appended_correction_changes_no_earlier_turn(name):
    messages = LAYOUTS[name](THEN, [("click", MENU["Save"], THEN), ("click", MENU["Delete"], LATER)])
    result = recheck_messages(messages, name, append=True)
    assert all(one is other for one, other in zip(result[:4], messages[:4], strict=True))
    last = json.dumps(result[4:])
    assert (last.count(CORRECTION), last.count("is not on this screen")) == (1, 1)
    assert recheck_messages(result, name, append=True) == result


@pytest.mark.parametrize("keeps_it", [False, True])
def test_after_a_signed_thought_each_request_begins_with_the_last(keeps_it):
    whole = anthropic(THEN, [("click", MENU["Save"], LATER), ("click", NOW["Open file"], LATER)])
    for reply in whole[1::2]:
        reply["content"].insert(0, THOUGHT)
    first = recheck_messages(whole[:3], "anthropic")
    assert first[:2] == whole[:2]
    assert first[2]["content"][0] == whole[2]["content"][0]
    assert "[320, 120]" in first[2]["content"][1]["text"]
    second = recheck_messages([*(first if keeps_it else whole[:3]), *whole[3:]], "anthropic")
    assert second == [*first, *whole[3:]]
