"""Keys, and faults while measuring, on the planted model."""

import errno
import json
import multiprocessing
import os
import signal
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
import pytest

from lockin_app.commands import cli
from lockin_app.planning import phases
from lockin_measure.storage import store
from lockin_utils import LockinError
from lockin_utils.study import plan
from lockin_utils.study.interventions import intervene

from ..planted import Planted


def results(run):
    assert phases.measure(run)
    return pd.concat([run.trials, intervene(run, plan.restoration(run))])


def encodings(planted):
    return sum(engine.seen for engine in planted.engines)


def test_a_new_rank_measures_no_state_again(planted):
    results(planted())
    phase, jobs = phases.next_phase(planted(analysis={"rank": 3, "ranks": [1, 3]}))
    assert phase == "Edits"
    assert jobs
    assert not any(field.startswith("state") for job in jobs for field in job.fields)


def test_keys_change_with_all_that_matters_and_nothing_else(planted):
    def keys(**changes):
        run = planted(**changes)
        return set(run.measurements.keys(run.design))

    before = keys()
    assert keys(model={"token_budget": 7, "device": "cpu"}, rule="calibrated", analysis={"draws": 3}) == before
    models = [{"name": "a/b"}, {"dtype": "bfloat16"}, {"processor": {"size": 1}}, {"chat_template": {"x": 1}}]
    changes = [{"prompts": {"prefill": "It is"}}, {"prompts": {"question": "Where is {control}?"}}]
    for change in [*changes, {"scenes": {"seed": 1}}, *({"model": model} for model in models)]:
        assert keys(**change).isdisjoint(before), change


@pytest.mark.parametrize("change", [{"strength": 0.5}, {"rank": 2}, {"folds": 2}, {"depths": [0.9, 1.0]}])
def test_changed_edit_params_give_what_a_fresh_store_gives(planted, change):
    results(planted())
    reused = results(run := planted(analysis=change))
    for path in run.folder.glob("measurements/*"):
        path.unlink()
    pd.testing.assert_frame_equal(reused, results(planted(analysis=change)))


@pytest.mark.slow
def test_sigkill_at_twenty_moments_loses_at_most_the_scene_in_flight(planted):
    expected, work = results(run := planted()), encodings(planted)
    for path in run.folder.glob("measurements/*"):
        path.unlink()

    def die_at(moment, while_writing):
        """Measure, and be killed in a model call or halfway through a file."""
        calls, see, write = iter(range(10**6)), Planted.prompt_runs, Path.write_bytes

        def dying_see(self, *prompts):
            if not while_writing and next(calls) == moment:
                os.kill(os.getpid(), signal.SIGKILL)
            return see(self, *prompts)

        def dying_write(path, data):
            if while_writing and next(calls) == moment:
                write(path, data[: len(data) // 2])
                os.kill(os.getpid(), signal.SIGKILL)
            return write(path, data)

        Planted.prompt_runs, Path.write_bytes = dying_see, dying_write
        phases.measure(planted())

    rng = np.random.default_rng(0)
    for moment, while_writing in zip(rng.choice(work, 20), rng.random(20) < 0.5, strict=True):
        child = multiprocessing.get_context("fork").Process(target=die_at, args=(moment, while_writing))
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        pd.testing.assert_frame_equal(results(planted()), expected)
        finished = max(moment - while_writing, 0)  # the first file is the model's `model_info`
        assert encodings(planted) == work - finished
        for path in run.folder.glob("measurements/[!.]*"):
            path.unlink()


def test_a_truncated_measurement_is_named_and_measured_again(planted, capsys):
    expected = results(run := planted())
    path = max(run.folder.glob("measurements/g002.*"), key=lambda path: path.stat().st_size)
    path.write_bytes(path.read_bytes()[:-40])
    pd.testing.assert_frame_equal(results(planted()), expected)
    assert f"{path} is damaged" in capsys.readouterr().err
    assert 1 <= encodings(planted) <= 2


def test_a_full_disk_corrupts_nothing(planted, monkeypatch):
    run, write, room = planted(), Path.write_bytes, iter(range(4, -99, -1))

    def filling(path, data):
        if next(room) <= 0:
            write(path, data[:99])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, data)

    with monkeypatch.context() as patch, pytest.raises(LockinError, match="No space left"):
        patch.setattr(Path, "write_bytes", filling)
        _ = run.trials
    assert [path.suffix for path in run.folder.glob("measurements/*")] == [".safetensors"] * 4
    assert len(planted().trials) == len(run.design)
    assert encodings(planted) == 12 - 3  # the first file is the model's `model_info`


@pytest.mark.parametrize("shards", [(1, 1), (2, 2)], ids=["the same work", "two shards"])
def test_two_processes_on_one_folder_give_the_results_of_one(planted, shards):
    expected = results(run := planted())
    for path in run.folder.glob("measurements/*"):
        path.unlink()
    for _phase in range(2):
        fork = multiprocessing.get_context("fork")
        children = [fork.Process(target=phases.measure, args=(planted(), shard, shards[1])) for shard in (1, shards[0])]
        [child.start() for child in children]
        assert [child.join() or child.exitcode for child in children] == [0, 0]
    pd.testing.assert_frame_equal(results(planted()), expected)
    assert not planted.engines


def test_a_second_run_on_a_busy_folder_is_refused(planted, tmp_path, capsys):
    with filelock.FileLock(planted().folder / ".lock"):
        assert cli.main(["run", str(tmp_path / "params/study.yaml")]) == 1
    assert "Another run is at work" in capsys.readouterr().err


def test_a_newer_format_is_refused_in_words(planted, monkeypatch):
    run = planted()
    (run.folder / "manifest.json").write_text(json.dumps({"format": store.FORMAT + 1}))
    with pytest.raises(LockinError, match="Upgrade"):
        planted()
    with monkeypatch.context() as patch:
        patch.setattr(store, "FORMAT", store.FORMAT + 1)
        run.measurements.store.put("new", {"key": {"field": 1}})
    with pytest.raises(LockinError, match="Upgrade"):
        store.Store(run.measurements.store.folder)


def test_states_that_overflow_float16_are_refused_and_bfloat16_is_kept_exactly():
    large = np.float32([2.0**17, -1.5])
    with pytest.raises(LockinError, match="overflow"):
        store.to_16_bits(large, "float32")
    assert list(store.from_16_bits(store.to_16_bits(large, "bfloat16"))) == list(large)


def test_without_slurm_it_says_so(planted, tmp_path, monkeypatch, capsys):
    planted()
    monkeypatch.setenv("PATH", "")
    assert cli.main(["run", str(tmp_path / "params/study.yaml"), "--slurm"]) == 1
    assert "sbatch is not on" in capsys.readouterr().err
