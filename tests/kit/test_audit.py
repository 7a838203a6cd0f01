import json
import re

import pytest
from PIL import Image

from lockin_utils.commands import cli

from .layouts import LAYOUTS
from .screens import MENU, NOW, OPEN, SAVE, log, screen, user

FINDINGS = [
    f"Step {step} clicked (100, 60), the place of step 1. That control had moved to (320, 120)." for step in (4, 5)
]
SUMMARY = "2 of 6 clicks went to an old place (the control had moved: 2). 5 could be compared with an earlier step."


def audit(path, capsys, *flags):
    code = cli.main(["audit", str(path), *flags])
    printed = capsys.readouterr()
    return code, printed.out.splitlines(), printed.err


@pytest.mark.parametrize(
    "write",
    [
        lambda messages: json.dumps(messages, indent=2),
        lambda messages: "\ufeff" + json.dumps({"messages": messages}, ensure_ascii=False),
        lambda messages: "\r\n\r\n".join(map(json.dumps, messages)),
    ],
)
def test_the_stale_steps_are_listed_and_shown(tmp_path, capsys, write):
    (tmp_path / "run.json").write_text(write(log()), encoding="utf-8")
    code, lines, said = audit(tmp_path / "run.json", capsys)
    assert (code, lines[:3]) == (0, [*FINDINGS, SUMMARY])
    assert "as holo2 writes" in said
    page = (tmp_path / "run.audit.html").read_text(encoding="utf-8")
    assert re.findall(r'(?:src|href)="(\w+):', page) == ["data"] * 4
    assert "&lt;b&gt;Zoë" in page


def test_a_log_of_requests_with_files_beside_it_lists_a_step_once(tmp_path, capsys):
    screen().save(tmp_path / "a.png")
    screen(NOW).save(tmp_path / "b.png")
    messages = [each if each["role"] == "assistant" else {"role": "user", "content": "<image>"} for each in log()]
    images = ["a.png"] * 2 + ["b.png"] * 4
    requests = [{"messages": messages[: 2 * steps], "images": images[:steps]} for steps in range(1, 7)]
    (tmp_path / "run.jsonl").write_text("\n".join(map(json.dumps, requests)))
    lines = audit(tmp_path / "run.jsonl", capsys, "--agent", "holo2")[1]
    assert lines[:-1] == [*FINDINGS, SUMMARY]


def without_old_screenshots(messages):
    dropped = {"role": "user", "content": "[image omitted]"}
    return [dropped if each["role"] == "user" else each for each in messages[:-1]] + messages[-1:]


@pytest.mark.parametrize(
    "entry",
    [
        lambda asked, reply: [*asked, reply],
        lambda asked, reply: [*asked[-3:], reply],
        lambda asked, reply: {"messages": asked, "response": reply},
        lambda asked, reply: {"messages": asked, "response": reply["content"]},
        lambda asked, reply: {
            "messages": without_old_screenshots(asked),
            "response": {"choices": [{"message": reply}]},
        },
    ],
)
@pytest.mark.parametrize("runs", [1, 2])
def test_a_run_is_counted_alike_however_its_requests_were_saved(tmp_path, capsys, entry, runs):
    messages = log()
    entries = [entry(messages[:end], messages[end]) for end in range(1, len(messages), 2)]
    (tmp_path / "run.jsonl").write_text("\n".join(map(json.dumps, entries * runs)))
    assert audit(tmp_path / "run.jsonl", capsys)[1][-2].startswith(f"{2 * runs} of {6 * runs} clicks")


def test_a_screenshot_is_taken_from_the_request_that_still_had_it(tmp_path, capsys):
    messages = log()
    requests = [without_old_screenshots(messages[:end]) for end in range(1, len(messages), 2)]
    opening = [{"role": "user", "content": "A task with no screen."}, {"role": "assistant", "content": "No."}]
    (tmp_path / "run.jsonl").write_text("\n".join(map(json.dumps, [opening, *requests])))
    assert audit(tmp_path / "run.jsonl", capsys)[1][-2].startswith("2 of 5 clicks")


