import pytest
from hypothesis import settings

from lockin_utils import open_run

from .planted import plant
from .support import write_params

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def planted(tmp_path, monkeypatch):
    """Opens a small study of the planted model. Its `engines` are those loaded so far."""

    def open_planted(weights=None, **changes):
        open_planted.engines = plant(monkeypatch, tmp_path / "outputs/study", **weights or {})
        return open_run(write_params(tmp_path, **changes))

    return open_planted
