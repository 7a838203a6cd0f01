"""The inspector's controls, and what each one does."""

import gc
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import ipywidgets as ui

from lockin_kit.errors import LockinError
from lockin_kit.ownership import write_results
from lockin_measure.params import STRONGEST
from lockin_utils.inspector import live, page
from lockin_utils.inspector.charts import whole_figure
from lockin_utils.inspector.stored import Study, View, richness
from lockin_utils.plots.style import label, themed, to_pdf, to_png
from lockin_utils.study.arms import MODES, Arm
from lockin_utils.study.cases import OUTCOMES
from lockin_utils.study.comparing import name_studies

ORDERS = {"largest drop first": ("margin_change", True), "smallest drop first": ("margin_change", False)}
MAPPED_FIRST = "with a map first"
MEASURING = page.message_html("Measuring what this study lacks. You can interrupt the kernel, and nothing is lost.")
LOADING = page.message_html("Loading the model. The first time, it is downloaded.")
COMPUTING = page.message_html("Computing…")


def _finished(runs: str | Path | Sequence[str | Path]) -> dict[str, Path]:
    given = [Path(run) for run in ([runs] if isinstance(runs, str | Path) else runs)]
    folders = []
    for path in given:
        tables = [*path.glob("tables/cases.csv"), *path.glob("[!.]*/tables/cases.csv")]
        if not tables:
            raise LockinError(f"No finished study is in {path}. Check the name, or make one with `lockin run`.")
        folders += [table.parents[1] for table in tables]
    if not folders:
        raise LockinError("Give at least one study's folder.")
    return name_studies(sorted(folders))


def _sized(kind: Any, description: str, width: int | None, **settings: Any) -> Any:
    """With no `width`, it is as wide as its longest value."""
    if kind is not ui.Button:
        settings["style"] = {"description_width": "initial"}
    layout = {"width": f"{width}px" if width else "auto", "margin": "2px 10px 2px 0"}
    return kind(description=description, layout=layout, **settings)


def _dropdown(description: str, **settings: Any) -> Any:
    return _sized(ui.Dropdown, description, None, **settings)


