import json
import re

import pytest
from PIL import Image

from lockin_app.commands import cli
from lockin_kit import targets
from lockin_kit.findings import LOOKED_BACK

from ..support import ROOT
from .layouts import LAYOUTS
from .screens import MENU, NOW, OPEN, SAVE, log, screen, user

FINDINGS = [
    f"Step {step} clicked (100, 60), the place of step 1. That control had moved to (320, 120)." for step in (4, 5)
]
EXPOSURE = "Of 5 steps that followed an action, 4 had an outdated one in their history (a control had moved: 4)."
SUMMARY = "2 of 6 clicks went to an old place (the control had moved: 2)."
PRINTED = [EXPOSURE, SUMMARY, *FINDINGS]


def audit(path, capsys, *flags):
    code = cli.main(["audit", str(path), *flags])
    printed = capsys.readouterr()
    return code, printed.out.splitlines(), printed.err


@pytest.mark.parametrize(
    "write",
    [
        lambda messages: json.dumps(messages, indent=2),
        lambda messages: "\ufeff" + json.dumps({"messages": messages}, ensure_ascii=False),
        lambda messages: "\r".join(map(json.dumps, messages)),
        lambda messages: "\r\n\r\n".join(map(json.dumps, messages)),
    ],
)
def test_the_stale_steps_are_listed_and_shown(tmp_path, capsys, write):
    (tmp_path / "run.json").write_text(write(log()), encoding="utf-8")
    code, lines, said = audit(tmp_path / "run.json", capsys)
    assert (code, lines[:-1]) == (0, PRINTED)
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
    assert lines[:-1] == PRINTED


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
        lambda asked, reply: {"messages": asked, "response": f"<think>Hm.</think> {reply['content']}\n"},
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
    assert audit(tmp_path / "run.jsonl", capsys)[1][1].startswith(f"{2 * runs} of {6 * runs} clicks")


def test_a_screenshot_is_taken_from_the_request_that_still_had_it(tmp_path, capsys):
    messages = log()
    requests = [without_old_screenshots(messages[:end]) for end in range(1, len(messages), 2)]
    opening = [{"role": "user", "content": "A task with no screen."}, {"role": "assistant", "content": "No."}]
    (tmp_path / "run.jsonl").write_text("\n".join(map(json.dumps, [opening, *requests])))
    assert audit(tmp_path / "run.jsonl", capsys)[1][1].startswith("2 of 5 clicks")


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
    assert audit(tmp_path / "run.json", capsys)[1][1].startswith(count)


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
    assert "Say which" in said or '{"screenshot": "1.png", "action": [412, 96]' in said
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
        assert (code, lines[2:4]) == (0, FINDINGS)
        assert path.with_suffix(".audit.html").read_text().count("<img") == shown


THEN, LATER = screen(), screen(NOW)
PLACES = [MENU["Save"], MENU["Delete"], MENU["Save"], MENU["Delete"]]
BOTH = "2 of 4 clicks went to an old place (the control had moved: 1, it was gone: 1)."


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_apis_messages_are_read_with_no_flag(tmp_path, capsys, name):
    steps = [("click", place, THEN if number == 0 else LATER) for number, place in enumerate(PLACES)]
    (tmp_path / "run.json").write_text(json.dumps(LAYOUTS[name](THEN, steps)))
    assert audit(tmp_path / "run.json", capsys)[1][1].startswith(BOTH)


def screenshots(folder, name, first=1):
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate([THEN, THEN, LATER, LATER, LATER], first):
        image.save(folder / name.format(number))


def test_osworlds_screenshots_are_from_after_the_action(tmp_path, capsys):
    screenshots(folder := tmp_path / "results/chrome/task", "step_{}_2026.png")
    actions = ["time.sleep(1)", *(f"import pyautogui\npyautogui.click({x}, {y})" for x, y in PLACES)]
    steps = [{"action": own, "screenshot_file": f"step_{step}_2026.png"} for step, own in enumerate(actions, 1)]
    (folder / "traj.jsonl").write_text("\n".join(map(json.dumps, [*steps, {"Error": "Time limit exceeded"}])))
    _, summary, moved, gone, skipped, _ = audit(tmp_path / "results", capsys)[1]
    assert moved.startswith("chrome/task/traj.jsonl: Step 4 clicked (100, 60), the place of step 2.")
    assert gone.endswith("the place of step 3. That control was gone.")
    assert (summary, skipped) == (BOTH, "Skipped entries that are no step: 1.")


