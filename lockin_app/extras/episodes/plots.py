"""One episode as a strip of screenshots, and as a GIF."""

import io
import textwrap
from functools import partial
from pathlib import Path

import pandas as pd
from IPython.display import Image
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lockin_kit.ownership import write_results
from lockin_measure.stimuli.annotations import CORNERS
from lockin_measure.stimuli.images import open_image, open_screenshot
from lockin_measure.storage.publishing import is_finished
from lockin_measure.storage.tables import Tables
from lockin_utils.plots.screens import marked, tinted, with_clicks
from lockin_utils.plots.style import BLUE, INK, RED, Animated, blank, panels, themed, to_png

FIXES = {"nothing": "without the fix", "recheck": "with the recheck"}
MOVES = {"none": "with no move", "menu": "after a menu opened", "scroll": "after a scroll", "layout": "in a new layout"}
FRAME_MS = 2500


def _show(axes: Axes, step: pd.Series, is_first: bool, folder: Path, side: int) -> None:
    """The box is the target. A dot is where the agent clicked; with marks it would hide a number."""
    screen = open_screenshot(folder, step.image)
    box = None if pd.isna(step.x1) else tuple(step[list(CORNERS)])
    if "answer" in step:
        small = tinted(screen, box, BLUE, "", side)
    else:
        small = marked(screen, [(box, BLUE, "")] if box else [], side)
    clicks = [] if "answer" in step else [((float("nan"),) * 2, INK), ((step.x, step.y), INK if step.hit else RED)]
    axes.imshow(with_clicks(small, clicks, small.width / screen.width), interpolation="lanczos")
    answer = f" → {step.answer}" if "answer" in step else ""
    outcome = "✓" if step.hit else "✗"
    if is_first and step.hit and step.runs > 1:
        outcome = f"(try {step.runs:.0f})"
    title = f"{textwrap.shorten(step.target, 20, placeholder='…')}{answer} {outcome}"
    axes.set_title(title, color=INK if step.hit else RED, size=side / 42)
    axes.set(xticks=[], yticks=[])


def _has_screens(steps: pd.DataFrame, folder: Path) -> bool:
    return all((folder / image).exists() for image in steps.image)


def episode_strip(episode_example: pd.DataFrame, folder: Path) -> Figure:
    """A row of steps for each defence."""
    if not _has_screens(episode_example, folder):
        return blank("The episodes' screenshots were deleted. `lockin episodes` plays them anew.")
    rows, columns = episode_example.defence.nunique(), episode_example.step.nunique()
    figure = Animated((10, 2.4 * rows))
    figure.to_gif = partial(_as_gif, episode_example, folder)
    grid = figure.subplots(rows, columns, squeeze=False).ravel()
    for axes, (_, step) in zip(grid, episode_example.iterrows(), strict=True):
        _show(axes, step, _is_first(episode_example, step), folder, 400)
        axes.set(xlabel=_stage(episode_example, step), ylabel=FIXES[step.defence] if step.step == 1 else "")
    return figure


def _is_first(steps: pd.DataFrame, step: pd.Series) -> bool:
    return bool(step.step == steps.step[steps.target == step.target].min())


def _stage(steps: pd.DataFrame, step: pd.Series) -> str:
    return "first visit" if _is_first(steps, step) else f"again, {MOVES[step.move]}"


def _as_gif(episode_example: pd.DataFrame, folder: Path) -> bytes:
    """A step to a frame."""
    frames = []
    for number, (_, steps) in enumerate(episode_example.groupby("step"), 1):
        figure, pair = panels(len(steps), height=3.9, width=6.6)
        for axes, (_, step) in zip(pair, steps.iterrows(), strict=True):
            _show(axes, step, _is_first(episode_example, step), folder, 512)
            axes.set_xlabel(FIXES[step.defence], size=12)
        figure.suptitle(f"Step {number}: {_stage(episode_example, steps.iloc[0])}", weight="bold", size=12)
        frames.append(open_image(to_png(figure)))
    gif = io.BytesIO()
    frames[0].save(gif, "GIF", save_all=True, append_images=frames[1:], duration=FRAME_MS, loop=0)
    return gif.getvalue()


def animate(folder: Path, replace: bool = False) -> Image | None:
    """The example episode as a GIF, which is saved as `draw` saves a figure. None if its screenshots are gone."""
    example = Tables(folder / "tables")["episode_example"]
    if not _has_screens(example, folder):
        return None
    with themed():
        gif = _as_gif(example, folder)
    if replace or not is_finished(folder):
        write_results(folder, {"figures/episode.gif": gif})
    return Image(gif, format="gif", width=640, alt="The same episode, a step at a time.")
