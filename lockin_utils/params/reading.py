"""From a YAML file to params, or to a message with the key and the remedy."""

import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from lockin_kit.errors import LockinError
from lockin_kit.sections import problems_of, read_yaml
from lockin_utils.params.schema import Params


def parse_params(content: object, source: object) -> Params:
    try:
        return Params.model_validate(content)
    except ValidationError as error:
        problems = "\n".join(f"  {problem}" for problem in problems_of(error, Params))
        raise LockinError(f"{source} is not a valid params file:\n{problems}") from None


def with_changes(params: Params, changes: Mapping[str, Any]) -> Params:
    """`changes` is laid out as a params file is. A section keeps the keys that it does not name."""
    content = params.model_dump(exclude_unset=True)
    for key, value in changes.items():
        is_section = isinstance(value, Mapping) and "base" not in value and isinstance(content.get(key), dict)
        content[key] = content[key] | dict(value) if is_section else value
    return parse_params(content, f"With the changes {reprlib.repr(changes)}, this")


def load_params(path: Path) -> Params:
    return parse_params(read_yaml(path), path)
