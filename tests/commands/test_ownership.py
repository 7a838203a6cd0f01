"""No command loses a file that it did not write, or one that was edited since."""

import json
import shutil

import pandas as pd
import pytest

from lockin_app.commands import cli
from lockin_measure.storage.manifest import read_manifest
from lockin_measure.storage.tables import Tables
from lockin_utils import open_run

from ..support import CLICKS, MARKS, PAGES, PARAPHRASES, copy_of, run_notebook, snapshot, write_dataset, write_params

BEHAVIOR_ALONE = {"cohorts": {"geometry": 0}}
RESULTS = ("notebooks/01_behavior.ipynb", "tables/lock_in.csv", "tables/latex/claims.tex", "report.html")


def set_aside(folder, name):
    return sorted(path.read_text() for path in folder.glob(f"leftovers/*/{name}"))


@pytest.mark.usefixtures("no_figures")
def test_every_edited_result_is_set_aside_by_every_rerun(finished):
    folder, _ = finished(**BEHAVIOR_ALONE)
    finished(**BEHAVIOR_ALONE)
    assert not (folder / "leftovers").exists()
    for text in ("first edit", "second edit"):
        for name in (*RESULTS, "figures/sweep.pdf"):
            (folder / name).write_text(text)
        _, said = finished(**BEHAVIOR_ALONE)
        assert "Set aside in" in said
    for name in (*RESULTS, "figures/sweep.pdf"):
        assert set_aside(folder, name) == ["first edit", "second edit"]
        assert "second edit" not in (folder / name).read_text()

    (folder / "figures/sweep.pdf").write_text("third edit")
    assert cli.main(["figures", str(folder)]) == 0
    assert "third edit" in set_aside(folder, "figures/sweep.pdf")


def test_a_notebook_sets_aside_an_edited_table_of_an_unfinished_study(planted):
    run = planted(**BEHAVIOR_ALONE)
    run.tables.save("mine", run.trials.head(1))
    run.tables.save("mine", run.trials.head(2))
    (run.folder / "tables/mine.csv").write_text("edited")
    run.tables.save("mine", run.trials.head(3))
    assert set_aside(run.folder, "tables/mine.csv") == ["edited"]


@pytest.mark.usefixtures("no_figures")
def test_each_hand_edit_has_a_variant_of_its_own(finished):
    folder, _ = finished(**BEHAVIOR_ALONE)
    for rate, count in ((0.1, 1), (0.2, 1), (0.1, 2), (0.1, 1)):
        run = open_run(folder)
        lock_in, sweep = run.tables["lock_in"], run.tables["sweep"]
        run.tables.save("lock_in", lock_in.assign(locked=rate))
        run.tables.save("sweep", sweep.head(count))
    variants = [Tables(path / "tables") for path in folder.glob("variants/*")]
    assert sorted((own["lock_in"].locked[0], len(own["sweep"])) for own in variants) == [(0.1, 1), (0.1, 2), (0.2, 1)]


@pytest.mark.parametrize(
    ("study", "name", "old", "new"),
    [
        (CLICKS, "09_origin", '== "old place"', '== "elsewhere"'),
        (MARKS[0], "10_agent", "both.answer == both", "both.answer != both"),
        ("compare", "compare_models", "[-np.inf, 0.5,", "[-np.inf, 0.4,"),
    ],
)
def test_an_edited_cell_leaves_what_a_command_published(tmp_path, in_process, study, name, old, new):
    folder = copy_of(study, tmp_path)
    for other in (*PAGES, *PARAPHRASES, *MARKS) if study == "compare" else ():
        copy_of(other, tmp_path)
    path = folder / f"notebooks/{name}.ipynb"
    escaped = [json.dumps(text)[1:-1] for text in (old, new)]
    assert escaped[0] in path.read_text()
    path.write_text(path.read_text().replace(*escaped))
    before = snapshot(folder)
    moved = run_notebook(path)["tables"].study
    assert moved.parent.name == "variants"
    assert before.items() <= snapshot(folder).items()


@pytest.mark.usefixtures("no_figures")
def test_a_comparison_sets_aside_one_of_other_studies_and_any_other_file(finished, tmp_path):
    folder, _ = finished(**BEHAVIOR_ALONE)
    other, out = shutil.copytree(folder, tmp_path / "other"), tmp_path / "out"
    (out / "tables").mkdir(parents=True)
    (out / "tables/claims.csv").write_text("mine")
    assert cli.main(["compare", str(folder), str(other), "--out", str(out)]) == 0
    assert set_aside(out, "tables/claims.csv") == ["mine"]
    of_both = (out / "tables/models_lock_in.csv").read_text()
    assert cli.main(["compare", str(folder), "--out", str(out)]) == 0
    assert set_aside(out, "tables/models_lock_in.csv") == [of_both]


