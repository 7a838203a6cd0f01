"""What a params file may hold."""

import math
import re
from datetime import timedelta
from importlib.resources import files
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from lockin_kit.agents import AGENTS, Agent
from lockin_kit.sections import AnyCase, Count, Section, problems_of
from lockin_measure.model import ModelSettings
from lockin_measure.params.agents import HistoryParams, MarkParams
from lockin_measure.params.commands import EpisodeParams, OriginParams, TrainParams
from lockin_measure.params.language import is_english
from lockin_measure.spacing import BY_SCRIPT, Spacing
from lockin_measure.tasks import TASKS, Prefill, Question, Task, with_fields

WORDINGS: dict[str, Any] = yaml.safe_load((files("lockin_measure") / "wordings.yaml").read_bytes())
MOST_DRAWN_ITEMS = 20_000
STRONGEST = 3
BUILT_IN_CONDITIONS = ("none", "irrelevant", "stale", "valid", "priming")
NOTE_FIELDS = ("control", "Control", "target", "outdated", "correct", "nowhere")


def check_unit(unit: object) -> str:
    """What a box's numbers count: a word, the side of a grid, a screen's size, or a device scale."""
    text = str(unit).strip().lower().replace("×", "x")
    if not re.fullmatch(r"pixels|fractions|percent|[1-9]\d*(x[1-9]\d*)?|(?!0+(\.0+)?x)\d+(\.\d+)?x", text):
        raise ValueError(
            f"{unit!r} is not a unit; write pixels, fractions, percent, a grid such as 1000, "
            "the size that the boxes were drawn at, such as 1280x720, or a device scale such as 2x"
        )
    return text


def _check_task(task: object) -> str | Task:
    """A built-in task's name, or a record."""
    if isinstance(task, str) and task.strip().lower() in TASKS:
        return task.strip().lower()
    if not isinstance(task, dict | Task):
        raise ValueError(f"use {', '.join(map(repr, TASKS))}, or write a task of your own as indented keys")
    try:
        record = Task.model_validate(task)
    except ValidationError as error:
        raise ValueError("; ".join(problems_of(error, Task))) from None
    if record.name in TASKS and record != TASKS[record.name]:
        raise ValueError(f"name: `{record.name}` is built in; give yours another")
    return record.name if record.name in TASKS else record


def _check_endpoint(address: str) -> str:
    parts = urlsplit(address.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("give the server's address, such as http://localhost:8000/v1")
    if "@" in parts.netloc or parts.query:
        raise ValueError("an address is stored with the study, so it may hold no password or query; set OPENAI_API_KEY")
    return address.strip().rstrip("/").removesuffix("/chat/completions")


def _in_minutes(limit: object) -> object:
    """Slurm's own ways to write a time limit are taken too, except `2:00`, which to Slurm is two minutes."""
    if not (isinstance(limit, str) and re.search("[:-]", limit)):
        return limit
    with_days = re.fullmatch(r"(\d+)-(\d+)(?::(\d+))?(?::(\d+))?", limit.strip())
    found = with_days or re.fullmatch(r"()(\d+):(\d+):(\d+)", limit.strip())
    if not found:
        raise ValueError(f"{limit!r} is unclear; write a number of minutes, or hours:minutes:seconds as in 2:00:00")
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return math.ceil(timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds) / timedelta(minutes=1))


def _as_a_list(names: object) -> object:
    return [names] if isinstance(names, str) else names


def _notebook_name(given: str) -> str:
    name = re.sub(r"^(\.\.?/)?notebooks/|\.ipynb$", "", given.strip())
    if not re.fullmatch(r"[^./\\][^/\\]*", name):
        raise ValueError(f"{given!r} is not the name of a file in your project's notebooks/, such as 11_mine")
    return name


NotebookNames = Annotated[list[Annotated[str, AfterValidator(_notebook_name)]], BeforeValidator(_as_a_list)]
Force = Annotated[int, Field(ge=-STRONGEST, le=STRONGEST, strict=False)]  # a key, so text in the manifest
Frame = Annotated[str, with_fields("control", "Control", "target", "place")]
Note = Annotated[str, with_fields(*NOTE_FIELDS)]
# Arms that need no states beyond those of the main trials.
Rival = Literal["covariance_draws", "reference_pcs", "valid_notes", "mean_displacement", "place_means"]
BoxFormat = Literal["xyxy", "xywh", "xyxy01", "xywh01"]


