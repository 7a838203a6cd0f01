"""The closed loop of `10_agent`: an agent works through tasks on real pages, with its own replies as its history."""

from lockin_app.planning.notebook import Notebook
from lockin_measure.params import Params
from lockin_measure.storage.tables import Tables

STEPS = "episodes"  # the table with a row for each answer


def _finding(tables: Tables, _params: Params) -> str:
    if "defences" not in tables or (rows := tables["defences"].query("setting == 'after a move'")).empty:
        return ""
    rows = rows.set_index("defence")
    hits = rows.revisit
    episodes = tables[STEPS].query("move != 'none'").episode.nunique()
    sentence = (
        f"In {episodes} episodes in a browser, a control was asked for again after it had moved. "
        f"The agent hit it {hits['nothing']:.0%} of the time with its own history, {hits['no history']:.0%} with "
        f"none, and {hits['recheck']:.0%} after a recheck, which finds each earlier turn's control on the new "
        "screenshot and corrects that turn."
    )
    if "lookup" in rows:
        sentence += (
            " That history holds the answers that the page had confirmed, and looking the number up in it after the "
            f"recheck, with no model, hits {rows.lookup['recheck']:.0%}."
        )
    return sentence


AGENT = Notebook(
    name="10_agent",
    why_not=lambda run: "" if STEPS in run.tables else "It follows `lockin episodes`.",
    inputs=(STEPS,),
    finding=_finding,
)
NOTEBOOKS = [AGENT]
