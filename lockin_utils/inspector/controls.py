"""The inspector's controls, and what each one does."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import ipywidgets as ui

from lockin_utils.errors import LockinError
from lockin_utils.inspector import live, page
from lockin_utils.inspector.charts import whole_figure
from lockin_utils.inspector.stored import Study, View
from lockin_utils.params import STRONGEST
from lockin_utils.plots.style import label, themed, to_pdf, to_png
from lockin_utils.storage.files import write_atomic
from lockin_utils.study.arms import MODES
from lockin_utils.study.cases import OUTCOMES

ORDERS = {"largest drop first": ("margin_change", True), "smallest drop first": ("margin_change", False)}


def _finished(runs: str | Path | Sequence[str | Path]) -> dict[str, Path]:
    given = [Path(run) for run in ([runs] if isinstance(runs, str | Path) else runs)]
    tables = [table for path in given for inside in ("", "*/") for table in path.glob(f"{inside}tables/cases.csv")]
    if not tables:
        raise LockinError(f"No finished study is in {', '.join(map(str, given))}. Make one with `lockin run`.")
    return {table.parents[1].resolve().name: table.parents[1] for table in sorted(tables)}


def _sized(kind: Any, description: str, width: int, **settings: Any) -> Any:
    layout, style = {"width": f"{width}px", "margin": "2px 10px 2px 0"}, {"description_width": "initial"}
    return kind(description=description, layout=layout, **({} if kind is ui.Button else {"style": style}), **settings)


def _or_none(word: str, values: Sequence[str]) -> list[tuple[str, str]]:
    return [(word, ""), *((value, value) for value in values)]


class Inspector(ui.VBox):
    """Step through the cases of finished studies. `runs` is a study's folder, a list of them, or their parent."""

    def __init__(self, runs: str | Path | Sequence[str | Path] = "outputs") -> None:
        folders = _finished(runs)
        self._study = cache(lambda name: Study(folders[name]))
        self._session: live.Session | None = None
        self._matches, self._views, self._busy = list[str](), list[View](), False
        self.run = _sized(ui.Dropdown, "Run", 170, options=list(folders), value=list(folders)[-1])
        self.beside = _sized(ui.Dropdown, "Beside", 190, options=_or_none("no other run", list(folders)))
        self.outcome = _sized(ui.Dropdown, "Outcome", 205, options=_or_none("any", OUTCOMES))
        self.answer, self.label = _sized(ui.Dropdown, "Answer", 135), _sized(ui.Dropdown, "Label", 135)
        self.order = _sized(ui.Dropdown, "Sort", 190, options=[*ORDERS, "by id"])
        self.back, self.forward = _sized(ui.Button, "◀", 40), _sized(ui.Button, "▶", 40)
        self.case = _sized(ui.Text, "Case", 115, continuous_update=False)
        self.force = _sized(ui.IntSlider, "Force", 240, min=-STRONGEST, max=STRONGEST, value=STRONGEST)
        self.save, self.load = _sized(ui.Button, "Save figure", 100), _sized(ui.Button, "Load the model", 130)
        self.note = _sized(ui.Text, "Your note", 700, continuous_update=False)
        self.ask = _sized(ui.Button, "Ask", 70, button_style="primary")
        self.arm = _sized(ui.Dropdown, "Arm", 200, options=[(label(name), name) for name in live.ARMS])
        self.mode = _sized(ui.Dropdown, "Mode", 140, options=MODES, value="live")
        self.rank = _sized(ui.IntSlider, "Rank", 230, min=1, continuous_update=False)
        self.strength = _sized(ui.FloatSlider, "λ", 230, min=-1, max=2, step=0.05, value=1, continuous_update=False)
        self.position, self.message, self.view, self.result = _sized(ui.Label, "", 80), ui.HTML(), ui.HTML(), ui.HTML()
        self._live = ui.VBox()
        filters = [self.run, self.beside, self.outcome, self.answer, self.label]
        steps = [self.back, self.forward, self.position, self.case, self.order, self.force, self.save]
        rows = [ui.HBox(filters), ui.HBox(steps), self.message, self.view, self._live, self.result]
        super().__init__([ui.HTML(page.style_html(), layout={"display": "none"}), *rows])
        self.add_class("lockin")

        actions: list[tuple[Callable[[], None], list[Any]]] = [
            (self._open, [self.run]),
            (self._filter, [self.outcome, self.answer, self.label, self.order]),
            (self._jump, [self.case]),
            (self._draw, [self.beside, self.force]),
            (lambda: self._step(-1), [self.back]),
            (lambda: self._step(1), [self.forward]),
            (self._save, [self.save]),
            (self._load, [self.load]),
            (self._attempt, [self.ask, self.note, self.arm, self.mode, self.rank, self.strength]),
        ]
        for action, controls in actions:
            for control in controls:
                handler = self._handler(action)
                control.on_click(handler) if isinstance(control, ui.Button) else control.observe(handler, "value")
        self._handler(self._open)(None)

    def _handler(self, action: Callable[[], None]) -> Callable[[Any], None]:
        """Jupyter hides an exception in a callback, so show it. Controls that an action sets do not fire in turn."""

        def handle(_event: Any) -> None:
            if self._busy:
                return
            self._busy, self.message.value = True, ""
            try:
                action()
            except Exception as error:
                said = str(error) if isinstance(error, LockinError) else f"{type(error).__name__}: {error}"
                shown = self.result if action in (self._load, self._attempt) else self.message
                shown.value = page.message_html(said, problem=True)
            finally:
                self._busy = False

        return handle

    def _open(self) -> None:
        self._session, self._live.children, self.result.value, self.view.value = None, [self.load], "", ""
        cases = self._study(self.run.value).cases
        for control, values in ((self.answer, cases.correct), (self.label, cases.target)):
            kept, control.options = control.value, _or_none("any", sorted(set(values)))
            control.value = kept if kept in set(values) else ""
        self._filter(self.case.value)

    def _filter(self, stay_on: str = "") -> None:
        cases = self._study(self.run.value).cases
        for column, control in (("outcome", self.outcome), ("correct", self.answer), ("target", self.label)):
            cases = cases[cases[column] == control.value] if control.value else cases
        if self.order.value in ORDERS:
            column, ascending = ORDERS[self.order.value]
            cases = cases.sort_values(column, ascending=ascending, kind="stable")
        self._matches = list(cases.index)
        self._show(stay_on if stay_on in self._matches else next(iter(self._matches), ""))

    def _jump(self) -> None:
        item, cases = self.case.value.strip(), self._study(self.run.value).cases
        if item not in cases.index:
            self.case.value = self._views[0].case["item"] if self._views else ""
            raise LockinError(f"{self.run.value} has no case {item!r}. Ids look like {cases.index[0]}.")
        if item not in self._matches:
            self.outcome.value = self.answer.value = self.label.value = ""
        self._filter(item)

    def _step(self, by: int) -> None:
        self._show(self._matches[(self._matches.index(self.case.value) + by) % len(self._matches)])

    def _show(self, item: str) -> None:
        self.case.value, self.result.value = item, ""
        self.position.value = f"{self._matches.index(item) + 1 if item else 0} of {len(self._matches)}"
        self.back.disabled = self.forward.disabled = self.save.disabled = not item
        self.note.value = self._study(self.run.value).cases.note.get(item, "")
        self._draw()

    def _draw(self) -> None:
        study, item = self._study(self.run.value), self.case.value
        if not item:
            self._views, self.view.value = [], page.message_html("No case matches these filters.")
            return
        self._views = [first := View.of(study, item, self.force.value)]
        self.force.value, self.force.disabled = first.force, len(first.sweep) == 1
        if self.beside.value and study.shares_case(other := self._study(self.beside.value), item):
            self._views.append(View.of(other, item, first.force))
        elif self.beside.value:
            self.message.value = page.message_html(f"{self.beside.value} was not run on this screenshot and target.")
        self.view.value = page.case_html(self._views)

    def _save(self) -> None:
        first = self._views[0]
        name = "-".join([*(view.study.name for view in self._views), first.case["item"], f"force{first.force}"])
        folder = first.study.folder / "saved"
        with themed():
            figure = whole_figure(self._views)
            write_atomic(folder / f"{name}.png", to_png(figure))
            write_atomic(folder / f"{name}.pdf", to_pdf(figure))
        self.message.value = page.message_html(f"Saved {folder / name}.png and .pdf.")

    def _load(self) -> None:
        self.result.value = page.message_html("Loading the model. The first time, it is downloaded.")
        self._session = live.Session(self._study(self.run.value).folder)
        analysis = self._session.run.params.analysis
        self.rank.max, self.rank.value = max(analysis.rank, *analysis.ranks), analysis.rank
        rows = [self.note, self.ask], [self.arm, self.mode, self.rank, self.strength]
        self._live.children = [ui.HBox(row) for row in rows]
        self._attempt()

    def _attempt(self) -> None:
        if not (self._session and self.case.value):
            raise LockinError("Load the model and choose a case first.")
        settings = self.note.value, self.arm.value, self.mode.value, self.rank.value, self.strength.value
        decisions = self._session.attempt(self.case.value, *settings)
        self.result.value = page.decisions_html(decisions, self._session.run.params.rule)
