"""`10_agent` with no browser: its verdicts on planted episodes, and its place in a study."""

import pandas as pd
import pytest

from lockin_measure.storage.tables import Tables
from lockin_utils import plots

from ..support import CLICKS, ROOT, run_notebook


def episodes(misses):
    """`misses(defence, move, number)` says whether the second visits of an episode miss."""
    rows = []
    for number in range(440):
        move = ("none", "scroll")[number % 2]
        for defence in ("nothing", "no history", "recheck"):
            for step, target in enumerate("ABCAB", 1):
                row = {"episode": f"e{number}", "page": f"p{number}", "move": move, "defence": defence, "step": step}
                rows.append(row | {"target": target, "hit": step <= 3 or not misses(defence, move, number)})
    return pd.DataFrame(rows).assign(x=1, y=1, width=9, height=9, history="", runs=1, milliseconds=0)


@pytest.mark.parametrize(
    ("misses", "expected"),
    [
        (
            lambda defence, move, _: (defence, move) == ("nothing", "scroll"),
            "holds holds holds undecided undecided holds",
        ),
        (
            lambda defence, _, number: defence == "recheck" and number % 5 == 0,
            "undecided fails fails fails fails fails",
        ),
        (lambda defence, _, number: defence == "no history" and number % 5 == 0, "fails holds fails holds holds holds"),
    ],
)
def test_each_verdict_can_hold_and_can_fail(planted, tmp_path, monkeypatch, misses, expected):
    monkeypatch.setattr("lockin_utils.toolkit.draw", lambda *_, **__: None)
    monkeypatch.setattr("lockin_utils.toolkit.animate", lambda *_: None)
    tables = Tables(planted().folder / "tables")
    tables.save("episodes", episodes(misses))
    run_notebook(ROOT / "notebooks/10_agent.ipynb", tmp_path, PARAMS="outputs/study")
    assert list(tables.claims().verdict) == expected.split()


def test_a_study_whose_episodes_were_deleted_still_runs(finished):
    small = {"cohorts": {"behavior": 12, "geometry": 0}}
    folder, _ = finished(**small)
    for name in ("episodes", "episode_example"):
        Tables(folder / "tables").save(name, Tables(ROOT / "outputs" / CLICKS / "tables")[name])
    finished(**small)
    assert "The recheck is at most" in (folder / "report.html").read_text()
    said = plots.figure_of(folder, "episode").texts[0]
    assert "screenshots were deleted" in said.get_text()