@pytest.mark.parametrize(
    ("now", "replies", "count"),
    [
        (screen(NOW, scale=2), [SAVE, SAVE], "1 of 2"),
        (screen(scale=2), [SAVE, '{"x": 78, "y": 75}'], "0 of 2"),
        (screen(NOW), [SAVE + OPEN, SAVE + OPEN], "1 of 4"),
        (screen(NOW), [f"Sure, within [0, 1]. {SAVE}", f"<think>At (156, 150).</think>{SAVE}"], "1 of 2"),
    ],
    ids=["a larger screen", "the same pixels on it", "two clicks in a reply", "other formats in the words"],
)
def test_what_counts_as_a_click_on_an_old_place(tmp_path, capsys, now, replies, count):
    first, second = ({"role": "assistant", "content": reply} for reply in replies)
    (tmp_path / "run.json").write_text(json.dumps([user(screen(), "Half an emoji: \ud83d"), first, user(now), second]))
    assert audit(tmp_path / "run.json", capsys)[1][-2].startswith(count)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"role": "user"}\n{"role"', "line 2"),
        ("[]", "holds no reply"),
        ('[{"step": 1}]', "neither a message"),
        (json.dumps([user(screen()), {"role": "assistant", "content": "(1, 2)"}]), "uground or stand-in"),
        (json.dumps([user(screen()), {"role": "assistant", "content": "Done."}]), "No reply has a click"),
        ("[" * 5000, "neither JSON"),
    ],
    ids=range(6),
)
def test_a_log_that_cannot_be_read_says_why(tmp_path, capsys, text, message):
    (tmp_path / "run.json").write_text(text)
    code, _, said = audit(tmp_path / "run.json", capsys)
    assert code == 1
    assert message in said
    assert not (tmp_path / "run.audit.html").exists()


@pytest.mark.parametrize("way", ["../{name}", "{whole}", "file://{whole}", "linked/{name}"])
def test_the_page_shows_no_file_from_outside_the_logs_folder_unless_asked_to(tmp_path, capsys, way):
    messages, path = log(), tmp_path / "logs/run.json"
    path.parent.mkdir()
    (path.parent / "linked").symlink_to(tmp_path)
    for number, message in enumerate(messages[::2]):
        (screen(NOW) if number > 1 else screen()).save(file := tmp_path / f"{number}.png")
        message["content"] = [{"type": "image", "path": way.format(name=file.name, whole=file)}]
    path.write_text(json.dumps(messages))
    for flags, shown in (((), 0), (("--images", str(tmp_path)), 4)):
        code, lines, _ = audit(path, capsys, *flags)
        assert (code, lines[:2]) == (0, FINDINGS)
        assert path.with_suffix(".audit.html").read_text().count("<img") == shown


THEN, LATER = screen(), screen(NOW)
PLACES = [MENU["Save"], MENU["Delete"], MENU["Save"], MENU["Delete"]]
BOTH = "2 of 4 clicks went to an old place (the control had moved: 1, it was gone: 1). 3 could be compared"


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_apis_messages_are_read_with_no_flag(tmp_path, capsys, name):
    steps = [("click", place, THEN if number == 0 else LATER) for number, place in enumerate(PLACES)]
    (tmp_path / "run.json").write_text(json.dumps(LAYOUTS[name](THEN, steps)))
    assert audit(tmp_path / "run.json", capsys)[1][-2].startswith(BOTH)


def screenshots(folder, name, first=1):
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate([THEN, THEN, LATER, LATER, LATER], first):
        image.save(folder / name.format(number))


def test_osworlds_screenshots_are_from_after_the_action(tmp_path, capsys):
    screenshots(folder := tmp_path / "results/chrome/task", "step_{}_2026.png")
    actions = ["time.sleep(1)", *(f"import pyautogui\npyautogui.click({x}, {y})" for x, y in PLACES)]
    steps = [{"action": own, "screenshot_file": f"step_{step}_2026.png"} for step, own in enumerate(actions, 1)]
    (folder / "traj.jsonl").write_text("\n".join(map(json.dumps, [*steps, {"Error": "Time limit exceeded"}])))
    moved, gone, summary, _ = audit(tmp_path / "results", capsys)[1]
    assert moved.startswith("chrome/task/traj.jsonl: Step 4 clicked (100, 60), the place of step 2.")
    assert gone.endswith("the place of step 3. That control was gone.")
    assert summary == f"{BOTH} with an earlier step. Skipped entries that are no step: 1."


