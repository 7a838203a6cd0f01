"""Where lock-in is learned: `09_origin`, the adapters that it compares, and their training."""

from lockin_app.planning.notebook import Notebook
from lockin_measure.params import Params
from lockin_measure.storage.tables import Tables

ITEMS, SETTINGS = "origin_items", "origin_settings"


def _finding(tables: Tables, _params: Params) -> str:
    if "origin_shares" not in tables:
        return ""
    means = tables["origin_shares"].query("kind == 'trained'").groupby("true_share")[["locked", "help"]].mean()
    lowest, highest = means.iloc[0], means.iloc[-1]
    settings = tables["origin_settings"]
    caution = f" But {settings.caution.item()}" if "caution" in settings else ""
    return (
        f"Trained on with histories that are {highest.name:.0%} true, the agent locks in on {highest.locked:.0%} of "
        f"its right clicks, and a true history adds {100 * highest.help:.0f} points to its hits. "
        f"With {lowest.name:.0%} true, that is {lowest.locked:.0%} and {100 * lowest.help:.0f} points.{caution}"
    )


ORIGIN = Notebook(
    name="09_origin",
    why_not=lambda run: "" if ITEMS in run.tables else "It follows `lockin origin`.",
    inputs=(ITEMS, SETTINGS),
    finding=_finding,
)
NOTEBOOKS = [ORIGIN]
