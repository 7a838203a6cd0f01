"""Where a person waits, long work is announced before it starts."""

import os
from dataclasses import replace

import pytest
from jupyter_client.manager import run_kernel

from lockin_app.planning import phases
from lockin_app.planning.forecast import forecast
from lockin_measure.jobs import progress
from lockin_measure.jobs.costs import Pace, count, seconds_of
from lockin_measure.jobs.local_backend import Local
from lockin_measure.model import loading
from lockin_utils import Inspector, LockinError, open_run
from lockin_utils.study import plan

from .. import tiny
from ..support import PAGES, copy_of, write_params


@pytest.fixture
def unmeasured(tmp_path, monkeypatch):
    """A committed study of a 500M model, which keeps no measurements."""
    monkeypatch.setattr(loading, "load_engine", lambda *_: pytest.fail("the model was loaded"))
    return copy_of(PAGES[1], tmp_path)


def test_a_cell_is_stopped_with_the_amount_the_step_and_the_stored_results(unmeasured, monkeypatch):
    monkeypatch.setattr(progress, "is_interactive", lambda: True)
    run = open_run(unmeasured)
    with pytest.raises(
        LockinError, match=r"\d prompts on \d+ screenshots.*minutes.*%env LOCKIN_MEASURE=1.*report.html"
    ):
        _ = run.trials
    with pytest.raises(LockinError, match="no follow-ups"):
        plan.require_follow_ups(run)
    monkeypatch.setenv(progress.CONSENT, "1")
    with pytest.raises(pytest.fail.Exception, match="the model was loaded"):
        _ = run.trials


def test_short_work_goes_ahead(planted, monkeypatch):
    monkeypatch.setattr(progress, "is_interactive", lambda: True)
    assert len(planted().trials)


def test_the_inspector_says_the_cost_on_its_page(unmeasured):
    inspector = Inspector(unmeasured)
    inspector.load.click()
    assert "This step has not been started" in inspector.result.value


def test_a_kernel_is_interactive_unless_it_may_not_ask_for_input():
    code = "from lockin_measure.jobs.progress import is_interactive"
    with run_kernel(env=dict(os.environ)) as kernel:
        for allowed in (True, False):
            asked = {"allow_stdin": allowed, "user_expressions": {"answer": "is_interactive()"}}
            reply = kernel.execute_interactive(code, timeout=60, **asked)
            assert reply["content"]["user_expressions"]["answer"]["data"]["text/plain"] == str(allowed)
    assert not progress.is_interactive()


def test_the_forecast_lists_the_jobs_that_a_study_then_runs(tmp_path, monkeypatch):
    tiny.save_llava(tmp_path / "model")
    analysis = {"edit_anyway": True, "subsample": 2}
    settings = {"model": {"name": "../model"}, "cohorts": {"behavior": 4, "geometry": 16}, "analysis": analysis}
    run, measured, measure = open_run(write_params(tmp_path, **settings)), [], Local.measure
    monkeypatch.setattr(
        Local, "measure", lambda local, jobs, label: measured.append(jobs) or measure(local, jobs, label)
    )
    assert phases.measure(run)
    clean = plan.restoration(run).edited.item.nunique() / len(run.items)
    stored = set(run.folder.rglob("*.safetensors"))
    _, passes = forecast(run, clean, tmp_path / "forecast")
    pace = Pace.rough(run.measurements.model_info)
    foreseen, found = (sum(count(jobs, pace).tokens for jobs in own) for own in (passes, measured))
    assert foreseen == pytest.approx(found, rel=0.15)
    assert set(run.folder.rglob("*.safetensors")) == stored


def test_features_that_are_too_large_to_cache_are_paid_for_in_every_pass(planted):
    jobs = planted().state_jobs()
    pace = Pace(screenshot=1, token=0, reading=0, depth=6, image_tokens=64, caches_features=True)
    assert (seconds_of([jobs, jobs], pace), seconds_of([jobs, jobs], replace(pace, caches_features=False))) == (12, 24)
