"""What the audit finds in four sets of public logs. Nothing of them is kept but the counts.

WebVoyager's examples (github.com/MinorJerry/WebVoyager, Apache-2.0) are runs of an agent. The two samples of AgentNet
(github.com/xlang-ai/OpenCUA, MIT) are people's demonstrations, and ScreenAgent's recordings were corrected by people.
"""

import json
from collections import Counter
from pathlib import Path

from lockin_kit.audit import examine
from lockin_kit.findings import EXPOSURES

from . import desktops


def _as_plain_steps(recordings: Path) -> Path:
    """The audit does not know ScreenAgent's layout, so it is converted as a user would convert it."""
    lines = []
    for session, steps in desktops.sessions(recordings).items():
        for step in steps:
            screenshot = desktops.screenshot(Path(), session, step.name).as_posix()
            lines.append(
                json.dumps({"run": session, "screenshot": screenshot, "action": step.click, "words": step.words})
            )
    path = recordings / "steps.jsonl"
    path.write_text("\n".join(lines) + "\n")
    return path


def _counts(log: Path) -> dict:
    tally, _ = examine(log)
    repeats = Counter("not settled" if own.repeat.doubt else own.repeat.now.status for own in tally.found)
    return {
        "clicks": tally.clicks,
        "steps after an action": {exposure: tally.exposures[exposure] for exposure in EXPOSURES},
        "repeats": {kind: repeats[kind] for kind in ("moved", "gone", "not settled")},
    }


def counts(sites: Path) -> dict[str, dict]:
    logs = {
        "WebVoyager": sites / "WebVoyager/results/examples",
        "AgentNetBench": sites / "OpenCUA/evaluation/agentnetbench/sample_data",
        "AgentNet": sites / "OpenCUA/data/cot-generate/gen_cot_example/raw_example.jsonl",
        "ScreenAgent": _as_plain_steps(sites / "ScreenAgent"),
    }
    return {name: _counts(log) for name, log in logs.items()}
