"""`lockin compare`: execute `compare_models` on finished studies, into a folder of its own."""

from collections.abc import Sequence
from pathlib import Path

from lockin_app.pipeline import notebooks
from lockin_app.report import write_latex
from lockin_kit.errors import LockinError, tell
from lockin_kit.files import relative
from lockin_measure.storage import publishing
from lockin_measure.storage.manifest import read_manifest
from lockin_measure.storage.tables import Tables
from lockin_utils.study import comparing

COMPARISON = "compare_models"


def _compared(folder: Path) -> set[str]:
    tables = Tables(folder / "tables")
    return set(tables["models_lock_in"].run) if "models_lock_in" in tables else set()


def compare(folders: Sequence[Path], out: Path) -> None:
    for group in comparing.by_screens(comparing.name_studies(folders)).values():
        if unlike := comparing.unlike_settings(group):
            tell(unlike)
    if read_manifest(out):
        raise LockinError(f"{out} holds a study, whose tables the comparison would replace. Choose another --out.")
    source = notebooks.Source.of(COMPARISON, Path())
    runs = [relative(folder, out / "notebooks") for folder in folders]
    with publishing.alone_in(out), publishing.drafting(out) as draft:
        executed = source.execute({"RUNS": runs, "OUT": f"../{draft.name}"}, out)
        notebooks.store({COMPARISON: executed}, draft, {"RUNS": runs, "OUT": ".."})
        write_latex(draft)
        is_of_other_studies = _compared(out) not in (set(), _compared(draft))
        old, new = (set(publishing.files_in(folder, publishing.RESULTS)) for folder in (out, draft))
        publishing.publish(out, outdated=old & new if is_of_other_studies else ())