def test_agentnets_shares_of_the_screen(tmp_path, capsys):
    screenshots(tmp_path / "images", "{}.png", 0)
    actions = [f"pyautogui.click(x={x / 640}, y={y / 400})" for x, y in PLACES]
    steps = [{"image": f"{number}.png", "action": action} for number, action in enumerate(actions)]
    (tmp_path / "task.json").write_text(json.dumps({"steps": steps}))
    assert audit(tmp_path / "task.json", capsys)[1][1].startswith(BOTH)


def test_without_marks_a_number_that_is_given_again_on_another_screen_is_not_settled(tmp_path, capsys):
    messages = []
    actions = ["Click [2]", "Click [2]", "Wait", "ANSWER; See [2]", "Click [2]"]
    for number, (colour, action) in enumerate(zip(["white"] * 2 + ["grey"] * 3, actions, strict=True), 1):
        Image.new("RGB", (90, 60), colour).save(tmp_path / f"screenshot{number}.png")
        messages.append({"role": "user", "content": "Observation: A screenshot. (Omitted in context.)"})
        messages.append({"role": "assistant", "content": f"Thought: It was [2].\nAction: {action}"})
    (tmp_path / "interact_messages.json").write_text(json.dumps(messages))
    assert audit(tmp_path / "interact_messages.json", capsys)[1][1:-1] == [
        "0 of 3 clicks went to an old number.",
        "Repeats that are not settled, and not counted above: 1 (the marks of its screen are not given: 1).",
        "Step 5 gave the number 2, as step 2 did. Not settled: the marks of its screen are not given.",
    ]


@pytest.mark.parametrize("change", ["no marks", "reworded"])
def test_our_stale_episode_never_gets_an_all_clear(tmp_path, capsys, change):
    folder = ROOT / "outputs/marks-smolvlm-500m/episodes"
    episode = json.loads((folder / "example.jsonl").read_text())
    if change == "no marks":
        del episode["marks"]
    else:
        episode["messages"][6]["content"][1]["text"] = "Where is the calendar?"
    (tmp_path / "run.json").write_text(json.dumps(episode))
    lines = audit(tmp_path / "run.json", capsys, "--images", str(folder), "--agent", "is {number}")[1]
    assert lines[2].startswith("Repeats that are not settled, and not counted above: 1 ")
    assert lines[3].startswith("Step 4 gave the number 5, as step 1 did.")


def test_requests_whose_history_is_text_are_one_run(tmp_path, capsys):
    replies, entries = [f"pyautogui.click({x}, {y})" for x, y in PLACES], []
    for number, reply in enumerate(replies):
        done = "".join(f"\nStep {step}: {own}" for step, own in enumerate(replies[:number], 1))
        asking = user(LATER if number > 1 else THEN, f"Task: tidy the files up.\nDone so far:{done}")
        entries.append(json.dumps({"messages": [asking], "response": reply}))
    (tmp_path / "run.jsonl").write_text("\n".join(entries))
    assert audit(tmp_path / "run.jsonl", capsys)[1][1].startswith(BOTH)


def test_a_click_that_was_asked_for_something_else_is_not_settled(tmp_path, capsys):
    messages = []
    for image, wish in ((THEN, "Save"), (LATER, "Close"), (LATER, "Save")):
        messages += [user(image, f"Click {wish}."), {"role": "assistant", "content": SAVE}]
    (tmp_path / "run.json").write_text(json.dumps(messages))
    *_, settled, _, unsettled, _ = audit(tmp_path / "run.json", capsys)[1]
    assert settled == FINDINGS[0].replace("Step 4", "Step 3")
    assert unsettled == FINDINGS[0].replace("Step 4", "Step 2") + " Not settled: the request had other words."


def test_what_is_broken_is_skipped_and_counted(tmp_path, capsys):
    messages = log()
    messages[2]["content"][0]["image_url"]["url"] = "lost.png"
    lines = [json.dumps(each) for each in [{"run": 7}, *messages]]
    (tmp_path / "run.jsonl").write_bytes("\n".join([*lines, "[" * 5000, '{"role": "usé']).encode()[:-1])
    code, lines, said = audit(tmp_path / "run.jsonl", capsys)
    assert (code, lines[2:4]) == (0, FINDINGS)
    counts = "lines that are not JSON: 2; entries that are no message: 1; screenshots that cannot be read: 1."
    assert lines[-2] == f"Skipped {counts}"
    assert "The first thing that was skipped" in said


