"""Episodes with marks in real Chromium. The planted agent finds a control by trying, and trusts its history."""

import re

import pytest

from lockin_app.commands import cli
from lockin_measure.storage.tables import Tables

from ..endpoint import serving
from ..study.test_marks import captured
from ..support import write_params
from .test_episodes import NAMES, STYLE

pytestmark = pytest.mark.browser
LINKS = [f'<a href="/elsewhere.html">{name}</a>' for name in NAMES]
PAGE = f"""<!doctype html><style>{STYLE}</style><details><summary>More</summary>{"".join(LINKS[:2])}</details>
<nav>{"".join(LINKS[2:])}</nav><div style="height: 900px"></div>"""


def planted_reply(messages):
    asked = messages[-1]["content"][-1]["text"]
    label = re.search('beside (".*?")', asked)[1]
    if known := [own["content"] for own in messages if own["role"] == "assistant" and label in own["content"]]:
        return known[-1]
    return f"It is {1 + max(map(int, re.findall('[0-9]+', asked)), default=0)}"


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    home = tmp_path_factory.mktemp("marks")
    (home / "site").mkdir()
    (home / "site/index.html").write_text(PAGE)
    episodes = {"pages": "../site", "count": 3, "viewport": [400, 520]}
    with serving(planted_reply) as server:
        model = {"name": "planted", "endpoint": server.address}
        params = write_params(home, model=model, task="mark", dataset=captured(home), episodes=episodes)
        assert cli.main(["episodes", str(params)]) == 0
    return home / "outputs/study"


def test_the_history_keeps_the_try_that_worked_and_the_recheck_keeps_it_true(played):
    steps = Tables(played / "tables")["episodes"]
    first = steps[steps.defence == "first visit"]
    assert sorted(first.move.unique()) == ["layout", "menu", "scroll"]
    assert (first.runs == first.number).all()  # it tried 1, 2, 3 and so on
    hits = steps.pivot_table("hit", "defence", steps.move != "none")
    assert hits.loc[["nothing", "warning"]].to_numpy().tolist() == [[1, 0]] * 2
    assert hits.loc[["stable marks", "recheck", "recheck by ids"]].all(axis=None)
    assert hits.loc[["recheck, dropping", "recheck, blank image"]].all(axis=None)  # this agent never looks
    assert hits.loc["reworded"].tolist() == [1, 0]
    first_tries = steps.query("defence == 'first tries' and move == 'none'")
    assert set(first_tries.remembered) == {"1"}
    unaided = steps[steps.defence == "no history"]
    assert unaided.hit.equals(unaided.number == 1)
    assert (played / "figures/episode.gif").exists()


def test_the_example_log_can_be_audited(played, capsys):
    assert cli.main(["audit", str(played / "episodes/example.jsonl")]) == 0
    assert re.findall(r"Step (\d) gave the number \d+, as step (\d)", capsys.readouterr().out) == [
        ("4", "1"),
        ("5", "2"),
    ]
