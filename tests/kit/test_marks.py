"""A history of numbered marks, on drawn screens whose truth is known."""

import copy
import json
import random

import pytest
from PIL import ImageDraw, ImageFont

from lockin_kit import LockinError, cli, recheck_messages

from .screens import data_url, screen, user

FORM = "Click [{number}]"
DROPPING = {"gone": "remove", "unsure": "remove", "keep_task": False}
THEN, NOW = ["Save", "Open file", "Delete", "Level 1"], ["New", "Level 2", "Save", "Open file"]


def listed(labels, *known, first=1):
    marks = []
    for row, label in enumerate(labels):
        every = {"label": label, "id": f"#{label}"}
        box = [50, 45 + 50 * row, 150, 75 + 50 * row]
        marks.append({"number": first + row, "box": box, **{name: every[name] for name in known}})
    return marks


def shown(labels, numbered, first=1, **settings):
    image = screen([(label, (100, 60 + 50 * row)) for row, label in enumerate(labels)], **settings)
    for mark in listed(labels, first=first) if numbered else ():
        x, y = mark["box"][2] - 22, mark["box"][1] + 6
        ImageDraw.Draw(image).rectangle((x, y, x + 17, y + 17), "yellow")
        ImageDraw.Draw(image).text((x + 9, y + 9), str(mark["number"]), "black", ImageFont.load_default(14), "mm")
    return image


def history(then, now, numbered=True, first=1, **styles):
    messages = [{"role": "system", "content": "You browse."}]
    for row, label in enumerate(then):
        messages.append(user(shown(then, numbered, first), f"Find {label}."))
        messages.append({"role": "assistant", "content": f"It is [{first + row}]. Click [{first + row}]"})
    return [*messages, user(shown(now, numbered, first, styles=styles), "Find Save.")]


def words(messages):
    return [own["content"] if isinstance(own["content"], str) else own["content"][-1]["text"] for own in messages]


@pytest.mark.parametrize(
    ("known", "numbered", "first"),
    [(["id"], True, 1), (["label"], True, 1), ([], True, 1), ([], False, 1), ([], True, 8), (["id"], True, 98)],
)
def test_a_turn_gets_its_controls_number_and_is_dropped_on_request_when_that_is_gone(known, numbered, first):
    messages = history(THEN[:3], NOW, numbered, first, Save="inverted")
    before = copy.deepcopy(messages)
    marks = [listed(THEN[:3], *known, first=first)] * 3 + [listed(NOW, *known, first=first)]
    save, open_file = (f"It is [{first + row}]. Click [{first + row}]" for row in (2, 3))
    expected = ["You browse.", "Find Save.", save, "Find Open file.", open_file, "Find Save."]
    assert words(recheck_messages(messages, FORM, marks=marks, **DROPPING)) == expected
    assert words(recheck_messages(messages, FORM, marks=marks)) == [*expected[:5], *words(messages)[5:]]
    assert messages == before


@pytest.mark.parametrize("numbered", [True, False])
def test_a_label_that_differs_in_one_digit_is_another_control(numbered):
    messages = history(THEN, NOW, numbered)
    checked = recheck_messages(messages, FORM, marks=[listed(THEN)] * 4 + [listed(NOW)])
    assert (checked[8], checked.report.moved) == (messages[8], 2)


@pytest.mark.parametrize("known", [["id"], ["label"], []])
def test_on_the_same_screen_nothing_changes_though_controls_look_alike(known):
    labels = ["Edit", "Edit", "Save"]
    messages = history(labels, labels)
    checked = recheck_messages(messages, FORM, marks=[listed(labels, *known)] * 4)
    assert all(one is other for one, other in zip(checked, messages, strict=True))


@pytest.mark.parametrize("known", [["label"], []])
def test_one_of_two_look_alikes_is_not_guessed(known):
    then, now = ["Save", "Edit", "Edit"], ["Edit", "Save"]
    checked = recheck_messages(history(then, now), FORM, marks=[listed(then, *known)] * 3 + [listed(now, *known)])
    assert words(checked)[2::2] == ["It is [2]. Click [2]", "It is [2]. Click [2]", "It is [3]. Click [3]"]
    assert (checked.report.moved, checked.report.unsure) == (1, 2)


def test_two_numbers_may_swap_and_other_numbers_stay():
    messages = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": "Drag 1 to 2 for $1, x[1]"}]
    marks = [listed(["A", "B"], "id"), listed(["B", "A"], "id")]
    checked = recheck_messages(messages, ["Drag {number}", "to {number}"], marks=marks)
    assert checked[1]["content"] == "Drag 2 to 1 for $1, x[1]"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("numbered", [True, False])
def test_boxes_may_be_off_by_four_pixels(seed, numbered):
    rng = random.Random(seed)

    def detected(labels):
        return [own | {"box": [side + rng.randint(-4, 4) for side in own["box"]]} for own in listed(labels)]

    checked = recheck_messages(history(THEN, NOW, numbered), FORM, marks=[detected(THEN)] * 4 + [detected(NOW)])
    assert [reply[-2] for reply in words(checked)[2::2]] == ["3", "4", "3", "4"]  # the last two are gone, and stay
    assert checked.report.moved == 2


def rows(*named):
    return [
        own | {"id": name} for own, (name, _) in zip(listed([label for _, label in named], "label"), named, strict=True)
    ]


