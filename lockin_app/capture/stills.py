"""Screenshots on which nothing has moved, with every control as a target: examples to train an agent on."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from lockin_app.capture.browser import Tab
from lockin_app.capture.fence import Unusable
from lockin_app.capture.moves import Chooser, Control, View
from lockin_kit.boxes import Box

CANDIDATES = 4  # windows that are looked at for one still
LABELS_PER_PAGE = 400
FURTHEST = 100_000  # a scroll offset beyond any page's end


@dataclass(frozen=True)
class Still:
    png: bytes
    targets: list[Control]


def _random_window(tab: Tab, rng: random.Random) -> Box:
    width, height = tab.settings.viewport
    if tab.settings.window is None:
        return 0, 0, width, height
    side = min(tab.settings.window, width, height)
    # Edges are as likely as in a grid of windows, since menus and toolbars lie there.
    left, top = (min(max(round(rng.uniform(-0.3, 1.3) * room), 0), room) for room in (width - side, height - side))
    return left, top, left + side, top + side


async def take_stills(tab: Tab, chooser: Chooser, count: int, labels: Sequence[str], seed: str) -> list[Still]:
    """Each is the fullest of a few windows at a random scroll. With `labels`, the controls are renamed for each."""
    rng = random.Random(seed)
    end = await tab.show(View(tab.settings.viewport, FURTHEST))
    stills = []
    for _ in range(count):
        if labels:
            await tab.relabel(rng.sample(labels, min(len(labels), LABELS_PER_PAGE)))
        await tab.show(View(tab.settings.viewport, rng.randint(0, end.scroll)))
        controls = await tab.controls()
        counts = {}
        for window in (_random_window(tab, rng) for _ in range(CANDIDATES)):
            counts[window] = len(chooser.standing(controls, window))
        window = max(counts, key=counts.__getitem__)
        png, standing = await tab.photograph(window)
        if targets := chooser.standing(standing, window):
            stills.append(Still(png, targets))
    if not stills:
        raise Unusable("it shows no uniquely named control")
    return list({still.png: still for still in stills}.values())
