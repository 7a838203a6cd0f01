"""What is saved as a table is read back with its labels, and nothing else is read as one."""

import shutil

import pandas as pd
import pytest

from lockin_measure.storage.display import Shown
from lockin_measure.storage.publishing import has_results
from lockin_measure.storage.tables import Tables

TRIALS = pd.DataFrame({"condition": ["stale", "stale", "valid"], "force": [3, 1, 1], "margin": [1.0, 2.0, 4.0]})


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (TRIALS.groupby("condition").margin.mean(), {"condition": ["stale", "valid"], "margin": [1.5, 4]}),
        (TRIALS.groupby("force")[["margin"]].sum(), {"force": [1, 3], "margin": [6, 1]}),
        (
            TRIALS.groupby(["condition", "force"]).sum(),
            {"condition": ["stale", "stale", "valid"], "force": [1, 3, 1], "margin": [2, 1, 4]},
        ),
        (
            TRIALS.groupby("condition").agg({"margin": ["min", "max"]}),
            {"condition": ["stale", "valid"], "margin_min": [1, 4], "margin_max": [2, 4]},
        ),
        (
            TRIALS.pivot_table("margin", "condition", "force", fill_value=0),
            {"condition": ["stale", "valid"], "1": [2, 4], "3": [1, 0]},
        ),
        (TRIALS[["margin"]].agg(["min", "max"]), {"index": ["min", "max"], "margin": [1, 4]}),
        (TRIALS[TRIALS.force == 1][["margin"]], {"margin": [2, 4]}),
        (TRIALS[["condition"]].set_index("condition", drop=False), {"condition": ["stale", "stale", "valid"]}),
    ],
)
def test_labels_in_an_index_are_saved_and_shown(tmp_path, table, expected):
    tables = Tables(tmp_path / "tables")
    tables.save("mine", table)
    assert tables["mine"].to_dict("list") == expected
    assert repr(Shown(table)).split("\n")[0].split() == list(expected)


def test_a_checkpoint_of_jupyterlab_is_no_table(tmp_path):
    tables = Tables(tmp_path / "tables")
    tables.save("claims/01", pd.DataFrame({"claim": ["A"], "verdict": ["holds"]}))
    (tables.folder / "claims/.ipynb_checkpoints").mkdir()
    shutil.copy(tables.folder / "claims/01.csv", tables.folder / "claims/.ipynb_checkpoints/01-checkpoint.csv")
    tables.save("claims/01", pd.DataFrame({"claim": ["A"], "verdict": ["fails"]}))
    assert (tables.names(), tables.claims().verdict.tolist()) == (["claims/01"], ["fails"])
    (tables.folder / "claims/01.csv").unlink()
    assert not has_results(tmp_path)


def test_a_stored_claim_is_read_in_todays_words(tmp_path):
    (tmp_path / "claims.csv").write_text("claim,verdict\nAn outdated note redirects the answer,holds\n")
    assert Tables(tmp_path).claims().claim.tolist() == ["An outdated note lowers the margin"]


def test_the_unnamed_numbers_that_a_groupby_gives_are_labels(tmp_path):
    margins, tables = pd.Series([1.0, 2.0, 3.0], name="margin"), Tables(tmp_path / "tables")
    tables.save("by_force", margins.groupby([3, 3, 1]).mean())
    assert tables["by_force"].to_dict("list") == {"index": [1, 3], "margin": [3.0, 1.5]}
