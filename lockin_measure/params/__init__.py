"""A study's params: what they may hold, and how a file of them is read. docs/params.md is their reference."""

from lockin_kit.agents import AGENTS, Agent, Resize, parse_agent
from lockin_measure.params.agents import HistoryParams, MarkParams
from lockin_measure.params.commands import COMMAND_SECTIONS, NEVER_STORED, EpisodeParams, OriginParams
from lockin_measure.params.reading import load_params, parse_params, require_one_language, with_changes
from lockin_measure.params.schema import (
    NOTE_FIELDS,
    STRONGEST,
    WORDINGS,
    BoxFormat,
    DatasetParams,
    ModelParams,
    Params,
    PromptParams,
    RouteParams,
    SlurmParams,
    check_unit,
)
from lockin_measure.tasks import check_template

__all__ = [
    "AGENTS",
    "COMMAND_SECTIONS",
    "NEVER_STORED",
    "NOTE_FIELDS",
    "STRONGEST",
    "WORDINGS",
    "Agent",
    "BoxFormat",
    "DatasetParams",
    "EpisodeParams",
    "HistoryParams",
    "MarkParams",
    "ModelParams",
    "OriginParams",
    "Params",
    "PromptParams",
    "Resize",
    "RouteParams",
    "SlurmParams",
    "check_template",
    "check_unit",
    "load_params",
    "parse_agent",
    "parse_params",
    "require_one_language",
    "with_changes",
]
