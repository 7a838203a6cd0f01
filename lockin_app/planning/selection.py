"""Which notebooks a study runs: the paper's five, and then those that its params list."""

import pkgutil
from collections.abc import Iterable
from functools import cache
from importlib import import_module

from lockin_app.planning import paper
from lockin_app.planning.notebook import Notebook
from lockin_utils.study.run import Run

EXTRAS = "lockin_app.extras"
START_PAGE = "00_start_here"  # numbered, but no step of a study


@cache
def extras() -> dict[str, Notebook]:
    """Ours, by name. They are found by their folder, so that a new one needs no entry here."""
    modules = [
        import_module(f"{EXTRAS}.{found.name}") for found in pkgutil.iter_modules(import_module(EXTRAS).__path__)
    ]
    by_name = {notebook.name: notebook for module in modules for notebook in module.NOTEBOOKS}
    return dict(sorted(by_name.items()))


def shipped() -> dict[str, Notebook]:
    return {notebook.name: notebook for notebook in paper.NOTEBOOKS} | extras()


def wanted(run: Run) -> list[Notebook]:
    """In their order. This measures nothing, so it is not yet known whether each can run."""
    names = [notebook.name for notebook in paper.NOTEBOOKS]
    if run.params.notebooks is None:
        names += [name for name, notebook in extras().items() if notebook.is_default(run)]
    else:
        names += run.params.notebooks
    names += [name for name, notebook in extras().items() if notebook.inputs]
    return [shipped().get(name) or Notebook(name=name) for name in dict.fromkeys(names)]


def runnable(notebooks: Iterable[Notebook], run: Run) -> list[Notebook]:
    """This may ask the gate, and so measure the main trials."""
    return [notebook for notebook in notebooks if not notebook.why_not(run)]


def left_out(run: Run, names: Iterable[str], executed: Iterable[str]) -> list[str]:
    """A line for each numbered or listed notebook among `names` that was not executed, with the reason."""
    listed = run.params.notebooks or []
    would_run = {notebook.name for notebook in wanted(run)}
    lines = []
    for name in sorted(set(names) - set(executed)):
        is_numbered = name[0].isdigit() and name != START_PAGE
        if is_numbered or name in listed:
            reason = shipped()[name].why_not(run) if name in shipped() else ""
            if not reason or (run.params.notebooks is not None and name not in would_run):
                reason = f"It is not among the `notebooks` of the params. {reason}".strip()
            lines.append(f"{name}: {reason}")
    return lines
