"""Play a conversation's turns to a tracker, and ask it what has become of each action's control."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from lockin_kit.actions import Action, Reader
from lockin_kit.agents import Agent
from lockin_kit.boxes import Point, Size
from lockin_kit.clicks import to_numbers, to_pixels
from lockin_kit.conversations import Conversation, Turn
from lockin_kit.formats import possible_frames, unknown_frame
from lockin_kit.marks import Place
from lockin_kit.places import Recheck
from lockin_kit.screenshots import fingerprint
from lockin_kit.targets import NO_SCREENSHOT, Sight, Target
from lockin_kit.tracker import History, Reply, Tracker

BLIND = "no screenshot came between it and the action before"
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

    @property
    def is_taken_away(self) -> bool:
        return bool(self.found and self.found.is_taken_away)


def _points(actions: Sequence[Action]) -> list[Point]:
    return [action.numbers for action in actions if isinstance(action.numbers, tuple) and not action.problem]


def _known_replies(history: History, keys: list[int], screenshot: int | None) -> list[Reply]:
    """The conversation's first replies, as far as they are the last ones of the previous call. It may be a window."""
    is_a_retry = screenshot is not None and screenshot == history.screenshot
    # An agent may give one reply twice, so the likeliest number of new replies is tried first.
    for new in (*((0, 1) if is_a_retry else (1, 0)), *range(2, len(keys))):
        old = len(keys) - new
        if old > 0 and [reply.key for reply in history.replies[-old:]] == keys[:old]:
            return history.replies[-old:]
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
    """Tell the tracker the turns that it has not met."""
    history, setting = tracker.history, repr(reader)
    keys = [hash((setting, *turn.texts, *(turn.marks or ()))) for turn in conversation.turns]
    known = _known_replies(history, keys, fingerprint(conversation.last))
    awaited = history.unanswered if known or not history.replies else None
    replies = []
    for index, turn in enumerate(conversation.turns):
        screenshot = fingerprint(turn.screenshot)
        if index < len(known) and screenshot in (None, known[index].screenshot):
            replies.append(known[index])
            continue
        sight = Sight(turn.screenshot, turn.marks)
        is_the_next = index == len(known) and screenshot in (None, history.screenshot)
        if awaited and is_the_next and awaited.marks == turn.marks:
            sight, screenshot = awaited, history.screenshot
        replies.append(Reply(keys[index], screenshot, *_told(tracker, sight, actions[index], reader)))
    return replies


def _current(conversation: Conversation) -> Sight:
    """If the marks have changed and no screenshot has come, the last one does not show them."""
    is_answered = conversation.unanswered is None and bool(conversation.turns)
    has_other_marks = is_answered and conversation.marks != conversation.turns[-1].marks
    return Sight(None if has_other_marks else conversation.last, conversation.marks)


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


@dataclass(frozen=True)
class _Checker:
    """Of one way to read the replies, once the tracker has seen the current screen."""

    conversation: Conversation
    tracker: Tracker
    now: Sight
    reader: Reader

    def _target(self, action: Action, reply: Reply) -> Target | None:
        if isinstance(action.numbers, int):
            return reply.targets.get(action.numbers)
        if action.numbers and reply.size and isinstance(self.reader, Agent):
            return reply.targets.get(to_pixels(*action.numbers, self.reader, reply.size))
        return None

    def _has_a_later_screen(self, turn: Turn, target: Target) -> bool:
        if target.mark:
            return target.faces is None or self.now.page is not None
        is_on_the_last = turn.screenshot is not None and turn.screens_seen == len(self.conversation.screens)
        return self.now.page is not None and not is_on_the_last

    def check(self, turn: Turn, action: Action, reply: Reply) -> Check:
        target = self._target(action, reply)
        if action.problem or target is None:
            return Check(turn, action, problem=action.problem or (BLIND if turn.is_blind else NO_SCREENSHOT))
        if target.problem or not self._has_a_later_screen(turn, target):
            return Check(turn, action, problem=target.problem or NO_LATER_SCREEN)
        found = self.tracker.where(target)
        if isinstance(self.reader, Agent) and self.now.page:
            numbers = _moved_numbers(action, target, found, self.reader, self.now.page.size)
        else:
            numbers = {"number": str(found.number)} if found.status == "moved" else {}
        return Check(turn, action, found, numbers=numbers)


def _frames(replies: Sequence[Reply], actions: Actions, reader: Reader) -> Sequence[Reader]:
    if not isinstance(reader, Agent):
        return [reader]
    pairs = zip(replies, actions, strict=True)
    clicks = [(point, reply.size) for reply, own in pairs if reply.size for point in _points(own)]
    return possible_frames(clicks, reader)


def check_actions(conversation: Conversation, actions: Actions, reader: Reader, tracker: Tracker) -> list[Check]:
    """Each action is checked from the screen that it answered to the last one."""
    tracker.relative = isinstance(reader, Agent) and isinstance(reader.frame, int)
    replies = _follow(tracker, conversation, actions, reader)
    tracker.look_at(now := _current(conversation))
    is_answered = conversation.unanswered is None
    tracker.history = History(replies) if is_answered else History(replies, now, fingerprint(now.screenshot))

    turns = list(zip(conversation.turns, actions, replies, strict=True))
    by_frame = []
    for frame in _frames(replies, actions, reader):
        checker = _Checker(conversation, tracker, now, frame)
        by_frame.append([checker.check(turn, action, reply) for turn, own, reply in turns for action in own])
    outcomes = [[(check.numbers, check.is_taken_away) for check in checks] for checks in by_frame]
    if any(outcome != outcomes[0] for outcome in outcomes):
        raise unknown_frame('processor={"max_pixels": 1003520}')
    return by_frame[0]
