"""The params file: what it may hold, and how a bad one is refused. docs/params.md is its reference."""

import difflib
import string
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, ValidationError, model_validator

from lockin_utils.errors import LockinError
from lockin_utils.tasks import TASKS

WORDINGS: dict[str, Any] = yaml.safe_load((files(__package__) / "wordings.yaml").read_bytes())
STRONGEST = 3
BUILT_IN_CONDITIONS = ("none", "irrelevant", "stale", "valid", "priming")
NOTE_FIELDS = ("control", "Control", "target", "outdated", "correct")


def check_template(template: str, allowed: Iterable[str]) -> str:
    """Refuse a template whose placeholders could not be filled."""
    names = list(allowed)
    for _, name, _, _ in string.Formatter().parse(template):
        if name is not None and name not in names:
            offered = ", ".join(f"{{{known}}}" for known in names)
            raise ValueError(f"{{{name}}} is not a placeholder here; use {offered}, or {{{{ }}}} for a literal brace")
    return template


def _fields(*allowed: str) -> AfterValidator:
    return AfterValidator(lambda template: check_template(template, allowed))


Count = Annotated[int, Field(ge=1)]
Force = Annotated[int, Field(ge=-STRONGEST, le=STRONGEST, strict=False)]  # a key, so text in the manifest
Frame = Annotated[str, _fields("control", "Control", "target", "place")]
Note = Annotated[str, _fields(*NOTE_FIELDS)]
BoxFormat = Literal["xyxy", "xywh", "xyxy01", "xywh01"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class ModelParams(Section):
    name: str
    revision: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    device: str = "auto"
    device_map: str | dict[str, int | str] | None = None
    trust_remote_code: bool = False
    processor_class: str | None = None
    processor: dict[str, JsonValue] = {}
    chat_template: dict[str, JsonValue] = {}
    token_budget: Count = 4096


class SceneParams(Section):
    level: Literal["easy", "medium", "hard"] = "easy"
    seed: Annotated[int, Field(ge=0)] = 0


class DatasetParams(Section):
    path: str
    images: str | None = None
    box: BoxFormat | None = None
    window: Annotated[int, Field(ge=32)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _a_bare_path(cls, value: object) -> object:
        return {"path": value} if isinstance(value, str) else value


class CohortParams(Section):
    behavior: Annotated[int, Field(ge=4)] = 160
    geometry: Annotated[int, Field(ge=8)] = 500


class PromptParams(Section):
    control: Annotated[str, _fields("target")] | None = None
    question: Annotated[str, _fields("control", "Control", "target", "choices")] | None = None
    prefill: Annotated[str, _fields("control", "Control", "target")] | None = None
    options: list[str] | None = None
    nowhere: str = "in the window"
    wordings: dict[Force, Annotated[list[Frame], Field(min_length=1)]] = {}
    conditions: dict[str, Annotated[list[Note], Field(min_length=1)]] = {}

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
    draws: Count = 20
    subsample: Annotated[int, Field(ge=0)] = 40


class SlurmParams(Section):
    partition: str | None = None
    gpus: Annotated[int, Field(ge=0)] = 1
    minutes: Count = 120
    cpus: Count = 4
    memory_gb: Count | None = None
    account: str | None = None
    shards: Count = 8


class Params(Section):
    model: ModelParams
    task: Literal["vertical", "horizontal", "quadrant"] = "vertical"
    rule: Literal["raw", "calibrated"] = "raw"
    seed: Annotated[int, Field(ge=0)] = 0
    scenes: SceneParams = SceneParams()
    dataset: DatasetParams | None = None
    cohorts: CohortParams = CohortParams()
    prompts: PromptParams = PromptParams()
    analysis: AnalysisParams = AnalysisParams()
    slurm: SlurmParams = SlurmParams()

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        options, places = self.prompts.options, TASKS[self.task].places
        if options is not None and not len(options) == len(set(options)) == len(places):
            raise ValueError(f"prompts.options: the {self.task} task needs {len(places)} different options")
        if any(word in places and word != place for word, place in zip(options or places, places, strict=True)):
            raise ValueError(f"prompts.options: give them in the order {', '.join(places)}")
        if self.dataset and "scenes" in self.model_fields_set:
            raise ValueError("scenes: `dataset` replaces the generated scenes; keep one of the two")
        if self.dataset and self.dataset.window and self.task == "quadrant":
            raise ValueError("dataset.window: a window scrolls along one axis; set task to vertical or horizontal")
        return self


def _explain(problem: Any) -> str:
    location = [str(part) for part in problem["loc"]]
    key, message = ".".join(location), problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        sections = {"dataset": DatasetParams} | {
            name: field.annotation for name, field in Params.model_fields.items() if name != "dataset"
        }
        known = list(getattr(sections[location[0]] if location[1:] else Params, "model_fields", ()))
        close = difflib.get_close_matches(location[-1], known, n=1)
        message = f"unknown key; did you mean `{close[0]}`?" if close else f"unknown key; use {', '.join(known)}"
    elif problem["type"] == "missing":
        message = "this key is required; add it"
    elif problem["type"] == "model_type":
        message = f"expected indented `key: value` lines, not {problem['input']!r}"
    elif problem["type"] != "value_error":
        hints = {"float_type": " (in YAML, write 1e-3 as 0.001)", "string_type": " (put the text in quotes)"}
        message += f", not {problem['input']!r}{hints.get(problem['type'], '')}"
    return f"{key}: {message}" if key else message


def parse_params(content: object, source: object) -> Params:
    try:
        return Params.model_validate(content)
    except ValidationError as error:
        problems = "\n".join(f"  {_explain(problem)}" for problem in error.errors())
        raise LockinError(f"{source} is not a valid params file:\n{problems}") from None


class _NoRepeats(yaml.SafeLoader):
    """YAML lets a repeated key silently replace the first, which would drop half a section."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"the key `{repeated[0]}` is given twice; merge the two")
        return super().construct_mapping(node, deep)


def load_params(path: Path) -> Params:
    try:
        return parse_params(yaml.load(path.read_bytes(), _NoRepeats), path)
    except OSError as error:
        raise LockinError(f"Could not read the params file {path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        raise LockinError(f"{path} is not valid UTF-8 YAML: {error}") from None
