"""A plugin of pytest for `lockin test`. Without it, pytest would run a study's `__init__.py`."""

from pathlib import Path

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collect_directory(path: Path, parent: pytest.Collector) -> pytest.Collector:
    return pytest.Dir.from_parent(parent, path=path)
