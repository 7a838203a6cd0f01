"""The steps that the notebooks are written in. docs/toolkit.md describes each."""

from lockin_app.extras.episodes.plots import animate, episode_strip
from lockin_app.extras.guard import fitting as guard_fit
from lockin_measure.sources import study_folder
from lockin_measure.storage.display import Shown
from lockin_measure.storage.tables import Tables
from lockin_utils.analysis import geometry
from lockin_utils.analysis.claims import judge, judge_across_models
from lockin_utils.analysis.concentration import compactness, concentration_terms, recurrence_terms
from lockin_utils.analysis.gate import grounding
from lockin_utils.analysis.scoring import against, answer_offsets, by_rule, pooled_too, runner_up, score
from lockin_utils.analysis.stats import (
    auroc,
    auroc_interval,
    held_out_chance,
    partial_rank_correlation,
    rank_correlation,
)
from lockin_utils.plots import draw, style
from lockin_utils.study import comparing, route
from lockin_utils.study.arms import Recipe
from lockin_utils.study.attention import by_span
from lockin_utils.study.cases import case_table, with_geometry
from lockin_utils.study.interventions import Experiment, intervene
from lockin_utils.study.plan import Family
from lockin_utils.study.replies import click_shifts
from lockin_utils.study.subspaces import Fit
from lockin_utils.toolkit import plan

__all__ = [
    "Experiment",
    "Family",
    "Fit",
    "Recipe",
    "Shown",
    "Tables",
    "against",
    "animate",
    "answer_offsets",
    "auroc",
    "auroc_interval",
    "by_rule",
    "by_span",
    "case_table",
    "click_shifts",
    "compactness",
    "comparing",
    "concentration_terms",
    "draw",
    "episode_strip",
    "geometry",
    "grounding",
    "guard_fit",
    "held_out_chance",
    "intervene",
    "judge",
    "judge_across_models",
    "partial_rank_correlation",
    "plan",
    "pooled_too",
    "rank_correlation",
    "recurrence_terms",
    "route",
    "runner_up",
    "score",
    "study_folder",
    "style",
    "with_geometry",
]