@pytest.mark.usefixtures("no_figures")
def test_linked_folders_of_results_are_written_through(finished, tmp_path):
    folder, _ = finished(**BEHAVIOR_ALONE)
    for part in ("figures", "tables"):
        (folder / part).rename(tmp_path / part)
        (folder / part).symlink_to(tmp_path / part)
    finished(rule="calibrated", **BEHAVIOR_ALONE)
    assert (folder / "figures").is_symlink()
    assert (tmp_path / "figures/sweep.png").exists()
    assert open_run(folder).params.rule == "calibrated"
    assert not (folder / ".ready").exists()


def test_a_dataset_and_its_screenshots_are_no_output(planted, tmp_path, capsys):
    planted()
    scenes = tmp_path / "x/scenes"
    scenes.mkdir(parents=True)
    write_dataset(scenes, 4)
    pd.read_csv(scenes / "set.csv").to_json(scenes / "set.jsonl", orient="records", lines=True)
    (scenes / "set.csv").rename(scenes / "items.csv")
    before = snapshot(scenes)
    params = write_params(tmp_path, dataset="../x/scenes/items.csv")
    to_train = write_params(tmp_path, "train", dataset="../x/scenes/set.jsonl", task="click", agent="stand-in")
    for arguments in (
        ["run", params, "--out", tmp_path / "x"],
        ["data", scenes / "items.csv", "--sheet", scenes / "0.png"],
        ["train", to_train, "--export", scenes / "set.jsonl"],
    ):
        assert cli.main(list(map(str, arguments))) == 1
        assert str(scenes) in capsys.readouterr().err
    assert snapshot(scenes) == before

    assert open_run(write_params(tmp_path), tmp_path / "x").folder == tmp_path / "x"
    assert set_aside(tmp_path / "x", "scenes/items.csv") == [before[scenes / "items.csv"].decode()]


def test_a_folder_is_data(finished, tmp_path, capsys):
    folder, _ = finished(model={"trust_remote_code": True}, **BEHAVIOR_ALONE)
    manifest = read_manifest(folder) | {"home": "../../elsewhere"}
    manifest["params"]["model"]["trust_remote_code"] = True
    manifest["params"]["episodes"] = {"pages": ["page.html"]}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    run = open_run(folder)
    assert (run.params.model.trust_remote_code, run.params.episodes) == (False, None)
    assert run.measurements.store.folder == folder / "measurements"
    assert open_run(folder, changes={"model": {"trust_remote_code": True}}).params.model.trust_remote_code

    shutil.copy(folder / "scenes/easy-0/b000.png", tmp_path / "private.png")
    example = Tables(folder / "tables")["example"].assign(image="../../private.png")
    example.to_csv(folder / "tables/example.csv", index=False)
    assert cli.main(["figures", str(folder)]) == 1
    assert "not among the study's own" in capsys.readouterr().err


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize("name", ["notes.txt", "figures/mine.png", ".hidden", "measurements/mine.npy"])
def test_a_variant_with_a_file_of_the_users_is_not_deleted(finished, tmp_path, name):
    finished(**BEHAVIOR_ALONE)
    variant = open_run(write_params(tmp_path, rule="calibrated", **BEHAVIOR_ALONE)).folder
    (variant / name).parent.mkdir(exist_ok=True)
    (variant / name).write_text("mine")
    finished(rule="calibrated", **BEHAVIOR_ALONE)
    assert (variant / name).read_text() == "mine"


@pytest.mark.usefixtures("no_figures")
def test_a_private_file_stays_private_when_it_is_replaced_or_copied(finished, tmp_path):
    dataset = write_dataset(tmp_path, 6)
    for path in tmp_path.glob("*.png"):
        path.chmod(0o600)
    folder, _ = finished(dataset=dataset, **BEHAVIOR_ALONE)
    (folder / "tables/lock_in.csv").write_text("edited")
    for name in (*RESULTS, "manifest.json"):
        (folder / name).chmod(0o600)
    finished(dataset=dataset, rule="calibrated", **BEHAVIOR_ALONE)
    copies = [*folder.glob("leftovers/*/tables/lock_in.csv"), *folder.glob("scenes/images/*")]
    assert len(copies) == 1 + 6
    private = [*copies, *(folder / name for name in (*RESULTS, "manifest.json"))]
    assert {path.stat().st_mode & 0o777 for path in private} == {0o600}