def test_agentnets_shares_of_the_screen(tmp_path, capsys):
    screenshots(tmp_path / "images", "{}.png", 0)
    actions = [f"pyautogui.click(x={x / 640}, y={y / 400})" for x, y in PLACES]
    steps = [{"image": f"{number}.png", "action": action} for number, action in enumerate(actions)]
    (tmp_path / "task.json").write_text(json.dumps({"steps": steps}))
    assert audit(tmp_path / "task.json", capsys)[1][-2].startswith(BOTH)


def test_webvoyagers_number_on_a_changed_screen(tmp_path, capsys):
    messages = []
    for number, colour in enumerate(["white", "white", "grey"], 1):
        Image.new("RGB", (90, 60), colour).save(tmp_path / f"screenshot{number}.png")
        messages.append({"role": "user", "content": "Observation: A screenshot. (Omitted in context.)"})
        messages.append({"role": "assistant", "content": "Thought: Not [1].\nAction: Click [2]"})
    (tmp_path / "interact_messages.json").write_text(json.dumps(messages))
    finding, _, _ = audit(tmp_path / "interact_messages.json", capsys)[1]
    assert finding == "Step 3 gave the number 2, as step 2 did. The screen had changed since."


def test_requests_whose_history_is_text_are_one_run(tmp_path, capsys):
    replies, entries = [f"pyautogui.click({x}, {y})" for x, y in PLACES], []
    for number, reply in enumerate(replies):
        done = "".join(f"\nStep {step}: {own}" for step, own in enumerate(replies[:number], 1))
        asking = user(LATER if number > 1 else THEN, f"Task: tidy the files up.\nDone so far:{done}")
        entries.append(json.dumps({"messages": [asking], "response": reply}))
    (tmp_path / "run.jsonl").write_text("\n".join(entries))
    assert audit(tmp_path / "run.jsonl", capsys)[1][-2].startswith(BOTH)


def test_a_click_that_was_asked_for_something_else_is_no_repeat(tmp_path, capsys):
    messages = []
    for image, wish in ((THEN, "Save"), (LATER, "Close"), (LATER, "Save")):
        messages += [user(image, f"Click {wish}."), {"role": "assistant", "content": SAVE}]
    (tmp_path / "run.json").write_text(json.dumps(messages))
    assert audit(tmp_path / "run.json", capsys)[1][:-2] == [FINDINGS[0].replace("Step 4", "Step 3")]


def test_what_is_broken_is_skipped_and_counted(tmp_path, capsys):
    messages = log()
    messages[2]["content"][0]["image_url"]["url"] = "lost.png"
    lines = [json.dumps(each) for each in [{"run": 7}, *messages]]
    (tmp_path / "run.jsonl").write_bytes("\n".join([*lines, "[" * 5000, '{"role": "usé']).encode()[:-1])
    code, lines, said = audit(tmp_path / "run.jsonl", capsys)
    assert (code, lines[:2]) == (0, FINDINGS)
    counts = "lines that are not JSON: 2; entries that are no message: 1; screenshots that cannot be read: 1."
    assert lines[2].endswith(f"3 could be compared with an earlier step. Skipped {counts}")
    assert "The first thing that was skipped" in said


def test_a_log_in_which_nothing_could_be_compared_says_so(tmp_path, capsys):
    (tmp_path / "run.json").write_text(json.dumps(without_old_screenshots(log()[:-1]) + log()[-1:]))
    assert audit(tmp_path / "run.json", capsys)[1][0].startswith("None of the 6 clicks could be compared")


def test_a_format_of_ones_own_is_a_file_of_its_keys(tmp_path, capsys):
    (tmp_path / "mine.yaml").write_text('click: \'{"x": {x}, "y": {y}}\'\nframe: 1000\n')
    (tmp_path / "run.json").write_text(json.dumps(log()))
    assert audit(tmp_path / "run.json", capsys, "--agent", str(tmp_path / "mine.yaml"))[1][2] == SUMMARY
