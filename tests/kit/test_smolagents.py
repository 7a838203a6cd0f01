"""In smolagents' own loop. The scripted model clicks wherever its history says that Save is."""

import re

import pytest
from smolagents import ActionStep, ChatMessage, CodeAgent, MessageRole, Model, tool

from lockin_kit import LockinError, Tracker, recheck_messages

from .screens import MENU, NOW, screen

FORMAT = {"click": "click(x={x}, y={y})", "frame": "pixels"}
SCRIPT = [
    "print('Looking.')",
    "click(x=100, y=60)",
    "print('Waiting.')",
    "print('Waiting.')",
    None,
    "final_answer('Done.')",
]
MOVES_AFTER = 4  # steps. By then the screenshot of the first click has been pruned


class Copying(Model):
    def __init__(self, prepare):
        super().__init__()
        self.prepare, self.script = prepare, iter(SCRIPT)

    def generate(self, messages, **_):
        messages = self.prepare(messages)
        assert all(isinstance(message, ChatMessage) for message in messages)
        own = [message for message in messages if message.role in (MessageRole.ASSISTANT, MessageRole.TOOL_CALL)]
        code = next(self.script)
        if code is None:
            [code] = set(re.findall(r"click\(x=\d+, y=\d+\)", str([message.content for message in own])))
        return ChatMessage(MessageRole.ASSISTANT, f"Thought: I go on.\n<code>\n{code}\n</code>")


def clicks_of_a_run(prepare=list, guard=None):
    clicks = []

    @tool
    def click(x: int, y: int) -> str:
        """Click on the screen.

        Args:
            x: Pixels from the left.
            y: Pixels from the top.
        """
        if guard and (repeat := guard.repeats((x, y))):
            x, y = repeat.now.point
        if guard:
            guard.act((x, y))
        clicks.append((x, y))
        return "Clicked."

    def photograph(step, agent):
        """As in smolagents' example of a browser, only the last two screenshots are kept."""
        for earlier in agent.memory.steps:
            if isinstance(earlier, ActionStep) and earlier.step_number <= step.step_number - 2:
                earlier.observations_images = None
        step.observations_images = [screen(NOW if step.step_number >= MOVES_AFTER else MENU)]
        if guard:
            guard.see(step.observations_images[0])

    agent = CodeAgent([click], Copying(prepare), step_callbacks=[photograph], verbosity_level=-1)
    assert agent.run("Save, and then save again.") == "Done."
    return clicks


def test_left_alone_the_agent_clicks_the_old_place():
    assert clicks_of_a_run() == [MENU["Save"], MENU["Save"]]


def test_a_tracker_catches_the_click_before_it_runs():
    assert clicks_of_a_run(guard=Tracker()) == [MENU["Save"], NOW["Save"]]


def test_a_rechecked_history_leads_it_to_the_new_place():
    tracker = Tracker()
    assert clicks_of_a_run(lambda messages: recheck_messages(messages, FORMAT, tracker=tracker)) == [
        MENU["Save"],
        NOW["Save"],
    ]


def test_without_a_tracker_its_pruned_screenshots_are_named():
    with pytest.raises(Exception, match="tracker=Tracker") as raised:
        clicks_of_a_run(lambda messages: recheck_messages(messages, FORMAT))
    assert isinstance(raised.value.__cause__, LockinError)
