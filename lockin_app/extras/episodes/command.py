"""`lockin episodes`: play them, tabulate them, and execute their notebook."""

from pathlib import Path

from lockin_app.capture.fence import Settings, check_login
from lockin_app.capture.sources import find_pages
from lockin_app.extras.episodes import AGENT, STEPS
from lockin_app.extras.episodes.agent import Agent
from lockin_app.extras.episodes.defences import all_but
from lockin_app.extras.episodes.series import EXAMPLE, Episode, Series, deal_episodes
from lockin_app.pipeline import slurm
from lockin_app.pipeline.additions import add_notebook
from lockin_kit.errors import LockinError, tell
from lockin_measure.params import EpisodeParams, Params
from lockin_measure.sources import read_source
from lockin_measure.storage.publishing import alone_in
from lockin_measure.storage.tables import Tables
from lockin_utils.study.open_run import open_in

COLOURS = 64  # as in the captured pages


def _with_absolute_paths(params: EpisodeParams, base: Path) -> EpisodeParams:
    def absolute(path: str) -> str:
        return str((base / Path(path).expanduser()).absolute())

    pages = [page if "://" in page else absolute(page) for page in params.pages]
    return params.model_copy(
        update={"pages": pages, "storage_state": params.storage_state and absolute(params.storage_state)}
    )


def _settings(params: EpisodeParams) -> Settings:
    login = Path(params.storage_state) if params.storage_state else None
    if login:
        check_login(login)
    return Settings(
        viewport=(params.viewport[0], params.viewport[1]),
        window=params.window,
        storage_state=login,
        offline=params.offline,
        may_post=params.allow_posts,
        hide_pictures=params.hide_pictures,
        colours=COLOURS if params.hide_pictures else None,
        timeout=params.timeout,
    )


def _read(source: Path, out: Path | None) -> tuple[Params, Path, list[Episode]]:
    params, folder = read_source(source, out)
    if params.task_record.reply == "option" or not params.episodes:
        raise LockinError(
            "Episodes need a params file with `episodes.pages`, and `task: click` or `mark`. The agent really clicks "
            "on those pages, so name only ones where that can do no harm."
        )
    own = _with_absolute_paths(params.episodes, source.parent)
    episodes = deal_episodes(find_pages(own.pages), own.count, params.seed)
    return params.model_copy(update={"episodes": own}), folder, episodes


def _series(params: Params, folder: Path, episodes: list[Episode]) -> Series:
    assert params.episodes is not None
    settings, wanted = _settings(params.episodes), all_but(params.episodes.leave_out)
    run = open_in(params, folder, may_contact=True)  # only a params file has episodes
    if run.folder != folder:
        raise LockinError(f"{folder} holds a study of other settings. Run `lockin run` first, or give another --out.")
    return Series(Agent(run, wanted), params.episodes, settings, episodes)


def play_shard(source: Path, out: Path | None, shard: int, shards: int) -> str:
    """Returns what to print."""
    params, folder, episodes = _read(source, out)
    _series(params, folder, episodes).play(episodes[shard - 1 :: shards])
    return "This shard is played. When all are, `lockin episodes` without --shard tabulates them."


def _play_on_slurm(series: Series, params: Params, folder: Path, episodes: list[Episode]) -> None:
    measurements, shards = series.agent.run.measurements, params.slurm.shards
    # The keys need the model's revision and dtype, and a login node must not load it.
    if not measurements.known and not params.model.endpoint:
        raise LockinError("Episodes on Slurm follow a study. Run `lockin run --slurm` on these params first.")
    if busy := [shard for shard in range(1, shards + 1) if series.missing(episodes[shard - 1 :: shards])]:
        slurm.submit("episodes", params, folder, "Episodes", busy)
        series.store.refresh()


def run_episodes(source: Path, out: Path | None, on_slurm: bool = False) -> str:
    """Returns what to print."""
    if on_slurm:
        slurm.require_slurm()
    params, folder, episodes = _read(source, out)
    with alone_in(folder):
        series = _series(params, folder, episodes)
        if not series.agent.edit and any(defence.edits for defence in series.agent.wanted):
            tell("The paper's edit is left out. It needs the weights, and the directions that `lockin run` fits.")
        if on_slurm:
            _play_on_slurm(series, params, folder, episodes)
        else:
            series.play(episodes)
        table = series.table(episodes)
        log = series.write_log(episodes)
        add_notebook(AGENT, {STEPS: table}, folder, source)
        shown = Tables(folder / "tables")["episode_example"].episode[0]
        series.write_log([episode for episode in episodes if episode.name == shown], EXAMPLE)
    played = f"{table.episode.nunique()} of {len(episodes)} episodes were played."
    if table.episode.nunique() < len(episodes):
        played += " In the others, the page had no task with that kind of move, or failed."
    places = [f"Notebook: {folder / 'notebooks' / AGENT.name}.ipynb", f"Log:      {log}"]
    return "\n".join([played, AGENT.finding(Tables(folder / "tables"), params), *places])
