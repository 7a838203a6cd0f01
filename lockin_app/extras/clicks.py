"""`01b_clicks`."""

from lockin_app.planning.notebook import Notebook

NOTEBOOKS = [
    Notebook(
        name="01b_clicks",
        why_not=lambda run: "" if run.task.clicks else "It is for `task: click`.",
        measures_in_its_cells=False,
    )
]