def test_a_log_in_which_nothing_could_be_compared_says_so(tmp_path, capsys):
    (tmp_path / "run.json").write_text(json.dumps(without_old_screenshots(log()[:-1]) + log()[-1:]))
    assert audit(tmp_path / "run.json", capsys)[1][0].startswith("No step could be compared")


def test_a_format_of_ones_own_is_a_file_of_its_keys(tmp_path, capsys):
    (tmp_path / "mine.yaml").write_text('click: \'{"x": {x}, "y": {y}}\'\nframe: 1000\n')
    (tmp_path / "run.json").write_text(json.dumps(log()))
    assert audit(tmp_path / "run.json", capsys, "--agent", str(tmp_path / "mine.yaml"))[1][1] == SUMMARY


def write_lines(path, entries):
    path.write_text("\n".join(map(json.dumps, entries)))
    return path


@pytest.mark.parametrize(
    "action",
    [list, lambda place: dict(zip("xy", place, strict=True)), lambda place: f"pyautogui.click{place}"],
    ids=["a pair", "an object", "a text"],
)
def test_plain_steps_of_two_runs(tmp_path, capsys, action):
    screenshots(tmp_path / "shots", "{}.png")
    steps = [
        {"run": run, "screenshot": f"{number}.png", "action": action(place), "words": f"Not (9, 9), in {run}."}
        for number, place in enumerate(PLACES, 1)
        for run in "ab"
    ]
    path = write_lines(tmp_path / "steps.jsonl", steps)
    lines = audit(path, capsys, "--images", str(tmp_path / "shots"))[1]
    assert lines[1] == "4 of 8 clicks went to an old place (the control had moved: 2, it was gone: 2)."
    assert lines[4].startswith("Conversation 2, step 3 clicked (100, 60), the place of step 1.")
    assert "Not (9, 9), in b." in path.with_suffix(".audit.html").read_text()


def test_plain_steps_with_marks_and_no_screenshot(tmp_path, capsys):
    screens = [[{"number": own, "box": [0, 0, 9, 9], "id": "save"}] for own in (1, 2)]
    path = write_lines(tmp_path / "steps.jsonl", [{"screenshot": None, "action": 1, "marks": own} for own in screens])
    assert audit(path, capsys)[1][2] == "Step 2 gave the number 1, as step 1 did. That control's number had become 2."


@pytest.mark.parametrize(("action", "cause"), [([0.2, 0.5], "shares of the screen"), ([1, 2, 3], "must be [x, y]")])
def test_a_plain_step_that_is_no_click_in_pixels_is_named(tmp_path, capsys, action, cause):
    code, _, said = audit(write_lines(tmp_path / "steps.jsonl", [{"screenshot": "1.png", "action": action}]), capsys)
    assert (code, cause in said) == (1, True)


@pytest.mark.parametrize("nested", [False, True])
def test_osworlds_computer_13_is_in_pixels_and_its_response_is_shown(tmp_path, capsys, nested):
    screenshots(tmp_path, "step_{}_2026.png", 0)
    lines = []
    for step, (x, y) in enumerate(PLACES, 1):
        place = {"parameters": {"x": x, "y": y}} if nested else {"x": x, "y": y}
        line = {"step_num": step, "action": {"action_type": "CLICK", **place}, "response": f"My reason {step}."}
        lines.append(line | {"screenshot_file": f"step_{step}_2026.png"})
    _, printed, said = audit(write_lines(tmp_path / "traj.jsonl", lines * 2), capsys)  # the task was run again
    assert printed[1].startswith("4 of 8 clicks")
    assert "as computer_13 writes" in said
    assert "My reason 3." in (tmp_path / "traj.audit.html").read_text()


def test_agentnets_dataset_with_its_images_elsewhere(tmp_path, capsys):
    screenshots(tmp_path / "ubuntu", "{}.png", 0)
    codes = [f"pyautogui.click(x={x / 640}, y={y / 400})" for x, y in PLACES]
    steps = [{"index": at, "image": f"{at}.png", "value": {"code": code}} for at, code in enumerate(codes)]
    path = write_lines(tmp_path / "agentnet.jsonl", [{"task_id": "a", "instruction": "Tidy up.", "traj": steps}])
    assert audit(path, capsys, "--images", str(tmp_path / "ubuntu"))[1][1] == BOTH