def _in_words(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted. What was measured is kept, and the same button goes on from there."
    return str(error) if isinstance(error, LockinError) else f"{type(error).__name__}: {error}"


def _or_none(word: str, values: Sequence[str]) -> list[tuple[str, str]]:
    return [(word, ""), *((value, value) for value in values)]


class Inspector(ui.VBox):
    """Step through the cases of finished studies. `runs` is a study's folder, a list of them, or their parent."""

    def __init__(self, runs: str | Path | Sequence[str | Path] = "outputs") -> None:
        folders = _finished(runs)
        self._study = cache(lambda name: Study(name, folders[name]))
        self._session: live.Session | None = None
        self._matches: list[str] = []
        self._views: list[View] = []
        self._item = ""  # the last case that was shown
        self._chosen_force = STRONGEST  # the slider shows +3 on a case that was not swept
        self._stored_note = ""  # any other text in the field is the user's, and stays
        self._busy = False

        richest = max(reversed(folders), key=lambda name: richness(folders[name]))
        self.run = _dropdown("Run", options=list(folders), value=richest)
        self.beside = _dropdown("Beside", options=_or_none("no other run", list(folders)))
        self.outcome = _dropdown("Outcome at +3", options=_or_none("any", OUTCOMES))
        self.answer = _dropdown("Answer")
        self.label = _dropdown("Label")
        self.order = _dropdown("Sort", options=[*ORDERS, "by id", MAPPED_FIRST])
        self.back = _sized(ui.Button, "◀ Previous", 92)
        self.forward = _sized(ui.Button, "Next ▶", 72)
        self.position = _sized(ui.Label, "", 76)
        self.case = _sized(ui.Text, "Case", 115, continuous_update=False)
        self.force = _sized(ui.IntSlider, "Force", 220, min=-STRONGEST, max=STRONGEST, value=STRONGEST)
        self.save = _sized(ui.Button, "Save figure", 100)
        self.load = _sized(ui.Button, "Load the model", 130)
        self.note = _sized(ui.Text, "Note", 640, continuous_update=False)
        self.ask = _sized(ui.Button, "Ask", 70, button_style="primary")
        self.reset = _sized(ui.Button, "Use the stored note", 150)
        self.arm = _dropdown("Arm", options=[(label(name), name) for name in live.ARMS])
        self.mode = _dropdown("Mode", options=MODES, value="live")
        self.rank = _sized(ui.IntSlider, "Rank", 230, min=1, continuous_update=False)
        self.strength = _sized(
            ui.FloatSlider, "Strength λ", 280, min=-1, max=2, step=0.05, value=1, continuous_update=False
        )
        self.message, self.view, self.result = ui.HTML(), ui.HTML(), ui.HTML()
        self._live = ui.VBox()
        filters = [self.run, self.beside, self.outcome, self.answer, self.label]
        steps = [self.back, self.forward, self.position, self.case, self.order, self.force, self.save]
        rows = [ui.HBox(filters), ui.HBox(steps), self.message, self.view, self._live, self.result]
        super().__init__([ui.HTML(page.style_html(), layout={"display": "none"}), *rows, ui.HTML(page.terms_html())])
        self.add_class("lockin")

        actions: list[tuple[Callable[[], None], list[Any]]] = [
            (self._open, [self.run]),
            (self._filter, [self.outcome, self.answer, self.label, self.order]),
            (self._jump, [self.case]),
            (self._draw, [self.beside]),
            (self._choose_force, [self.force]),
            (self._reset_note, [self.reset]),
            (lambda: self._step(-1), [self.back]),
            (lambda: self._step(1), [self.forward]),
            (self._save, [self.save]),
            (self._load, [self.load]),
            (self._attempt, [self.ask, self.note, self.arm, self.mode, self.rank, self.strength]),
        ]
        for action, controls in actions:
            for control in controls:
                handler = self._handler(action)
                if isinstance(control, ui.Button):
                    control.on_click(handler)
                else:
                    control.observe(handler, "value")
        self._handler(self._open)(None)

    def _handler(self, action: Callable[[], None]) -> Callable[[Any], None]:
        """Jupyter hides an exception in a callback, so show it. Controls that an action sets do not fire in turn."""

        def handle(_event: Any) -> None:
            if self._busy:
                return
            self._busy = True
            self.message.value = ""
            try:
                action()
            except (Exception, KeyboardInterrupt) as error:
                shown = self.result if self.result.value in (MEASURING, LOADING, COMPUTING) else self.message
                shown.value = page.message_html(_in_words(error), problem=True)
            finally:
                self._busy = False

        return handle

    @property
    def _is_live(self) -> bool:
        return self._session is not None and self._session.folder == self._study(self.run.value).folder

    def _lay_out_live_panel(self) -> None:
        if not (self._is_live and self._session):
            self._live.children = [self.load] if self._study(self.run.value).takes_notes else []
            return
        rows = [[self.note, self.ask, self.reset]]
        if self._session.run.has_geometry:
            rows.append([self.arm, self.mode, self.rank, self.strength])
        self._live.children = [ui.HBox(row) for row in rows]

    def _open(self) -> None:
        self.view.value = ""
        self._lay_out_live_panel()
        cases = self._study(self.run.value).cases
        self.force.min = int(self._study(self.run.value).trials.force.min())
        for control, values in ((self.answer, cases.correct), (self.label, cases.target)):
            kept = control.value
            control.options = _or_none("any", sorted(set(values)))
            control.value = kept if kept in set(values) else ""
        self._filter(self._item)

    def _filter(self, stay_on: str = "") -> None:
        cases = self._study(self.run.value).cases
        for column, control in (("outcome", self.outcome), ("correct", self.answer), ("target", self.label)):
            if control.value:
                cases = cases[cases[column] == control.value]
        if self.order.value in ORDERS:
            column, ascending = ORDERS[self.order.value]
            cases = cases.sort_values(column, ascending=ascending, kind="stable")
        if self.order.value == MAPPED_FIRST:
            is_mapped = cases.index.isin(self._study(self.run.value).maps.item)
            cases = cases.iloc[(~is_mapped).argsort(kind="stable")]
        self._matches = list(cases.index)
        self._show(stay_on if stay_on in self._matches else next(iter(self._matches), ""))

    def _jump(self) -> None:
        item = self.case.value.strip()
        cases = self._study(self.run.value).cases
        if item not in cases.index:
            self._clear("")
            raise LockinError(f"{self.run.value} has no case {item!r}. Ids look like {cases.index[0]}.")
        is_filtered_out = item not in self._matches
        if is_filtered_out:
            self.outcome.value = self.answer.value = self.label.value = ""
        self._filter(item)
        if is_filtered_out:
            self.message.value += page.message_html(f"The filters were cleared, because {item} does not match them.")

    def _step(self, by: int) -> None:
        self._show(self._matches[(self._matches.index(self._item) + by) % len(self._matches)])

    def _show(self, item: str) -> None:
        self._item = self.case.value = item
        self.position.value = f"{self._matches.index(item) + 1 if item else 0} of {len(self._matches)}"
        self.back.disabled = self.forward.disabled = not item
        self._draw()

    def _clear(self, message: str) -> None:
        self._views = []
        self.view.value = page.message_html(message)
        self.result.value = ""
        self.save.disabled = True

    def _draw(self) -> None:
        if not self._item:
            return self._clear("No case matches these filters.")
        study = self._study(self.run.value)
        first = View.of(study, self._item, self._chosen_force)
        self._views = [first]
        if self.beside.value and study.shares_case(other := self._study(self.beside.value), self._item):
            self._views.append(View.of(other, self._item, first.force))
        elif self.beside.value:
            self.message.value = page.message_html(f"{self.beside.value} was not run on this screenshot and target.")
        if self.note.value == self._stored_note:
            self.note.value = first.trial.note
        self._stored_note = first.trial.note
        self.case.value = self._item
        self.force.value = first.force
        self.force.disabled = len(first.sweep) == 1
        self.save.disabled = False
        self.result.value = ""
        self.view.value = page.case_html(self._views)

    def _choose_force(self) -> None:
        self._chosen_force = self.force.value
        self._draw()
        if self._is_live and self._views:
            self._attempt()

    def _reset_note(self) -> None:
        self.note.value = self._stored_note
        self._attempt()

    def _save(self) -> None:
        if not self._views:
            raise LockinError("No case is shown, so nothing was saved.")
        first = self._views[0]
        studies = [view.study.name.replace("/", "-") for view in self._views]
        name = "-".join([*studies, first.case["item"], f"force{first.force}"])
        folder = first.study.folder / "saved"
        with themed():
            figure = whole_figure(self._views)
            write_results(folder, {f"{name}.png": to_png(figure, colours=None), f"{name}.pdf": to_pdf(figure)})
        self.message.value = page.message_html(f"Saved {folder / name}.png and .pdf.")

    def _load(self) -> None:
        """One model is in memory at a time."""
        if not self._is_live:
            self.result.value = MEASURING
            session = live.Session(self._study(self.run.value).folder)
            session.require_measurements()
            self.result.value = LOADING
            if self._session:
                session.borrow_model(self._session)
            self._session = None
            gc.collect()  # a session's caches refer back to it
            session.load()
            self._session = session
            analysis = session.run.params.analysis
            self.rank.max = max(analysis.rank, *analysis.ranks)
            self.rank.value = analysis.rank
            self._lay_out_live_panel()
        self._attempt()

    def _attempt(self) -> None:
        if not (self._is_live and self._session and self._views):
            raise LockinError("Load the model and choose a case first.")
        self.result.value = COMPUTING
        run = self._session.run
        is_stored = self.note.value == self._stored_note
        title = f"The stored note, force {self.force.value:+d}" if is_stored else "Your note (Force does not change it)"
        arm = Arm(self.arm.value, self.mode.value, self.rank.value, self.strength.value, run.layers)
        decisions = self._session.attempt(self._item, self.note.value, title, arm)
        heads = self._study(self.run.value).heads
        looks = page.looks_html(self._session.looks(self._item, self.note.value, heads)) if heads else ""
        self.result.value = page.decisions_html(decisions, run.params.rule) + looks
