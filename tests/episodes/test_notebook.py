"""The verdicts of `10_agent`, on planted episodes."""

import pandas as pd
import pytest

from lockin_utils.storage.tables import Tables

from ..support import ROOT, run_notebook


def episodes(misses):
    """`misses(defence, move, number)` says whether the second visits of an episode miss."""
    rows = []
    for number in range(440):
        move = ("none", "scroll")[number % 2]
        for defence in ("nothing", "no history", "recheck"):
            for step, target in enumerate("ABCAB", 1):
                row = {"episode": f"e{number}", "page": "p", "move": move, "defence": defence, "step": step}
                rows.append(row | {"target": target, "hit": step <= 3 or not misses(defence, move, number)})
    return pd.DataFrame(rows).assign(x=1, y=1, width=9, height=9, history="", runs=1, milliseconds=0)


@pytest.mark.parametrize(
    ("misses", "expected"),
    [
        (lambda defence, move, _: (defence, move) == ("nothing", "scroll"), ["holds"] * 3),
        (lambda defence, _, number: defence == "recheck" and number % 5 == 0, ["undecided", "fails", "fails"]),
        (lambda defence, _, number: defence == "no history" and number % 5 == 0, ["fails", "holds", "holds"]),
    ],
)
def test_each_verdict_can_hold_and_can_fail(planted, tmp_path, monkeypatch, misses, expected):
    monkeypatch.setattr("lockin_utils.toolkit.draw", lambda *_, **__: None)
    tables = Tables(planted().folder / "tables")
    tables.save("episodes", episodes(misses))
    run_notebook(ROOT / "notebooks/10_agent.ipynb", tmp_path, PARAMS="outputs/study")
    assert list(tables.claims().verdict) == expected
