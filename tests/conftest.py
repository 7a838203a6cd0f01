import pytest
from hypothesis import settings

from lockin_utils import open_run
from lockin_utils.commands import batch, cli

from .planted import plant
from .support import run_cells, write_params

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def planted(tmp_path, monkeypatch):
    """Opens a small study of the planted model. Its `engines` are those loaded so far."""

    def open_planted(weights=None, **changes):
        open_planted.engines = plant(monkeypatch, tmp_path / "outputs/study", **weights or {})
        return open_run(write_params(tmp_path, **changes))

    return open_planted


@pytest.fixture
def finished(tmp_path, monkeypatch, capsys):
    """Runs `lockin run` on the planted model, with the notebooks in this process. Gives the folder and what it said."""

    def execute(notebook, _name, folder):
        run_cells(notebook, folder)
        return notebook

    def run(weights=None, **changes):
        plant(monkeypatch, tmp_path / "outputs/study", **weights or {})
        code = cli.main(["run", str(write_params(tmp_path, **changes))])
        printed = capsys.readouterr()
        assert code == 0, printed.err
        return tmp_path / "outputs/study", printed.out + printed.err

    monkeypatch.setattr(batch, "execute", execute)
    return run
