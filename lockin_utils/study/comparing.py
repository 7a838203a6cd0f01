"""Tables of several finished studies, joined."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from lockin_kit.errors import LockinError
from lockin_kit.files import digest
from lockin_measure.params import HistoryParams
from lockin_measure.stimuli.items import restore_screenshots
from lockin_measure.storage.manifest import read_manifest, stored_settings
from lockin_measure.storage.tables import Tables
from lockin_utils.analysis.gate import Gate
from lockin_utils.analysis.scoring import against

Folders = Mapping[str, Path]
# Models, screens and sample sizes may differ between studies. These change what a figure means.
MUST_AGREE = (
    *("task", "rule", "prompts.", "served", "history.steps", "history.place", "history.screenshots"),
    *("analysis.rank", "analysis.depths", "analysis.strength"),
)


def stored_gate(folder: Path) -> tuple[Gate, str]:
    """A finished study's gate, and its leading rule."""
    rule = stored_settings(folder).params.rule
    return Gate.from_table(Tables(folder / "tables")["grounding"], rule), rule


def model_of(folder: Path) -> str:
    return stored_settings(folder).params.model.title


def name_studies(folders: Iterable[str | Path]) -> dict[str, Path]:
    """Each study under its folder's name, with as much of the path as tells it from the others."""
    paths = {Path(folder).resolve(): Path(folder) for folder in folders}
    named = {}
    for whole, folder in paths.items():
        if not read_manifest(folder):
            raise LockinError(f"{folder} holds no study. Check its name, or run its params file first.")
        restore_screenshots(stored_settings(folder).params, folder)
        depth = 1
        while sum(other.parts[-depth:] == whole.parts[-depth:] for other in paths) > 1:
            depth += 1
        named["/".join(whole.parts[-depth:])] = folder
    return named


def _facts(folder: Path) -> dict[str, object]:
    settings = stored_settings(folder)
    params = settings.params
    facts = settings.facts() | {"served": bool(params.model.endpoint)}
    if not params.has_history:
        return facts
    history = params.history or HistoryParams()
    return facts | {
        "history.steps": history.steps,
        "history.screenshots": history.screenshots,
        "history.place": params.history_place,
    }


def unlike_settings(folders: Folders) -> str:
    """A sentence on the settings that differ between the studies and should not. Empty if there are none."""
    facts = {name: _facts(folder) for name, folder in folders.items()}
    differences = []
    for key in dict.fromkeys(key for own in facts.values() for key in own):
        values = {name: own.get(key) for name, own in facts.items() if key.startswith(MUST_AGREE)}
        if len(set(map(repr, values.values()))) > 1:
            differences.append(f"{key} ({', '.join(f'{value} in {name}' for name, value in values.items())})")
    return f"These studies have unlike settings: {'; '.join(differences)}." if differences else ""


def stacked(folders: Folders, name: str) -> pd.DataFrame:
    """One table of every study that has it, with a `run` column. If none has, it is empty."""
    parts = []
    for run, folder in folders.items():
        tables = Tables(folder / "tables")
        if name == "claims" or name in tables:
            parts.append((tables.claims() if name == "claims" else tables[name]).assign(run=run))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=["run"])


def screen_identity(folder: Path, trial: pd.Series) -> str:
    """The same in two studies exactly if an item is the same question about the same screenshot."""
    return digest([digest((folder / trial.image).read_bytes()), trial.target, trial.correct])


def _behavior_trials(folder: Path) -> pd.DataFrame:
    return Tables(folder / "tables")["trials"].query("cohort == 'behavior'")


def _identities(folder: Path) -> dict[str, str]:
    cases = Tables(folder / "tables")["cases"].query("cohort == 'behavior'")
    return {case["item"]: screen_identity(folder, case) for _, case in cases.iterrows()}


def _name_of_its_group(folder: Path) -> str:
    params = stored_settings(folder).params
    is_paraphrased = not isinstance(params.task_record.phrase, str)
    return f"{params.screens_name}, paraphrased" if is_paraphrased else params.screens_name


def by_screens(folders: Folders) -> dict[str, dict[str, Path]]:
    """The studies in groups that have one task and share items, each under the name of its screens."""
    groups: dict[str, dict[str, Path]] = {}
    shared: dict[str, set[tuple[str, str, str]]] = {}
    for run, folder in folders.items():
        task = stored_settings(folder).params.task_record.model_dump_json()
        items = {(task, item, identity) for item, identity in _identities(folder).items()}
        name = next((name for name in groups if shared[name] & items), None)
        if name is None:
            name = _name_of_its_group(folder)
            name = f"{name}, as in {run}" if name in groups else name
        groups.setdefault(name, {})[run] = folder
        shared[name] = shared.get(name, items) & items
    return groups


def described(table: pd.DataFrame, folders: Folders) -> pd.DataFrame:
    """A table with a `run` column, with `screens` and `model` added, and a `caution` if one is due."""
    groups = by_screens(folders)
    screens = {run: name for name, group in groups.items() for run in group}
    models = {run: model_of(folder) for run, folder in folders.items()}
    gates = {run: stored_gate(folder)[0] for run, folder in folders.items()}
    names = {"run": table.run, "screens": table.run.map(screens), "model": table.run.map(models)}
    table = pd.concat([pd.DataFrame(names), table.drop(columns=[*names, "caution"], errors="ignore")], axis="columns")
    warnings = [f"{run}: {gates[run].outcome}." for run in table.run.unique() if not gates[run].passed]
    warnings += [f"The studies of {name} have unlike settings." for name in groups if unlike_settings(groups[name])]
    return table.assign(caution=" ".join(warnings)) if warnings else table


def swept_trials(folders: Folders) -> pd.DataFrame:
    """Stale trials against their references, under each run's leading rule, for the items that all runs share."""
    parts = []
    for run, folder in folders.items():
        trials = _behavior_trials(folder)
        pairs = against(trials[trials.condition == "stale"], trials[trials.condition == "irrelevant"])
        parts.append(pairs[pairs.rule == stored_gate(folder)[1]].assign(run=run))
    identities = pd.DataFrame({run: _identities(folder) for run, folder in folders.items()}).dropna()
    shared = identities.index[identities.nunique(axis=1) == 1]
    if shared.empty:
        raise LockinError(
            "These studies share no item. Give them the same task and the same screenshots: "
            "copy one study's scenes folder into the others' before you run them."
        )
    swept = pd.concat(parts, ignore_index=True)
    return swept[swept.item.isin(shared)]


def geometry_terms(folders: Folders) -> pd.DataFrame:
    """Each item's terms from `03_geometry`. A study of behavior alone has none."""
    columns = ["run", "item", "scene", "locked", "raw", "relative", "part", "whole"]
    return stacked(folders, "geometry_items").reindex(columns=columns)
