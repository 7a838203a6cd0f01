"""Figures of `10_agent`. Each docstring is the figure's caption."""

import textwrap
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from lockin_utils.plots.screens import marked, with_clicks
from lockin_utils.plots.style import BLUE, INK, RED, blank, dots, legend, panels
from lockin_utils.stimuli.annotations import CORNERS
from lockin_utils.stimuli.images import open_screenshot


def defences(defences: pd.DataFrame) -> Figure:
    """Each defence in the closed loop: clicks that hit when a control is asked for again, and tasks with no miss."""
    figure, (left, right) = panels(2, height=2.7, sharey=True, sharex=True)
    counts = defences.groupby("setting").scenes.max()
    table = defences.assign(setting=[f"{name} ({counts[name]} episodes)" for name in defences.setting])
    dots(left, table, "revisit", "defence", "setting")
    dots(right, table, "task", "defence", "setting")
    left.set(xlabel="second visits that hit", xlim=(-0.03, 1.03))
    right.set_xlabel("tasks with no miss")
    legend(figure, "outside upper center", ncols=2)
    return figure


def episode(episode_example: pd.DataFrame, folder: Path) -> Figure:
    """One episode, with no defence and with the recheck. The box is the target, and the dot the agent's click."""
    if not all((folder / image).exists() for image in episode_example.image):
        return blank("The episodes' screenshots were deleted. `lockin episodes` plays them anew.")
    figure, grid = panels(episode_example.step.nunique(), episode_example.defence.nunique(), height=2.25, width=10)
    for axes, (_, row) in zip(grid, episode_example.iterrows(), strict=True):
        screen = open_screenshot(folder, row.image)
        small = marked(screen, [] if pd.isna(row.x1) else [(tuple(row[list(CORNERS)]), BLUE, "")], 400)
        clicks = [((float("nan"),) * 2, INK), ((row.x, row.y), INK if row.hit else RED)]
        axes.imshow(with_clicks(small, clicks, small.width / screen.width), interpolation="lanczos")
        title = f"{row.step}. {textwrap.shorten(row.target, 20, placeholder='…')} {'✓' if row.hit else '✗'}"
        axes.set_title(title, color=INK if row.hit else RED)
        axes.set(xticks=[], yticks=[], ylabel=row.defence if row.step == 1 else "")
    return figure