@pytest.mark.parametrize(
    ("then", "now", "number"),
    [
        (rows(("title", "Battery"), ("title", "Sound")), rows(("back", "Back"), ("title", "Erase all data")), 1),
        (rows(("title", "Battery"), ("title", "Sound")), rows(("title", "Sound"), ("title", "Battery")), 2),
        (rows(("title", "Battery")), rows(("back", "Back"), ("title", "Erase all data")), 1),
        (rows(("a", "Order 7"), ("b", "Order 8")), rows(("c", "New"), ("a", "Order 8"), ("b", "Order 7")), 3),
        (rows(("title", None), ("title", None)), rows(("back", None), ("title", None)), 1),
        (rows(("cart", "Cart (2)")), rows(("back", "Back"), ("cart", "Cart (3)")), 2),
    ],
    ids=["shared", "shared, with its label", "used again", "by position", "shared, with no label", "a new count"],
)
def test_an_id_counts_only_if_it_names_one_control(then, now, number):
    checked = recheck_messages([{"role": "assistant", "content": "Click [1]"}], FORM, marks=[then, now])
    assert checked[0]["content"] == f"Click [{number}]"


@pytest.mark.parametrize(
    ("form", "reply"),
    [
        ("E{number}", "E# is for Gate 3, GATE3, E 3, E3a and E3.5"),
        ("E{number}", 'fill("E#", "Gate 3, or E3")'),
        ("E{number}", '{"ref": "E#", "text": "E3"}'),
        ("E{number}", "type E# Gate E3"),
        ("[{number}]", "Thought: It is [#].\nAction: Type [#]; see note [3]"),
        ("[{number}]", "type [#] [3] [1]"),
        ("to {number}", "Go to # for photo 3"),
    ],
)
def test_typed_text_and_other_words_keep_their_numbers(form, reply):
    marks = [listed("ABC", "id"), listed("DEFGC", "id")]
    [checked] = recheck_messages([{"role": "assistant", "content": reply.replace("#", "3")}], form, marks=marks)
    assert checked["content"] == reply.replace("#", "5")


def test_a_number_in_a_thought_is_no_action():
    messages = [{"role": "assistant", "content": "Thought: I may Click [1] later.\nAction: Wait"}]
    checked = recheck_messages(messages, FORM, marks=[listed("AB", "id"), listed("BA", "id")])
    assert (checked, checked.report.checked) == (messages, 0)


@pytest.mark.parametrize("layout", ["openai", "anthropic"])
def test_a_tool_call_is_renumbered_and_keeps_its_result(layout):
    def turn(name, number):
        seen = [{"type": "text", "text": f"after {name}"}]
        if layout == "openai":
            call = {"id": name, "type": "function", "function": {"name": "click", "arguments": f'{{"mark": {number}}}'}}
            return [
                {"role": "assistant", "tool_calls": [call]},
                {"role": "tool", "tool_call_id": name, "content": seen},
            ]
        call = {"type": "tool_use", "id": name, "name": "click", "input": {"mark": number}}
        result = {"type": "tool_result", "tool_use_id": name, "content": seen}
        return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]

    messages = [{"role": "user", "content": "Go."}, *turn("a", 1), *turn("b", 2)]
    marks = [listed(["A", "B"], "id")] * 2 + [listed(["C", "D", "A"], "id")]
    checked = recheck_messages(messages, '"mark": {number}', marks=marks, **DROPPING)
    assert checked == [messages[0], *turn("a", 3), *turn("b", 2)]


@pytest.mark.parametrize(
    ("form", "marks", "said"),
    [
        ("qwen3-vl", [listed("A")] * 2, "a reply's form"),
        (FORM, [listed("A")], "must be 2 lists"),
        (FORM, [listed("A"), [{"number": 1}]], "screen 2.*box: Field required"),
        (FORM, [listed("A") * 2, []], "same number"),
        (FORM, [[{"number": 1, "box": [50, 50, 30, 10]}], []], "not a width"),
        (FORM, [listed("A"), listed("AB")], "hold no screenshot"),
        ("tap({number})", [listed("A", "id")] * 2, r"give the form of “Click \[1\]”"),
    ],
)
def test_what_cannot_be_checked_is_refused(form, marks, said):
    messages = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": "Click [1]"}]
    with pytest.raises(LockinError, match=said):
        recheck_messages(messages, form, marks=marks)


def test_the_audit_lists_a_number_that_is_given_again_for_a_control_that_has_another(tmp_path, capsys):
    messages, screens = [], [THEN, THEN, NOW, NOW]
    for labels, number in zip(screens, (1, 1, 1, 3), strict=True):
        image = {"type": "image_url", "image_url": {"url": data_url(shown(labels, True))}}
        messages += [{"role": "user", "content": [image]}, {"role": "assistant", "content": f"Click [{number}]"}]
    (tmp_path / "run.json").write_text(json.dumps({"messages": messages, "marks": list(map(listed, screens))}))
    assert cli.main(["audit", str(tmp_path / "run.json")]) == 0
    exposure, summary, listed_step, _ = capsys.readouterr().out.splitlines()
    assert listed_step == "Step 3 gave the number 1, as step 2 did. That control's number had become 3."
    assert exposure.startswith("Of 3 steps that followed an action, 2 had an outdated one in their history")
    assert summary == "1 of 4 clicks went to an old number (the control had moved: 1)."
