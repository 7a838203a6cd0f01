"""Play a conversation's turns to a tracker, and ask it what has become of each action's control."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from lockin_kit.actions import Action, Reader
from lockin_kit.agents import Agent
from lockin_kit.clicks import Size, to_numbers, to_pixels
from lockin_kit.conversations import Conversation, Turn
from lockin_kit.formats import possible_frames, unknown_frame
from lockin_kit.marks import Place
from lockin_kit.places import Recheck
from lockin_kit.screenshots import fingerprint
from lockin_kit.targets import NO_SCREENSHOT, Sight, Target
from lockin_kit.tracker import Reply, Tracker

BLIND = "the agent was not shown the screen before it"
NO_LATER_SCREEN = "no screenshot has come since"
CORNERS = (("x", "y"), ("x2", "y2"))  # a box has both
Actions = Sequence[Sequence[Action]]  # of each turn


@dataclass(frozen=True)
class Check:
    turn: Turn
    action: Action
    found: Recheck | None = None  # None if it could not be checked
    problem: str = ""  # why not
    numbers: dict[str, str] = field(default_factory=dict)  # those that it should have instead, by their group's name


def _points(actions: Sequence[Action]) -> list[tuple[float, float]]:
    return [action.numbers for action in actions if isinstance(action.numbers, tuple) and not action.problem]


def _known_replies(tracker: Tracker, keys: Sequence[int], screenshot: int | None) -> list[Reply]:
    """The conversation's first replies, as far as they are the last ones of the previous call. It may be a window."""
    is_a_retry = tracker.next_reply is not None and tracker.next_reply.screenshot == screenshot
    # An agent may give one reply twice, so the likeliest number of new replies is tried first.
    for new in (*((0, 1) if is_a_retry else (1, 0)), *range(2, len(keys))):
        old = len(keys) - new
        if old > 0 and [reply.key for reply in tracker.replies[-old:]] == keys[:old]:
            return tracker.replies[-old:]
    return []


def _told(
    tracker: Tracker, sight: Sight, actions: Sequence[Action], reader: Reader
) -> tuple[Size | None, dict[Place, Target]]:
    """The size of the screen, and the target of each place. If the frame is not known, a click has several."""
    size = None
    places: list[Place] = [action.numbers for action in actions if isinstance(action.numbers, int)]
    if isinstance(reader, Agent) and (points := _points(actions)) and sight.page:
        size = sight.page.size
        frames = possible_frames([(point, size) for point in points], reader)
        places = [to_pixels(*point, frame, size) for frame in frames for point in points]
    if places:
        tracker.look_at(sight)
    return size, {place: tracker.act(place) for place in dict.fromkeys(places)}


def _follow(tracker: Tracker, conversation: Conversation, actions: Actions, reader: Reader) -> list[Reply]:
    """Tell the tracker the turns that it has not met, and then the current screen."""
    setting = repr(reader)
    keys = [hash((setting, *turn.texts, *(turn.marks or ()))) for turn in conversation.turns]
    known = _known_replies(tracker, keys, fingerprint(conversation.last))
    goes_on = bool(known) or not tracker.replies
    awaited, last_sight = tracker.next_reply if goes_on else None, tracker.sight
    replies = []
    for index, turn in enumerate(conversation.turns):
        screenshot = fingerprint(turn.screenshot)
        if index < len(known) and screenshot in (None, known[index].screenshot):
            replies.append(known[index])
            continue
        sight = Sight(turn.screenshot, turn.marks)
        is_awaited = awaited and index == len(known) and screenshot in (None, awaited.screenshot)
        if awaited and is_awaited and last_sight and last_sight.marks == turn.marks:
            sight, screenshot = last_sight, awaited.screenshot
        replies.append(Reply(keys[index], screenshot, *_told(tracker, sight, actions[index], reader)))

    has_moved_on = conversation.unanswered is None and bool(conversation.turns)
    has_other_marks = has_moved_on and conversation.marks != conversation.turns[-1].marks
    tracker.look_at(Sight(None if has_other_marks else conversation.last, conversation.marks))
    tracker.replies = replies
    tracker.next_reply = None if conversation.unanswered is None else Reply(0, fingerprint(conversation.last))
    return replies


def _moved_numbers(action: Action, target: Target, found: Recheck, agent: Agent, size: Size) -> dict[str, str]:
    """Of a click on the screen of `size`. Both corners of a box go the same way."""
    if not (found.point and target.point and target.size) or (found.status == "same" and target.size == size):
        return {}
    across, down = found.point[0] - target.point[0], found.point[1] - target.point[1]
    numbers: dict[str, str] = {}
    for names in CORNERS:
        if action.match.groupdict().get(names[0]):
            x, y = to_pixels(float(action.match[names[0]]), float(action.match[names[1]]), agent, target.size)
            numbers.update(zip(names, to_numbers((x + across, y + down), agent, size), strict=True))
    return numbers if any(float(numbers[name]) != float(action.match[name]) for name in numbers) else {}


def _check(turn: Turn, action: Action, reply: Reply, tracker: Tracker, reader: Reader) -> Check:
    place = action.numbers
    if isinstance(reader, Agent) and isinstance(place, tuple):
        place = reply.size and to_pixels(*place, reader, reply.size)
    target = None if place is None else reply.targets.get(place)
    if action.problem or target is None:
        return Check(turn, action, problem=action.problem or (BLIND if turn.is_blind else NO_SCREENSHOT))
    now = tracker.sight
    needs_pixels = target.mark is None or target.faces is not None
    if target.problem or now is None or (needs_pixels and now.page is None):
        return Check(turn, action, problem=target.problem or NO_LATER_SCREEN)
    found = tracker.where(target)
    if isinstance(reader, Agent) and now.page:
        return Check(turn, action, found, numbers=_moved_numbers(action, target, found, reader, now.page.size))
    return Check(turn, action, found, numbers={"number": str(found.number)} if found.status == "moved" else {})


def check_actions(conversation: Conversation, actions: Actions, reader: Reader, tracker: Tracker) -> list[Check]:
    """Each action is checked from the screen that it answered to the last one."""
    replies = _follow(tracker, conversation, actions, reader)
    frames: Sequence[Reader] = [reader]
    if isinstance(reader, Agent):
        tracker.relative = isinstance(reader.frame, int)
        pairs = zip(replies, actions, strict=True)
        sized = [(point, reply.size) for reply, own in pairs if reply.size for point in _points(own)]
        frames = possible_frames(sized, reader)

    def check(turn: Turn, action: Action, reply: Reply, frame: Reader) -> Check:
        is_on_the_last = turn.screenshot is not None and turn.screens_seen == len(conversation.screens)
        if isinstance(frame, Agent) and is_on_the_last and not action.problem:
            return Check(turn, action, problem=NO_LATER_SCREEN)
        return _check(turn, action, reply, tracker, frame)

    turns = list(zip(conversation.turns, actions, replies, strict=True))
    by_frame = [[check(turn, action, reply, frame) for turn, own, reply in turns for action in own] for frame in frames]
    outcomes = [[(own.numbers, bool(own.found and own.found.is_taken_away)) for own in checks] for checks in by_frame]
    if any(outcome != outcomes[0] for outcome in outcomes):
        raise unknown_frame('processor={"max_pixels": 1003520}')
    return by_frame[0]
