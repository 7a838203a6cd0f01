"""`lockin run --slurm` against real Slurm, on a tiny random-weight model. cluster.sh starts the cluster."""

import subprocess

import pandas as pd
import pytest

from lockin_measure.storage.store import decode

from .. import tiny
from ..endpoint import serving
from ..episodes.test_episodes import planted_reply, write_site_and_params
from ..support import assert_same_tables, lockin, write_dataset, write_params

pytestmark = pytest.mark.slurm
SLURM = {"partition": "test", "gpus": 0, "cpus": 1, "minutes": 10, "shards": 2}


def array_tasks():
    return len(subprocess.check_output(["squeue", "--states=all", "--array", "--noheader"]).splitlines())


def holds_edits(path):
    return all("prompt" not in record for record in decode(path.read_bytes(), path).values())


def test_job_arrays_give_the_tables_of_one_process_and_a_rerun_submits_only_what_is_missing(tmp_path):
    tiny.save_llava(tmp_path / "model")
    # Each screenshot goes alone. Other batches round differently, which decides the near ties of a random model.
    model = {"name": "../model", "token_budget": 256}
    # The model knows neither label, so its margins are small enough for a note to overturn some.
    dataset = {"path": write_dataset(tmp_path, 24, ("Alpha", "Beta")), "unit": "pixels"}
    params = write_params(tmp_path, model=model, dataset=dataset, analysis={"edit_anyway": True}, slurm=SLURM)
    folder, alone = tmp_path / "outputs/study", tmp_path / "outputs/alone"
    done = lockin("run", params, "--slurm")
    assert done.returncode == 0, done.stderr
    assert "States: submitting shards 1, 2 of 2" in done.stderr
    assert lockin("run", params, "--out", alone).returncode == 0
    assert_same_tables(folder, alone)

    def rerun_without(*lost):
        before = array_tasks()
        for path in lost:
            path.unlink()
        done = lockin("run", params, "--slurm")
        assert done.returncode == 0, done.stderr
        assert array_tasks() == before + 1
        assert_same_tables(folder, alone)
        return done.stderr

    # Shards that finish their states together go straight on to their edits, so the run above may need no second
    # array. Losing a scene's edits always calls for one.
    scene = pd.read_csv(folder / "tables/edits.csv").item[0].partition("-")[0]
    said = rerun_without(*filter(holds_edits, folder.glob(f"measurements/{scene}.*")))
    assert "Edits: submitting shards" in said
    assert "States: submitting" not in said

    assert "States: submitting shards 2 of 2" in rerun_without(*folder.glob("measurements/g001.*"))


def test_episodes_are_played_in_a_job_array_and_only_once(tmp_path):
    with serving(planted_reply) as server:
        params, before = write_site_and_params(tmp_path, server, 2, slurm=SLURM), array_tasks()
        for _ in range(2):
            done = lockin("episodes", params, "--slurm")
            assert done.returncode == 0, done.stderr
            assert "2 of 2 episodes were played" in done.stdout
            assert array_tasks() == before + 2


def test_a_refused_or_failed_job_is_explained(tmp_path):
    refused = lockin("run", write_params(tmp_path, slurm=SLURM | {"partition": "absent"}), "--slurm")
    assert "Slurm refused the jobs" in refused.stderr
    (tmp_path / "empty").mkdir()
    failed = lockin("run", write_params(tmp_path, model={"name": "../empty"}, slurm=SLURM), "--slurm")
    assert "2 of 2 Slurm tasks did not finish" in failed.stderr
    assert "Could not load" in failed.stderr
