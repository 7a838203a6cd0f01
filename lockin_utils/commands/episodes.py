"""`lockin episodes`: play them, tabulate them, and execute their notebook."""

from pathlib import Path

from lockin_utils.capture.browser import Settings
from lockin_utils.capture.sources import find_pages
from lockin_utils.commands.capture import check_login
from lockin_utils.commands.pipeline import EPISODES, add_notebook, alone_in
from lockin_utils.episodes.defences import Agent
from lockin_utils.episodes.series import Series, deal_episodes
from lockin_utils.errors import LockinError, tell
from lockin_utils.params import EpisodeParams
from lockin_utils.report.findings import closed_loop
from lockin_utils.storage.tables import Tables
from lockin_utils.study.opening import default_folder, open_in, read_source
from lockin_utils.tasks import CLICK

COLOURS = 64  # as in the captured pages


def _settings(params: EpisodeParams, base: Path) -> Settings:
    login = base / params.storage_state if params.storage_state else None
    if login:
        check_login(login)
    return Settings(
        viewport=(params.viewport[0], params.viewport[1]),
        window=params.window,
        storage_state=login,
        offline=params.offline,
        hide_pictures=params.hide_pictures,
        colours=COLOURS if params.hide_pictures else None,
        timeout=params.timeout,
    )


def run_episodes(source: Path, out: Path | None) -> str:
    """Returns what to print."""
    params, folder = read_source(source, out)
    if params.task != CLICK or not params.episodes:
        raise LockinError(
            "Episodes need a params file with `task: click` and `episodes.pages`. The agent really clicks on those "
            "pages, so name only ones where that can do no harm."
        )
    addresses = [
        page if "://" in page else str(source.parent / Path(page).expanduser()) for page in params.episodes.pages
    ]
    episodes = deal_episodes(find_pages(addresses), params.episodes.count, params.seed)
    settings = _settings(params.episodes, source.parent)
    with alone_in(folder):
        run = open_in(params, folder)
        if run.folder != folder:
            raise LockinError(
                f"{folder} holds a study of other settings. Run `lockin run` first, or give another --out."
            )
        series = Series(Agent(run), params.episodes, settings)
        if not series.agent.edit:
            tell("The paper's edit is left out. It needs the weights, and the directions that `lockin run` fits.")
        series.play(episodes)
        table = series.table(episodes)
        Tables(folder / "tables").save("episodes", table)
        log = series.write_log(table)
        add_notebook(EPISODES, folder, default_folder(source).parent.parent)
    played = f"{table.episode.nunique()} of {len(episodes)} episodes were played."
    if table.episode.nunique() < len(episodes):
        played += " In the others, the page had no task with that kind of move, or failed."
    places = [f"Notebook: {folder / 'notebooks' / EPISODES}.ipynb", f"Log:      {log}"]
    return "\n".join([played, closed_loop(Tables(folder / "tables")), *places])
