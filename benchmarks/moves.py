"""Pairs of screens of real pages, with the truth about each control from the DOM."""

import asyncio
import json
import random
from dataclasses import replace
from itertools import cycle

import pandas as pd
from tqdm.auto import tqdm

from lockin_app.capture.browser import Settings, Unusable, launched, opened
from lockin_app.capture.moves import View, marks_in
from lockin_app.capture.sources import find_pages
from lockin_kit.boxes import centre

SETTINGS = Settings(viewport=(1280, 800), window=None, offline=True)
MOVES = ("none", "scroll", "viewport", "reorder")
STYLES = ("hover then", "hover now", "focus then", "focus now", "plain")
TARGETS = 4  # on a pair of screens; the first bears the style
JITTER = 0.25  # of a control's size: an agent does not click its very centre
SCALING = 1.25  # a display's most common one
# The viewport under that scaling. Either the screenshot keeps its size and shows less, or it grows.
SCALED_VIEWPORTS = {"same size": (1024, 640), "larger": SETTINGS.viewport}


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
    marks = marks_in(controls, (0, 0, *view.viewport))
    path.with_suffix(".json").write_text(json.dumps([mark.model_dump() for mark in marks]))
    await tab.page.mouse.move(-1, -1)
    await tab.page.evaluate("document.activeElement?.blur()")
    return {control.element: control for control in controls if "/" not in control.element}


async def _targets(tab, rng):
    shown = [each for each in await tab.controls() if _is_whole(each, SETTINGS.viewport) and "/" not in each.element]
    return [control.element for control in rng.sample(shown, min(TARGETS, len(shown)))]


def _truth(then, now, viewport, rng, scale=1):
    """A click on a control, and its later box. None if it is half hidden on either screen, and so has no one truth."""
    is_gone = now is None or _is_out_of_sight(now, viewport)
    if then is None or not _is_whole(then, SETTINGS.viewport) or not (is_gone or _is_whole(now, viewport)):
        return None
    x, y = (
        middle + rng.uniform(-JITTER, JITTER) * (then.box[axis + 2] - then.box[axis])
        for axis, middle in enumerate(centre(then.box))
    )
    row = {"name": then.name, "kind": then.kind, "x": x, "y": y, "gone": is_gone}
    if not is_gone:
        row |= {name: scale * side for name, side in zip(("x1", "y1", "x2", "y2"), now.box, strict=True)}
    return row


async def _pair(tab, move, style, rng, stem):
    groups = await tab.group_tops(3)
    first = View(SETTINGS.viewport)
    second = {
        "none": first,
        "scroll": replace(first, scroll=rng.randint(40, 500)),
        "viewport": replace(first, viewport=(rng.randint(700, 1600), rng.randint(600, 900))),
        "reorder": replace(first, reversed_group=rng.randrange(len(groups)) if groups else None),
    }[move]
    targets = await _targets(tab, rng)
    screens = {}
    for side, view in (("then", first), ("now", second)):
        own_style = style.removesuffix(f" {side}")
        screens[side] = await _screenshot(tab, view, own_style, targets[0], stem.with_suffix(f".{side}.png"))
    rows = []
    for element in targets:
        if row := _truth(screens["then"].get(element), screens["now"].get(element), second.viewport, rng):
            own_style = style.split()[0] if element == targets[0] else "plain"
            rows.append({"pair": stem.name, "move": move, "style": own_style} | row)
    return rows


async def _scaled_pair(tab, scaled_tab, move, rng, stem):
    """The two tabs have the same page. A control counts only if they agree on its name."""
    viewport = SCALED_VIEWPORTS[move]
    then = await _screenshot(tab, View(SETTINGS.viewport), "plain", None, stem.with_suffix(".then.png"))
    now = await _screenshot(scaled_tab, View(viewport), "plain", None, stem.with_suffix(".now.png"))
    rows = []
    for element in await _targets(tab, rng):
        is_known = element in then and element in now and then[element].name == now[element].name
        if is_known and (row := _truth(then[element], now[element], viewport, rng, SCALING)):
            rows.append({"pair": stem.name, "move": move, "style": "plain"} | row)
    return rows


async def _capture(sources, folder, most_pages):
    rng, scaled_rng, styles = random.Random(0), random.Random(1), cycle(STYLES)
    pages = find_pages(sources)
    rows = []
    async with launched(SETTINGS) as browser:
        for number, page in enumerate(tqdm(rng.sample(pages, min(most_pages, len(pages))), "Capturing")):
            try:
                async with opened(browser, page.address, SETTINGS, page.root) as tab:
                    for move in MOVES:
                        pair = await _pair(tab, move, next(styles), rng, folder / f"{number}-{move}")
                        rows += [row | {"scene": page.name} for row in pair]
                    async with opened(browser, page.address, replace(SETTINGS, scale=SCALING), page.root) as scaled:
                        for move in SCALED_VIEWPORTS:
                            pair = await _scaled_pair(tab, scaled, move, scaled_rng, folder / f"{number}-{move}")
                            rows += [row | {"scene": page.name} for row in pair]
            except (Unusable, IndexError):  # it shows no control
                continue
    return pd.DataFrame(rows)


def captured(sources, folder, most_pages):
    """One row per control and pair of screens. They are captured once, and each screen's marks lie beside it."""
    table = folder / "controls.csv"
    if not table.exists():
        folder.mkdir(parents=True, exist_ok=True)
        asyncio.run(_capture(sources, folder, most_pages)).to_csv(table, index=False)
    return pd.read_csv(table)
