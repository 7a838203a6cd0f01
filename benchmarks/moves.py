"""Pairs of screens of real pages, with the truth about each control from the DOM."""

import asyncio
import random
from dataclasses import replace
from itertools import cycle

import pandas as pd
from tqdm.auto import tqdm

from lockin_utils.capture.browser import Settings, Unusable, launched, opened
from lockin_utils.capture.moves import View
from lockin_utils.capture.sources import find_pages
from lockin_utils.tasks import centre

SETTINGS = Settings(viewport=(1280, 800), window=None, offline=True)
MOVES = ("none", "scroll", "viewport", "reorder")
STYLES = ("hover then", "hover now", "focus then", "focus now", "plain")
TARGETS = 4  # on a pair of screens; the first bears the style
JITTER = 0.25  # of a control's size: an agent does not click its very centre


def _is_whole(control, size):
    x1, y1, x2, y2 = control.box
    return control.uncovered and x1 >= 0 and y1 >= 0 and x2 <= size[0] and y2 <= size[1]


def _is_out_of_sight(control, size):
    x1, y1, x2, y2 = control.box
    return x2 <= 0 or y2 <= 0 or x1 >= size[0] or y1 >= size[1]


async def _screenshot(tab, view, style, element, path):
    await tab.show(view)
    styled = next((each for each in await tab.controls() if each.element == element), None)
    if styled and _is_whole(styled, view.viewport):
        if style == "hover":
            await tab.page.mouse.move(*centre(styled.box))
        elif style == "focus":
            await tab.focus(styled)
    png, controls = await tab.photograph((0, 0, *view.viewport))
    path.write_bytes(png)
    await tab.page.mouse.move(-1, -1)
    await tab.page.evaluate("document.activeElement?.blur()")
    return {control.element: control for control in controls if "/" not in control.element}


async def _pair(tab, move, style, rng, stem):
    """A control that is half hidden on the second screen has no one truth, and is left out."""
    groups = await tab.group_tops(3)
    first = View(SETTINGS.viewport)
    second = {
        "none": first,
        "scroll": replace(first, scroll=rng.randint(40, 500)),
        "viewport": replace(first, viewport=(rng.randint(700, 1600), rng.randint(600, 900))),
        "reorder": replace(first, reversed_group=rng.randrange(len(groups)) if groups else None),
    }[move]
    shown = [each for each in await tab.controls() if _is_whole(each, first.viewport) and "/" not in each.element]
    targets = [control.element for control in rng.sample(shown, min(TARGETS, len(shown)))]
    screens = {}
    for side, view in (("then", first), ("now", second)):
        own_style = style.removesuffix(f" {side}")
        screens[side] = await _screenshot(tab, view, own_style, targets[0], stem.with_suffix(f".{side}.png"))
    rows = []
    for element in targets:
        then, now = screens["then"].get(element), screens["now"].get(element)
        is_gone = now is None or _is_out_of_sight(now, second.viewport)
        if then is None or not _is_whole(then, first.viewport) or not (is_gone or _is_whole(now, second.viewport)):
            continue
        x, y = (
            middle + rng.uniform(-JITTER, JITTER) * (then.box[axis + 2] - then.box[axis])
            for axis, middle in enumerate(centre(then.box))
        )
        row = {"pair": stem.name, "move": move, "style": style.split()[0] if element == targets[0] else "plain"}
        row |= {"name": then.name, "kind": then.kind, "x": x, "y": y, "gone": is_gone}
        rows.append(row | ({} if is_gone else dict(zip(("x1", "y1", "x2", "y2"), now.box, strict=True))))
    return rows


async def _capture(sources, folder, most_pages):
    rng, styles, rows = random.Random(0), cycle(STYLES), []
    pages = find_pages(sources)
    async with launched(SETTINGS) as browser:
        for number, page in enumerate(tqdm(rng.sample(pages, min(most_pages, len(pages))), "Capturing")):
            try:
                async with opened(browser, page.address, SETTINGS, page.root) as tab:
                    for move in MOVES:
                        pair = await _pair(tab, move, next(styles), rng, folder / f"{number}-{move}")
                        rows += [row | {"scene": page.name} for row in pair]
            except (Unusable, IndexError):  # it shows no control
                continue
    return pd.DataFrame(rows)


def captured(sources, folder, most_pages):
    """One row per control and pair of screens. They are captured once."""
    table = folder / "truth.csv"
    if not table.exists():
        folder.mkdir(parents=True, exist_ok=True)
        asyncio.run(_capture(sources, folder, most_pages)).to_csv(table, index=False)
    return pd.read_csv(table)
