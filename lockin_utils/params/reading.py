"""From a YAML file to params, or to a message with the key and the remedy."""

import difflib
import re
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import ValidationError

from lockin_kit.errors import LockinError
from lockin_utils.params.agents import Agent
from lockin_utils.params.schema import Params


def _unknown_key(location: list[str]) -> str:
    section: Any = Params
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
    if re.fullmatch(r"[-+]?[\d.]+[eE][-+]?\d+", value):
        return " (in YAML, write 1e-3 as 0.001)"
    if re.fullmatch(r"[-+]?\d+,\d+", value):
        return " (write a decimal point, and no thousands separator)"
    if re.fullmatch(r"[-+]?[\d.]+|true|false", value.strip(), re.IGNORECASE):
        return " (remove the quotes)"
    return ""


def _explain(problem: Any) -> str:
    location = [str(part) for part in problem["loc"]]
    message = problem["msg"].removeprefix("Value error, ")
    given = reprlib.repr(problem["input"])
    if problem["type"] == "extra_forbidden":
        message = _unknown_key(location)
    elif problem["type"] == "missing":
        message = "this key is required; add it"
    elif problem["type"] == "model_type":
        message = f"expected indented `key: value` lines, not {given}"
    elif problem["type"] == "recursion_loop":
        location, message = location[:3], "it is nested too deeply"
    elif problem["type"] != "value_error":
        message += f", not {given}{_hint(problem['type'], problem['input'])}"
    return f"{'.'.join(location)}: {message}" if location else message


def parse_params(content: object, source: object) -> Params:
    try:
        return Params.model_validate(content)
    except ValidationError as error:
        problems = "\n".join(f"  {_explain(problem)}" for problem in error.errors())
        raise LockinError(f"{source} is not a valid params file:\n{problems}") from None


def parse_agent(agent: object) -> Agent:
    """From a built-in name, or a mapping as in a params file."""
    try:
        return agent if isinstance(agent, Agent) else Agent.model_validate(agent)
    except ValidationError as error:
        problems = [_explain(problem | {"loc": ("agent", *problem["loc"])}) for problem in error.errors()]
        raise LockinError("; ".join(problems)) from None


def with_changes(params: Params, changes: Mapping[str, Any]) -> Params:
    """`changes` is laid out as a params file is. A section keeps the keys that it does not name."""
    content = params.model_dump(exclude_unset=True)
    for key, value in changes.items():
        is_section = isinstance(value, Mapping) and "base" not in value and isinstance(content.get(key), dict)
        content[key] = content[key] | dict(value) if is_section else value
    return parse_params(content, f"With the changes {reprlib.repr(changes)}, this")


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
    except (yaml.YAMLError, ValueError) as error:
        raise LockinError(f"{path} is not valid UTF-8 YAML: {error}") from None
    except RecursionError:
        raise LockinError(f"{path} is nested too deeply to be a params file.") from None
