"""The inspector's live panel, on the planted model."""

import gc
import shutil
import weakref

import pytest

from lockin_measure.model import loading
from lockin_utils import Inspector
from lockin_utils.inspector import live

from ..planted import plant
from ..support import write_dataset


@pytest.fixture
def two_studies(finished, tmp_path, monkeypatch):
    """An inspector on a study of four options and one of a dataset, and the engines that it loads."""
    monkeypatch.setattr("lockin_utils.toolkit.draw", lambda *_: None)
    folder, _ = finished(task="quadrant")
    shutil.move(folder, folder.with_name("corners"))
    finished(dataset=write_dataset(tmp_path, 12), model={"name": "planted/other"}, cohorts={"geometry": 0})
    engines = plant(monkeypatch, folder.parent)
    return Inspector(folder.parent), engines


def test_the_live_panel(two_studies, monkeypatch):
    inspector, engines = two_studies
    assert "This dataset has no earlier screen" in inspector.view.value
    inspector.load.click()
    inspector.load.click()
    assert len(engines) == 1
    assert "After the edit" not in inspector.result.value  # a study of behavior alone has no directions

    first_model = weakref.ref(engines.pop())
    inspector.run.value, inspector.case.value = "corners", "b000-1"
    assert all(f"{letter}: " in inspector.view.value for letter in "ABCD")
    inspector.load.click()
    gc.collect()
    assert first_model() is None
    assert "After the edit" in inspector.result.value

    shown = []
    inspector.result.observe(lambda change: shown.append(change.new), "value")
    inspector.force.value = -3
    assert "Computing" in shown[-2]
    assert "The stored note, force -3" in shown[-1]
    assert inspector.note.value == inspector._views[0].sweep.note[-3]

    inspector.note.value = "My own note."
    inspector.forward.click()
    inspector.order.value = "by id"
    inspector.run.value = "study"
    inspector.run.value = "corners"
    assert inspector.note.value == "My own note."
    assert len(engines) == 1
    inspector.reset.click()
    assert inspector.note.value == inspector._views[0].trial.note

    def fail(*_):
        raise OSError("The connection was reset.")

    inspector.run.value = "study"
    with monkeypatch.context() as patched:
        patched.setattr(loading, "load_engine", fail)
        inspector.load.click()
    assert "connection was reset" in inspector.result.value
    inspector.load.click()
    assert "γ = " in inspector.result.value


def test_it_says_when_it_measures_and_when_it_was_interrupted(two_studies, monkeypatch):
    inspector, _ = two_studies
    said = []

    def interrupted(_session):
        said.append(inspector.result.value)
        raise KeyboardInterrupt

    monkeypatch.setattr(live.Session, "require_measurements", interrupted)
    inspector.load.click()
    assert "Measuring" in said[0]
    assert "Interrupted" in inspector.result.value
