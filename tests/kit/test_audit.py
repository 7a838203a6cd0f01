import json
import re

import pytest

from lockin_utils.commands import cli

from .screens import NOW, OPEN, SAVE, log, screen, user

FINDINGS = [
    f"Step {step} clicked (100, 60), the place of step 1. That control had moved to (320, 120)." for step in (4, 5)
]
SUMMARY = "2 of 6 clicks went to an old place whose control had moved."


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
        (json.dumps([{"role": "user", "content": [{"type": "image", "path": "a.png"}]}, log()[1]]), "a.png"),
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