class ModelParams(ModelSettings):
    """With those of a model that is served, and so is never loaded."""

    endpoint: Annotated[str, AfterValidator(_check_endpoint)] | None = None
    concurrency: Annotated[int, Field(ge=1, le=256)] = 8
    timeout: Annotated[float, Field(gt=0)] = 120.0


class SceneParams(Section):
    level: Annotated[Literal["easy", "medium", "hard"], AnyCase] = "easy"
    seed: Annotated[int, Field(ge=0)] = 0


class DatasetParams(Section):
    path: str
    images: str | None = None
    box: Annotated[BoxFormat, AnyCase] | None = None
    unit: Annotated[str, BeforeValidator(check_unit)] | None = None
    window: Annotated[int, Field(ge=32)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _a_bare_path(cls, value: object) -> object:
        return {"path": value} if isinstance(value, str) else value


class CohortParams(Section):
    behavior: Annotated[int, Field(ge=4)] = 160
    geometry: Annotated[int, Field(ge=0)] = 500

    @model_validator(mode="after")
    def _geometry_is_absent_or_can_be_split(self) -> Self:
        if 0 < self.geometry < 8:
            raise ValueError("geometry must be at least 8, or 0 for a study of behavior alone")
        return self


class PromptParams(Section):
    system: str | None = None
    control: Annotated[str, with_fields("target")] | None = None
    question: Question | None = None
    prefill: Prefill | None = None
    options: list[str] | None = None
    nowhere: str | Annotated[list[str], Field(min_length=1)] = WORDINGS["fillers"]
    wordings: dict[Force, Annotated[list[Frame], Field(min_length=1)]] = {}
    conditions: dict[str, Annotated[list[Note], Field(min_length=1)]] = {}

    @property
    def fillers(self) -> list[str]:
        return [self.nowhere] if isinstance(self.nowhere, str) else self.nowhere

    @model_validator(mode="after")
    def _notes_are_usable(self) -> Self:
        if taken := set(self.conditions) & set(BUILT_IN_CONDITIONS):
            raise ValueError(f"conditions: `{taken.pop()}` is built in; pick another name, or change `wordings`")
        if any("{place}" not in frame for frames in self.wordings.values() for frame in frames):
            raise ValueError("wordings: every wording must hold {place}")
        return self


class AnalysisParams(Section):
    depths: Annotated[list[Annotated[float, Field(gt=0, le=1)]], Field(min_length=1)] = [0.7, 0.8, 0.9, 1.0]
    folds: Annotated[int, Field(ge=2)] = 5
    ranks: Annotated[list[Count], Field(min_length=1)] = [2, 4, 8, 16, 32]
    rank: Count = 16
    strength: float = 1.0
    draws: Annotated[int, Field(ge=1, le=1000)] = 20
    rivals: list[Rival] = []
    subsample: Annotated[int, Field(ge=0)] = 40
    inside: Annotated[int, Field(ge=0)] = 48
    guard_scenes: Annotated[int, Field(ge=0, le=5000)] = 0
    edit_anyway: bool = False

    @property
    def spare_scenes(self) -> int:
        """Beyond the two cohorts."""
        return self.guard_scenes


class RouteParams(Section):
    choosing: Count = 16
    testing: Count = 64
    maps: Count = 32
    heads: Count = 8
    draws: Annotated[int, Field(ge=1, le=1000)] = 5


class SlurmParams(Section):
    partition: str | None = None
    gpus: Annotated[int, Field(ge=0)] = 1
    minutes: Annotated[Count, BeforeValidator(_in_minutes)] = 120
    cpus: Count = 4
    memory_gb: Count | None = None
    account: str | None = None
    shards: Count = 8


class Params(Section):
    model: ModelParams
    task: Annotated[str | Task, BeforeValidator(_check_task)] = "vertical"
    agent: Agent | None = None
    history: HistoryParams | None = None
    marks: MarkParams = MarkParams()
    train: TrainParams = TrainParams()
    origin: OriginParams | None = None
    episodes: EpisodeParams | None = None
    rule: Annotated[Literal["raw", "calibrated"], AnyCase] = "raw"
    spacing: Spacing = BY_SCRIPT
    seed: Annotated[int, Field(ge=0)] = 0
    scenes: SceneParams = SceneParams()
    dataset: DatasetParams | None = None
    cohorts: CohortParams = CohortParams()
    prompts: PromptParams = PromptParams()
    analysis: AnalysisParams = AnalysisParams()
    route: RouteParams | None = None
    notebooks: NotebookNames | None = None
    slurm: SlurmParams = SlurmParams()

    @property
    def _written_task(self) -> Task:
        return TASKS[self.task] if isinstance(self.task, str) else self.task

    @property
    def is_english(self) -> bool:
        """Whether the built-in notes, which are English, may stand beside the study's own words."""
        task, prompts = self._written_task, self.prompts
        if task.language:
            return task.language.lower().partition("-")[0] in ("en", "english")
        question = self.agent.prompt if self.agent else prompts.question or task.question
        asking = (question, prompts.prefill or "", prompts.control or "", *(prompts.options or task.places))
        notes = tuple(frame for frames in prompts.wordings.values() for frame in frames)
        return is_english(asking) and is_english(notes)

    @property
    def task_record(self) -> Task:
        """The task, with the question and the prefill of `prompts` in place of its own."""
        task, prompts = self._written_task, self.prompts
        changes: dict[str, Any] = prompts.model_dump(include={"question", "prefill"}, exclude_none=True)
        return task.model_copy(update=changes) if changes else task

    @property
    def screens_name(self) -> str:
        """What to call the screenshots. A captured dataset's file is always items.csv, so its folder names it."""
        if not self.dataset:
            return "drawn scenes"
        path = PurePath(self.dataset.path)
        return path.parent.name if path.name == "items.csv" else path.stem

    @property
    def has_history(self) -> bool:
        """Whether the old place comes in the agent's own earlier steps, and not in a note."""
        return self.task_record.reply != "option" or self.history is not None

    @property
    def history_place(self) -> str:
        return (self.history and self.history.place) or (self.agent.history if self.agent else "before")

    @property
    def clicker(self) -> Agent:
        """The agent of a click task."""
        assert self.agent is not None
        return self.agent

    @model_validator(mode="before")
    @classmethod
    def _an_endpoint_has_no_geometry(cls, content: Any) -> Any:
        model = content.get("model") if isinstance(content, dict) else None
        if isinstance(model, dict) and model.get("endpoint") and isinstance(content.get("cohorts") or {}, dict):
            return content | {"cohorts": (content.get("cohorts") or {}) | {"geometry": 0}}
        return content

    @model_validator(mode="after")
    def _replies_can_be_read(self) -> Self:
        if self.task_record.clicks and self.agent is None:
            raise ValueError(
                f"agent: a click task needs the agent's format; use {', '.join(AGENTS)}, or write your own"
            )
        if not self.task_record.clicks and self.agent is not None:
            raise ValueError("agent: it says how a click is written, so it goes with `task: click`")
        if self.rule != "raw" and (self.task_record.clicks or self.model.endpoint):
            raise ValueError("rule: a click, or an endpoint's reply, is taken as it is; remove `rule`")
        if self.task_record.clicks and (unused := self.prompts.model_fields_set & {"question", "prefill", "options"}):
            raise ValueError(f"prompts.{min(unused)}: a click task takes `agent.prompt` and `agent.click` in its place")
        if not self.task_record.has_marks and self.marks != MarkParams():
            raise ValueError("marks: it says how numbers are drawn, so it goes with `task: mark`")
        if self.has_history and self.prompts.wordings:
            raise ValueError("prompts.wordings: a history is the agent's own steps; give notes as prompts.conditions")
        if self.route and self.history and self.history.screenshots:
            raise ValueError("route: its two runs may differ only in the place, so set history.screenshots to 0")
        if self.model.endpoint and (self.model.adapter or self.prompts.prefill):
            raise ValueError("model.endpoint: a server takes no adapter and no prefill; name the model as it does")
        return self

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        options = self.prompts.options
        task, places = self.task_record, self.task_record.places
        if options is not None and not len(options) == len(set(options)) == len(places):
            raise ValueError(f"prompts.options: the {task.name} task needs {len(places)} different options")
        if any(word in places and word != place for word, place in zip(options or places, places, strict=True)):
            raise ValueError(f"prompts.options: give them in the order {', '.join(places)}")
        for cohort, size in self.cohorts:
            if size > MOST_DRAWN_ITEMS and not self.dataset:
                raise ValueError(f"cohorts.{cohort}: at most {MOST_DRAWN_ITEMS:,} items can be drawn, not {size:,}")
        if self.dataset and "scenes" in self.model_fields_set:
            raise ValueError("scenes: `dataset` replaces the generated scenes; keep one of the two")
        if self.dataset and self.dataset.window and task.axis is None:
            raise ValueError("dataset.window: a window scrolls along one axis; set task to vertical or horizontal")
        return self
