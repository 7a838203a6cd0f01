import gc
import itertools

import pytest
from hypothesis import settings
from matplotlib.figure import Figure
from PIL import Image

from lockin_app.commands import cli
from lockin_app.pipeline import batch
from lockin_measure.stimuli.images import png_bytes
from lockin_utils import open_run, plots

from .planted import plant
from .support import run_cells, write_params

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")

LONGEST_FILES = ("test_committed", "test_pipeline", "test_settings", "test_real_model", "test_verdicts", "test_store")


def pytest_collection_modifyitems(items):
    """The long files start first, so that both workers end together."""
    items.sort(key=lambda item: item.path.stem not in LONGEST_FILES)
    gc.freeze()  # else every collection walks through all that torch and transformers have imported


@pytest.fixture(autouse=True)
def nothing_has_been_run(tmp_path_factory, monkeypatch):
    """What a user has run is on record in their data folder. A test neither reads the real one nor adds to it."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))


@pytest.fixture
def planted(tmp_path, monkeypatch):
    """Opens a small study of the planted model. Its `engines` are those loaded so far."""

    def open_planted(weights=None, **changes):
        open_planted.engines = plant(monkeypatch, tmp_path / "outputs/study", **weights or {})
        return open_run(write_params(tmp_path, **changes))

    return open_planted


@pytest.fixture
def in_process(monkeypatch):
    """Notebooks run in this process, and figures are built but not rendered: each rendering is other bytes."""

    def execute(notebook, _name, folder):
        run_cells(notebook, folder)
        return notebook

    counter = itertools.count()
    monkeypatch.setattr(batch, "execute", execute)
    monkeypatch.setattr(plots, "to_png", lambda *_: png_bytes(Image.new("L", (1, 1 + next(counter)))))
    monkeypatch.setattr(plots, "to_pdf", lambda _: str(next(counter)).encode())


@pytest.fixture
def no_figures(monkeypatch):
    """For tests of what happens to files. Building the figures is a third of a planted study's time."""
    monkeypatch.setattr(plots, "figure_of", lambda *_: Figure())


@pytest.fixture
def finished(tmp_path, monkeypatch, capsys, in_process):
    """Runs `lockin run` on the planted model. Gives the folder and what it said."""

    def run(weights=None, **changes):
        plant(monkeypatch, tmp_path / "outputs/study", **weights or {})
        code = cli.main(["run", str(write_params(tmp_path, **changes))])
        printed = capsys.readouterr()
        assert code == 0, printed.err
        return tmp_path / "outputs/study", printed.out + printed.err

    return run