def test_a_gemini_history_as_its_sdk_saves_it(tmp_path, capsys):
    """Each field that is not set is null, and bytes are in base64's alphabet for URLs."""
    steps = [("click", place, THEN if number == 0 else LATER) for number, place in enumerate(PLACES)]
    history = json.loads(json.dumps(LAYOUTS["gemini"](THEN, steps)).replace("+", "-").replace("/", "_"))
    unset = dict.fromkeys(["text", "thought", "thought_signature", "inline_data", "function_call", "function_response"])
    for content in history:
        content["parts"] = [unset | part for part in content["parts"]]
    (tmp_path / "run.json").write_text(json.dumps(history))
    assert audit(tmp_path / "run.json", capsys)[1][1] == BOTH


def requests_of(folder, task, prune=list):
    """The run of `log`, as one request for each step."""
    THEN.save(folder / "then.png")
    LATER.save(folder / "later.png")
    messages = log()
    for number, message in enumerate(messages[::2]):
        shown = {"type": "image", "path": "later.png" if number > 1 else "then.png"}
        message["content"] = [shown, {"type": "text", "text": "Go on." if number else f"Next, do task {task}."}]
    return [{"messages": prune(messages[:end]), "response": messages[end]["content"]} for end in range(1, 12, 2)]


def test_many_runs_may_be_interleaved(tmp_path, capsys):
    runs = [requests_of(tmp_path, task) for task in range(18)]
    path = write_lines(tmp_path / "run.jsonl", [entry for step in zip(*runs, strict=True) for entry in step])
    assert audit(path, capsys)[1][1].startswith("36 of 108 clicks")


@pytest.mark.parametrize("prune", [list, without_old_screenshots])
@pytest.mark.parametrize("order", ["0012345", "0123345", "0123455", "0123145", "0120345", "001122334455"])
def test_a_request_that_was_logged_twice_counts_once(tmp_path, capsys, order, prune):
    requests = requests_of(tmp_path, 1, prune)
    lines = audit(write_lines(tmp_path / "run.jsonl", [requests[int(at)] for at in order]), capsys)[1]
    assert lines[:-1] == [*PRINTED, f"Skipped requests that were logged twice: {len(order) - 6}."]


def test_of_a_request_that_was_sent_again_the_later_reply_counts(tmp_path, capsys):
    requests = requests_of(tmp_path, 1)
    requests.insert(3, requests[3] | {"response": OPEN})
    assert audit(write_lines(tmp_path / "run.jsonl", requests), capsys)[1][:4] == PRINTED


@pytest.mark.parametrize("told_by", ["system", "run", "text"])
def test_two_tasks_in_one_file_are_not_compared(tmp_path, capsys, told_by):
    entries = []
    for task, image in (("tidy up", THEN), ("save all", LATER)):
        opening, reply = f"You operate a computer for the user.\nTask: {task}.", {"role": "assistant", "content": SAVE}
        entries += {
            "system": [{"role": "system", "content": "Click."}, user(image), reply, user(image), reply],
            "run": [own | {"run": task} for own in (user(image), reply, user(image), reply)],
            "text": [
                [user(image, f"{opening}\n{done}Step {step}:"), reply]
                for step, done in ((1, ""), (2, f"Step 1: {SAVE}\n"))
            ],
        }[told_by]
    exposure, summary, _ = audit(write_lines(tmp_path / "run.jsonl", entries), capsys)[1]
    assert exposure.startswith("Of 2 steps that followed an action, 0 had")
    assert summary == "0 of 4 clicks went to an old place."


def test_a_step_looks_for_no_more_controls_as_its_run_grows(tmp_path, capsys, monkeypatch):
    searches = []
    namesakes = targets.namesakes
    monkeypatch.setattr(targets, "namesakes", lambda *given: searches.append(1) or namesakes(*given))
    marks = [[{"number": step, "box": [0, 0, 9, 9], "id": f"control {step}"}] for step in range(300)]
    steps = [{"screenshot": None, "action": step, "marks": own} for step, own in enumerate(marks)]
    exposure = audit(write_lines(tmp_path / "steps.jsonl", steps), capsys)[1][0]
    assert f"299 had an outdated one among the last {LOOKED_BACK}" in exposure
    assert 299 <= len(searches) <= 300 * LOOKED_BACK
