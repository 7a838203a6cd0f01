"""The import paths of release 0.1, which the notebooks that `lockin init` gave to users still name."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_ROOMS = {
    "storage": "store tables",
    "analysis": "scoring stats geometry claims",
    "stimuli": "images annotations boxes datasets scenes items design",
    "model": "edits prompting packing hooks head kernels engine loading",
    "study": "measuring subspaces run arms interventions plan cases comparing",
    "commands": "cli check preview project pipeline batch slurm",
}
# An old module, and the modules that hold its names now.
MOVED = {name: [f"{room}.{name}"] for room, names in _ROOMS.items() for name in names.split()}
MOVED |= {
    "claims": ["analysis.claims", "analysis.gate"],
    "design": ["stimuli.design", "stimuli.prompts"],
    "guard_fit": ["study.first_guard", "analysis.readouts", "study.guard_fit"],
    "items": ["stimuli.items", "stimuli.cohorts", "stimuli.annotations"],
    "measuring": ["study.measuring", "study.jobs", "study.keys", "model.identity"],
    "readouts": ["analysis.concentration"],
    "run": ["study.run", "study.opening", "storage.manifest"],
    "tables": ["storage.tables", "storage.display"],
}


def look_up(name: str, homes: list[str]) -> Any:
    for home in homes if not name.startswith("__") else []:
        if hasattr(module := import_module(f"lockin_utils.{home}"), name):
            return getattr(module, name)
    raise AttributeError(f"lockin_utils.{homes[0]} has no attribute {name!r}")


class OldPaths(MetaPathFinder, Loader):
    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        return ModuleSpec(fullname, self) if package == "lockin_utils" and name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        homes = MOVED[module.__name__.partition(".")[2]]
        if len(homes) == 1:
            sys.modules[module.__name__] = import_module(f"lockin_utils.{homes[0]}")
        else:
            vars(module)["__getattr__"] = lambda name: look_up(name, homes)
