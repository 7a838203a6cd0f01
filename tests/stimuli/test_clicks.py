"""Agents' formats, and the histories that are made of them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from transformers import Qwen2VLImageProcessorPil

from lockin_kit.agents import AGENTS
from lockin_kit.clicks import resize_of, resized, write_click
from lockin_measure.chat import CURRENT, Shot, shots
from lockin_measure.jobs.keys import query_of
from lockin_measure.params import Resize, parse_agent, parse_params, with_changes
from lockin_utils import LockinError, open_run, read_click
from lockin_utils.study.comparing import name_studies, unlike_settings

from ..support import write_dataset, write_params

HD = (1920, 1080)  # which Qwen2.5-VL resizes to 1932 by 1092
CALL = '<tool_call>\n{"name": "computer_use", "arguments": {%s}}\n</tool_call>'


@pytest.mark.parametrize(
    ("agent", "reply", "point"),
    [
        ("qwen3-vl", CALL % '"action": "left_click", "coordinate": [500, 250]', (960, 270)),
        ("qwen3-vl", "Action: Click 2 of 3.\n" + CALL % '"coordinate":[500,250],"action":"double_click"', (960, 270)),
        ("qwen3-vl", CALL % '"action": "scroll", "coordinate": [500, 250]', None),
        ("qwen3-vl", '<think>{"coordinate": [1, 2]}</think>' + CALL % '"action": "wait"', None),
        ("qwen3-vl", '<think>Perhaps {"coordinate": [1, 2]}', None),
        ("qwen3-vl", '{"action": "left_click", "coordinate": [500, 25', None),
        ("qwen2.5-vl", CALL % '"action": "left_click", "coordinate": [966, 273]', (960, 270)),
        ("ui-tars-1.5", "Thought: It was at (10,20).\nAction: click(start_box='(966,273)')", (960, 270)),
        ("ui-tars-1.5", "Action: click(start_box='<|box_start|>(966,273)<|box_end|>')", (960, 270)),
        ("ui-tars-1.5", "Action: left_double(point='<point>966 273</point>')", (960, 270)),
        ("ui-tars-1.5", "Action: click(start_box='[956, 263, 976, 283]')", (960, 270)),
        ("ui-tars-1.5", "Thought: I did click(start_box='(1,2)').\nAction: scroll(start_box='(5,6)')", None),
        ("ui-tars-1.5", "Action: click(start_box='(966,27", None),
        ("holo2", '```json\n{"y": 250, "x": 500}\n```', (960, 270)),
        ("uground", "(500, 250)", (960, 270)),
        ("uground", "Not (1, 2) but ( 500,250 ).", (960, 270)),
        ("uground", "(1500, -250)", (2880, -270)),
        ("showui", "[0.5, .25]", (960, 270)),
        ("smol2operator", "<think>At (0.1, 0.2)</think><code>click(x=0.5, y=0.25)</code>", (960, 270)),
        ("smol2operator", "type(text='0.5, 0.25')", None),
        ("showui", "", None),
        ("showui", None, None),
        ({"prompt": "{target}", "click": "tap {y} {x}", "frame": "pixels"}, "so: tap 270  960", (960, 270)),
        ({"base": "uground", "frame": 100}, "(50, 25)", (960, 270)),
    ],
)
def test_a_reply_is_read_as_pixels_of_the_original(agent, reply, point):
    assert read_click(reply, agent, HD) == (point and pytest.approx(point))


@given(st.sampled_from(sorted(AGENTS)), st.floats(0, 0.99), st.floats(0, 0.99))
def test_a_written_click_reads_back_and_knows_its_first_digits(name, across, down):
    agent, point = parse_agent(name), (across * HD[0], down * HD[1])
    click = write_click(point, agent, HD)
    assert read_click(click.text, name, HD) == pytest.approx(point, abs=0.0051 * HD[0])
    [found] = agent.find(click.text)
    assert [click.x_at, click.y_at] == [found.start(axis) + 2 * (agent.frame == 1) for axis in "xy"]


@pytest.mark.parametrize("size", [HD, (1080, 2400), (98, 42), (5120, 2880), (30, 20)])
@pytest.mark.parametrize(("patch", "most"), [(14, 12_845_056), (14, 200_000), (16, 1_000_000)])
def test_a_resized_frame_is_the_processors_own(size, patch, most):
    from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

    height, width = smart_resize(size[1], size[0], 2 * patch, 3136, most)
    assert resized(size, Resize(factor=2 * patch, max_pixels=most)) == (width, height)
    processor = Qwen2VLImageProcessorPil(patch_size=patch, size={"shortest_edge": 3136, "longest_edge": most})
    reply = f"Action: click(start_box='({width},{height})')"
    assert read_click(reply, "ui-tars-1.5", size, processor) == pytest.approx(size)


def test_the_rule_is_that_of_a_processor_which_really_resizes():
    processor = Qwen2VLImageProcessorPil(min_pixels=3136, max_pixels=100_000)
    [[_, rows, columns]] = processor(Image.new("RGB", HD)).image_grid_thw
    reply = f"Action: click(start_box='({14 * columns},{14 * rows})')"
    assert read_click(reply, "ui-tars-1.5", HD, processor) == pytest.approx(HD)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({}, "needs the agent's format"),
        ({"agent": "uitars"}, "not a built-in agent; use qwen3-vl"),
        ({"agent": {"base": "holo2", "fram": 1}}, "did you mean `frame`"),
        ({"agent": {"base": "holo2", "frame": "grid"}}, "not a frame"),
        ({"agent": {"base": "holo2", "frame": 1}}, "needs `decimals`"),
        ({"agent": {"base": "holo2", "click": "at {x}"}}, "click must hold"),
        ({"agent": {"base": "holo2", "pattern": "({x} {y}"}}, "not a regular expression"),
        ({"agent": {"base": "holo2", "pattern": "at {x} {y}"}}, "does not find"),
        ({"agent": "holo2", "rule": "calibrated"}, "remove `rule`"),
        ({"agent": "holo2", "task": "vertical"}, "goes with `task: click`"),
        ({"agent": "holo2", "prompts": {"prefill": "("}}, "agent.prompt"),
        ({"agent": "holo2", "history": {"screenshots": 5}}, "only 3 steps"),
        ({"agent": "holo2", "model": {"name": "m", "endpoint": "http://me:pw@localhost/v1"}}, "no password"),
    ],
)
def test_a_format_that_cannot_work_is_refused(content, message):
    with pytest.raises(LockinError, match=message):
        parse_params({"model": {"name": "m"}, "task": "click"} | content, "p")


def design_of(home, **changes):
    run = open_run(write_params(home, **changes))
    item = run.items.iloc[0]
    return item, run.design[run.design.item == item["item"]].fillna({"force": -9}).set_index(["condition", "force"])


def test_force_is_how_often_and_how_recently_the_old_place_comes(tmp_path):
    item, trials = design_of(tmp_path, task="click", agent="uground", history={"steps": 4}, prompts={"system": "Hi."})
    right, old = (answer.text for answer in trials.answers.iloc[0])
    assert read_click(old, "uground", (512, 512))[1] == pytest.approx((item.earlier_y1 + item.earlier_y2) / 2, abs=1)

    def steps_with(click, *condition):
        system, *turns, last = query_of(trials.loc[condition]).messages
        assert (system.parts, last.parts[0]) == (("Hi.",), CURRENT)
        pairs = zip(turns[::2], turns[1::2], strict=True)
        return [
            number
            for number, (asked, reply) in enumerate(pairs)
            if item.target in asked.parts[0] and click in reply.parts
        ]

    assert [steps_with(old, "stale", force) for force in range(4)] == [[0], [3], [2, 3], [1, 2, 3]]
    assert steps_with(right, "valid", -9) == [1, 2, 3]
    assert item.target not in trials.note["irrelevant"].item()
    assert len(trials.chat["none"].item()) == 1


@pytest.mark.parametrize("place", ["before", "after"])
def test_the_last_steps_show_the_screens_that_they_were_taken_on(tmp_path, place):
    item, trials = design_of(tmp_path, history={"screenshots": 2, "place": place})
    old = [Shot(item.earlier)] * 2
    assert shots(trials.chat["stale", 3]) == ([*old, CURRENT] if place == "before" else [CURRENT, *old])
    assert f"is located at the {item.outdated_place}." in trials.note["stale", 3]


def test_a_label_that_looks_like_a_placeholder_stays_text(tmp_path):
    dataset = write_dataset(tmp_path, 4, ("{x} {image}", "Open"))
    item, trials = design_of(tmp_path, task="click", agent="showui", dataset=dataset, cohorts={"geometry": 0})
    assert trials.chat["none"].item()[0].parts[1:] == (CURRENT, item.target)
    assert trials.answers.iloc[0][1].text == "[0.25, 0.75]"  # with no earlier screen, half a screen away
    with pytest.raises(LockinError, match="needs an `earlier` screen"):
        design_of(tmp_path, dataset=dataset, cohorts={"geometry": 0}, history={"screenshots": 1})


def test_a_limit_on_the_resolution_counts_however_it_is_spelt():
    for settings in ({"max_pixels": 9000}, {"size": {"longest_edge": 9000}}, {"images_kwargs": {"max_pixels": 9000}}):
        assert resize_of(settings, Resize()).max_pixels == 9000


def test_a_change_of_base_replaces_the_whole_format():
    params = parse_params({"model": {"name": "m"}, "task": "click", "agent": "holo2"}, "p")
    assert with_changes(params, {"agent": {"base": "showui"}}).agent == parse_agent("showui")
    assert with_changes(params, {"agent": {"frame": 100}}).agent.click == params.agent.click


def test_studies_with_unlike_histories_are_told_apart_in_either_order(tmp_path):
    clicks = {"task": "click", "agent": "holo2", "cohorts": {"behavior": 8, "geometry": 0}}
    folders = [
        open_run(write_params(tmp_path, name, **clicks, history=history)).folder
        for name, history in {"default": None, "stated": {"steps": 3}, "after": {"place": "after"}}.items()
    ]
    assert not unlike_settings(name_studies(folders[:2]))
    assert all("history.place" in unlike_settings(name_studies(order)) for order in (folders, folders[::-1]))
