"""A study from its params file to its report."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from nbformat import NotebookNode

from lockin_app.pipeline import notebooks, slurm
from lockin_app.pipeline.notebooks import Source, study_parameters
from lockin_app.pipeline.replacing import carry_over, outdated_in
from lockin_app.planning import phases, selection
from lockin_app.planning.notebook import Notebook
from lockin_app.report import summary, write_latex, write_report
from lockin_kit.errors import LockinError
from lockin_measure.jobs.measurements import may_measure
from lockin_measure.params import Params
from lockin_measure.sources import read_source
from lockin_measure.stimuli.items import copies_in, copy_scenes
from lockin_measure.storage import publishing
from lockin_measure.storage.manifest import read_manifest, write_manifest
from lockin_utils import plots
from lockin_utils.project import trust
from lockin_utils.project.files import sources_in
from lockin_utils.study.cases import case_table
from lockin_utils.study.open_run import open_source
from lockin_utils.study.run import Run

Sources = Mapping[str, Source]


def _read_sources(params: Params, source: Path) -> Sources:
    """Of every notebook that these params may come to run."""
    return notebooks.read_sources([*selection.shipped(), *(params.notebooks or [])], source)


def _draft_of(run: Run, folder: Path) -> Run:
    """The same run, whose results go to that empty folder."""
    copy_scenes(run.folder, folder)
    return Run(run.settings, run.every_item, folder, run.measurements.store)


def _execute_into(draft: Run, folder: Path, chosen: Sequence[Notebook], sources: Sources) -> dict[str, NotebookNode]:
    """The notebooks open the draft by its manifest, so the params file may change meanwhile."""
    draft.write_manifest()
    # A manifest cannot give this consent, and the user's params have.
    consent = {"model": {"trust_remote_code": True}} if draft.params.model.trust_remote_code else {}
    parameters = study_parameters(f"../{draft.folder.name}") | {"CHANGES": consent}
    executed = {}
    for name in (notebook.name for notebook in chosen):
        executed[name] = sources[name].execute(parameters, folder)
        if not publishing.has_results(draft.folder):
            raise LockinError(
                f"{name} did not save its tables for these settings. Did the checkpoint change meanwhile?"
            )
    return executed


def _finish(draft: Run, folder: Path, chosen: Sequence[Notebook]) -> None:
    if "cases" not in draft.tables:  # 05 saves them with their geometry
        draft.tables.save("cases", case_table(draft))
    if draft.params.model.endpoint:
        draft.tables.save("faults", draft.faults)
    draft.tables.save("claims", draft.tables.claims())
    if "example" in draft.tables:
        plots.draw(draft.folder, "example")  # the figure with a user's label: a font that it lacks is named here, once
    for notebook in chosen:
        notebook.finish(draft.folder, folder)
    write_manifest(draft.folder, draft.tables.manifest(folder) | {"tables": draft.tables.names()})


def _publish(run: Run, folder: Path, sources: Sources, in_the_project: Sequence[str]) -> list[str]:
    """Execute the notebooks, and replace the study in `folder`. Returns a line for each one that was left out."""
    with publishing.drafting(folder) as draft_folder:
        draft = _draft_of(run, draft_folder)
        carry_over(run, folder, draft_folder)
        chosen = selection.runnable(selection.wanted(run), draft)
        executed = _execute_into(draft, folder, chosen, sources)
        _finish(draft, folder, chosen)
        notebooks.store(executed, draft_folder, study_parameters(".."))
        write_latex(draft_folder)
        write_report(draft_folder)
        left_out = selection.left_out(draft, in_the_project, executed)
        publishing.publish(folder, outdated_in(folder, has_new_settings=run.folder != folder), unused=copies_in(folder))
    if run.folder != folder:  # it held the new screenshots while the old study stood
        publishing.remove_if_spent(run.folder, folder)
    return left_out


def run_study(source: Path, out: Path | None = None, on_slurm: bool = False) -> str:
    """Measure what is missing, execute the notebooks and write the report. Returns what to print."""
    params, folder = read_source(source, out)
    if on_slurm:
        slurm.require_slurm()
    read_manifest(folder)  # a newer format is refused before anything is written
    project, sources = notebooks.project_for(source), _read_sources(params, source)
    with publishing.alone_in(folder):
        trust.remember_project(project)
        run = open_source(source, out)

        def publish() -> list[str]:
            return _publish(run, folder, sources, list(sources_in(project)))

        if on_slurm:
            return summary(folder, slurm.measure_on_slurm(run, folder, sources, publish))
        if may_measure():  # else the notebooks find out whether they have all that they need
            phases.measure(run)
            phases.measure_worked_examples(run)
            run.measurements.release()  # a notebook that measures in its own cells loads its own model
        return summary(folder, publish())


def measure_study(source: Path, out: Path | None, shard: int, shards: int) -> bool:
    """Returns whether the study is now measured.

    The shard that finds the rest done also executes the notebooks, only for what they measure in their own cells.
    """
    run = open_source(source, out)
    sources = _read_sources(run.params, source)
    if not phases.measure(run, shard, shards):
        return False
    phases.measure_worked_examples(run)
    run.write_manifest()
    run.measurements.release()
    chosen = selection.runnable([notebook for notebook in selection.wanted(run) if not notebook.inputs], run)
    while chosen and not (chosen[-1].measures_in_its_cells or sources[chosen[-1].name].is_edited):
        chosen.pop()  # the earlier ones are needed, since a notebook may read their tables
    if chosen:
        home = run.measurements.store.folder.parent
        with tempfile.TemporaryDirectory(prefix=".dry-run-", dir=home) as scratch:
            _execute_into(_draft_of(run, Path(scratch)), home, chosen, sources)
    return True
