"""The tracker alone, and as the memory of `recheck_messages`."""

import gc
import pickle
import weakref

import numpy as np
import pytest

from lockin_kit import LockinError, Tracker, recheck_messages, targets

from .screens import MENU, NEW_SAVE, NOW, OPEN, SAVE, screen, user
from .test_marks import listed, shown


def after_a_move():
    tracker = Tracker()
    tracker.see(screen())
    clicked = {label: tracker.act(point) for label, point in MENU.items()}
    tracker.see(screen(NOW))
    return tracker, clicked


def test_it_says_where_each_earlier_target_is_now():
    tracker, clicked = after_a_move()
    found = [tracker.where(target) for target in clicked.values()]
    assert [(own.status, own.point) for own in found] == [("moved", (320, 120)), ("same", (100, 160)), ("gone", None)]


def test_it_says_whether_a_click_repeats_an_outdated_one_before_that_runs():
    tracker, clicked = after_a_move()
    repeat = tracker.repeats((104, 62))
    assert (repeat.target, repeat.now.point) == (clicked["Save"], NOW["Save"])
    assert tracker.repeats(MENU["Delete"]).now.status == "gone"
    assert [tracker.repeats(point) for point in (*NOW.values(), (408, 260), (600, 20))] == [None] * 4
    assert len(tracker.targets) == 3


def test_a_repeat_that_was_carried_out_is_still_one_the_next_time():
    tracker, clicked = after_a_move()
    tracker.act(MENU["Save"])
    assert tracker.repeats(MENU["Save"]).target is clicked["Save"]


def test_a_click_with_another_goal_is_no_settled_repeat():
    tracker = Tracker()
    tracker.see(screen())
    tracker.act(MENU["Save"], "save")
    tracker.see(screen(NOW))
    assert tracker.repeats(MENU["Save"], "save")
    assert not tracker.repeats(MENU["Save"], "close")
    assert tracker.may_repeat(MENU["Save"], "close").doubt


@pytest.mark.parametrize("known", [["id"], ["label"], []])
def test_numbers(known):
    then, now = ["Save", "Open file"], ["Delete", "Open file", "Save"]
    tracker = Tracker()
    tracker.see(None if known else shown(then, True), listed(then, *known))
    save, _ = tracker.act(np.int64(1)), tracker.act(2)
    tracker.see(None if known else shown(now, True), listed(now, *known))
    assert (tracker.where(save).status, tracker.where(save).number) == ("moved", 3)
    assert [bool(tracker.repeats(number)) for number in (1, 2, 3)] == [True, False, False]


def test_it_keeps_no_image_and_minds_no_buffer_that_is_overwritten():
    tracker, buffer = Tracker(), np.array(screen())
    tracker.see(buffer)
    buffer[:] = np.array(screen(NOW))
    save = tracker.act(MENU["Save"])
    tracker.see(buffer)
    assert tracker.where(save).point == NOW["Save"]
    tracker.act(NOW["Save"])
    old = weakref.ref(buffer)
    del buffer
    tracker.see(screen())
    gc.collect()
    assert old() is None


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: Tracker().act((1, 2)), "Call `see` first"),
        (lambda: Tracker().see(), "a screenshot, its `marks`, or both"),
        (lambda: after_a_move()[0].act("Save"), "a mark's number, or x and y"),
        (lambda: after_a_move()[0].where((1, 2)), "what `act` returned"),
        (lambda: recheck_messages([], "holo2", tracker=True), "must be a `Tracker"),
    ],
)
def test_a_wrong_call_is_named(call, said):
    with pytest.raises(LockinError, match=said):
        call()


def requests(steps, window=None):
    """What an agent sends at each step, if it keeps only the current screenshot, and `window` turns."""
    earlier = []
    for image, reply in steps:
        yield [*earlier[-2 * window if window else 0 :], user(image, "A secret.")]
        earlier += [{"role": "user", "content": "A secret."}, {"role": "assistant", "content": reply}]


STEPS = [(screen(), OPEN), (screen(), f"A secret. {SAVE}"), (screen(), OPEN), (screen(NOW), None)]


@pytest.mark.parametrize("window", [None, 2])
@pytest.mark.parametrize("tries", [1, 2])
def test_with_a_tracker_the_screenshots_may_be_pruned(window, tries):
    tracker = Tracker()
    results = [recheck_messages(own, "holo2", tracker=tracker) for own in requests(STEPS, window) for _ in range(tries)]
    assert [own["content"] for own in results[-1][-4::2]] == [f"A secret. {NEW_SAVE}", OPEN]
    assert (results[-1].report.unchecked, len(tracker.targets)) == (0, 3)
    assert tracker.repeats(MENU["Save"]).now.point == pytest.approx(NOW["Save"], abs=1)
    assert b"secret" not in pickle.dumps(tracker)


def test_without_one_that_is_refused():
    with pytest.raises(LockinError, match=r"tracker=Tracker\(\)"):
        recheck_messages(list(requests(STEPS))[-1], "holo2")


def test_a_tracker_that_joins_late_says_what_it_cannot_know():
    result = recheck_messages(list(requests(STEPS))[-1], "holo2", tracker=Tracker())
    assert result.report.reasons == {"its screenshot is not there": 3}


def test_one_reply_that_is_given_on_two_screens_is_checked_from_each():
    swapped = MENU | {"Delete": MENU["Save"], "Save": MENU["Delete"]}
    steps = [(screen(), SAVE), (screen(swapped), SAVE), (screen(NOW | {"Delete": (320, 200)}), None)]
    tracker = Tracker()
    *_, result = (recheck_messages(own, "holo2", tracker=tracker) for own in requests(steps))
    assert [own["content"] for own in result[1::2]] == [NEW_SAVE, '{"x": 500, "y": 500}']


def test_a_tracker_opens_each_screenshot_once_and_nothing_else_remembers(monkeypatch):
    opened = []
    open_it = targets.screenshot_of
    monkeypatch.setattr(targets, "screenshot_of", lambda given: opened.append(1) or open_it(given))
    tracker, messages = Tracker(), []
    for image, reply in STEPS:
        messages.append(user(image))
        with_one = recheck_messages(messages, "holo2", tracker=tracker)
        messages += [{"role": "assistant", "content": reply}] if reply else []
    assert len(opened) == 4
    assert recheck_messages(messages, "holo2") == with_one != messages
    assert len(opened) == 8


def test_a_screen_that_it_is_shown_between_two_calls_is_not_taken_for_the_one_that_was_answered():
    tracker = Tracker()
    first, second = requests([(screen(), SAVE), (screen(NOW), None)])
    recheck_messages(first, "holo2", tracker=tracker)
    tracker.see(screen(NOW))
    assert recheck_messages(second, "holo2", tracker=tracker)[1]["content"] == NEW_SAVE
