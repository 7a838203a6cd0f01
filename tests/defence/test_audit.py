import json
import re

import pytest

from lockin_utils.commands import cli

from .screens import screen
from .test_messages import NOW, user

SAVE, OPEN, NEW_SAVE = '{"x": 156, "y": 150}', '{"x": 156, "y": 400}', '{"x": 500, "y": 300}'
FINDINGS = [
    f"Step {step} clicked (100, 60), the place of step 1. That control had moved to (320, 120)." for step in (4, 5)
]


def log():
    """Save moves before step 3. The agent clicks its old place twice, and then finds it."""
    messages = []
    for number, reply in enumerate([SAVE, OPEN, OPEN, SAVE, SAVE, NEW_SAVE]):
        asking = user(screen(NOW) if number > 1 else screen(), "<b>Zoë</b>")
        messages += [asking, {"role": "assistant", "content": reply}]
    return messages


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
    assert (code, lines[:3]) == (0, [*FINDINGS, "2 of 6 clicks went to an old place whose control had moved."])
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
    assert [line.partition(" clicked")[0] for line in lines[:-2]] == [
        "Conversation 4, step 4",
        "Conversation 5, step 5",
    ]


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
