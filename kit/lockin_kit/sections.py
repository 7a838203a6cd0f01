"""The sections of a params file: what they share, and how a mistake in one is explained."""

import difflib
import re
import reprlib
from pathlib import Path
from typing import Annotated, Any, get_args

import yaml
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from lockin_kit.errors import LockinError

AnyCase = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _a_key_without_a_value_is_left_out(cls, content: object) -> object:
        """As when all the lines of a section are commented out."""
        if not isinstance(content, dict):
            return content
        return {key: value for key, value in content.items() if value is not None or key not in cls.model_fields}

    @field_validator("*", mode="before")
    @classmethod
    def _a_whole_number_may_have_a_point(cls, value: object, info: ValidationInfo) -> object:
        takes_whole_numbers = cls.model_fields[str(info.field_name)].annotation is int
        return int(value) if takes_whole_numbers and isinstance(value, float) and value.is_integer() else value


def _unknown_key(location: list[str], section: Any) -> str:
    for key in location[:-1]:
        annotation = section.model_fields[key].annotation
        section = next(iter(get_args(annotation)), annotation)  # of `Section | None`, the section
    known = list(section.model_fields)
    close = difflib.get_close_matches(location[-1].lower(), known, n=1)
    return f"unknown key; did you mean `{close[0]}`?" if close else f"unknown key; use {', '.join(known)}"


def _hint(kind: str, value: object) -> str:
    if kind == "string_type":
        return " (put the text in quotes)"
    if kind not in ("float_type", "int_type", "bool_type") or not isinstance(value, str):
        return ""
    if re.fullmatch(r"[-+]?\d+,\d+", value):
        return " (write a decimal point, and no thousands separator)"
    if re.fullmatch(r"[-+]?[\d.]+|true|false", value.strip(), re.IGNORECASE):
        return " (remove the quotes)"
    return ""


def _explain(problem: Any, root: type[BaseModel]) -> str:
    location = [str(part) for part in problem["loc"]]
    message = problem["msg"].removeprefix("Value error, ")
    given = reprlib.repr(problem["input"])
    if problem["type"] == "extra_forbidden":
        message = _unknown_key(location, root)
    elif problem["type"] == "missing":
        message = "this key is required; add it"
    elif problem["type"] == "model_type":
        message = f"expected indented `key: value` lines, not {given}"
    elif problem["type"] == "recursion_loop":
        location, message = location[:3], "it is nested too deeply"
    elif problem["type"] != "value_error":
        message += f", not {given}{_hint(problem['type'], problem['input'])}"
    return f"{'.'.join(location)}: {message}" if location else message


def problems_of(error: ValidationError, root: type[BaseModel]) -> list[str]:
    """Each with its key, counted from `root`, and its remedy."""
    return [_explain(problem, root) for problem in error.errors()]


class _AsWritten(yaml.SafeLoader):
    """Without those rules of YAML 1.1 that silently give another value than a reader sees."""

    def construct_number(self, node: yaml.ScalarNode) -> object:
        """YAML would read 2:00:00 in base 60, and 010 in base 8."""
        if ":" in node.value:
            return node.value
        if re.fullmatch(r"[-+]?\d[\d_]*", node.value):
            return int(node.value.replace("_", ""))
        return yaml.SafeLoader.yaml_constructors[node.tag](self, node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """YAML lets a repeated key replace the first, which would drop half a section."""
        keys = [str(key.value).removeprefix("+") for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"the key `{repeated[0]}` is given twice; merge the two")
        return super().construct_mapping(node, deep)


# YAML 1.1 would take 1e-3 for text.
_AsWritten.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]\d+$"), None)
_AsWritten.add_constructor("tag:yaml.org,2002:int", _AsWritten.construct_number)
_AsWritten.add_constructor("tag:yaml.org,2002:float", _AsWritten.construct_number)


def read_yaml(path: Path) -> Any:
    try:
        return yaml.load(path.read_bytes(), _AsWritten)
    except OSError as error:
        raise LockinError(f"Could not read the params file {path}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise LockinError(f"{path} is not valid UTF-8 YAML: {error}") from None
    except RecursionError:
        raise LockinError(f"{path} is nested too deeply to be a params file.") from None
