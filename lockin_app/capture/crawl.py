"""Visit each page, look for its best moves, and write their screenshots as a dataset."""

import asyncio
import contextlib
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from lockin_app.capture.browser import Tab, first_line, launched, opened
from lockin_app.capture.fence import Settings, Unusable
from lockin_app.capture.moves import Chooser, Control, Move, View, by_name, marks_in, windows
from lockin_app.capture.sources import Page
from lockin_app.capture.stills import Still, take_stills
from lockin_kit.errors import LockinError
from lockin_kit.files import digest, write_atomic
from lockin_kit.ownership import require_own, write_own
from lockin_measure.stimuli.annotations import CORNERS, EARLIER
from lockin_measure.stimuli.marks import MARKS
from lockin_measure.storage.tables import to_csv

ITEMS, PROGRESS = "items.csv", ".capture.json"  # the second is there until a capture has ended
# Each view costs a pause, so these bound the time for a page.
SCROLL_STEPS = 8  # of half a window
GROUPS = 6  # menus and lists that are reversed
SMALLER_VIEWPORT = 2 / 3  # of the first: enough to cross a usual breakpoint of the layout
SPARE_TRIES = 3  # a page may not look the same when a view is shown again


@dataclass(frozen=True)
class Photo:
    """A move, with a PNG and the controls of each of its two screens."""

    move: Move
    pngs: tuple[bytes, ...]
    controls: Sequence[Sequence[Control]]


class Visit:
    """One page, and its other version if it has one."""

    def __init__(self, tab: Tab, older: Tab | None, chooser: Chooser) -> None:
        self.tab, self.older, self.chooser = tab, older, chooser
        self.settings = tab.settings
        self.controls: dict[View, list[Control]] = {}

    def _tab_of(self, view: View) -> Tab:
        return self.older if view.older and self.older else self.tab

    async def _read(self, view: View) -> View:
        tab = self._tab_of(view)
        reached = await tab.show(view)
        if reached not in self.controls:
            self.controls[reached] = await tab.controls()
        return reached

    async def _pairs_of_views(self, kinds: Sequence[str]) -> list[tuple[str, View, View]]:
        start = View(self.settings.viewport)
        width, height = start.viewport
        step = min(self.settings.window or height, height) // 2
        scrolled = [await self._read(replace(start, scroll=count * step)) for count in range(SCROLL_STEPS)]
        scrolled = list(dict.fromkeys(scrolled))
        pairs = [("scroll", upper, lower) for upper, lower in pairwise(scrolled) if "scroll" in kinds]
        if "reorder" in kinds:
            for group, top in enumerate(await self.tab.group_tops(GROUPS)):
                for offset in sorted({0, max(top - step // 4, 0)}):
                    view = await self._read(replace(start, scroll=offset))
                    pairs.append(("reorder", view, await self._read(replace(view, reversed_group=group))))
        if "version" in kinds and self.older:
            pairs += [("version", view, await self._read(replace(view, older=True))) for view in scrolled]
        if "viewport" in kinds:
            smaller = (round(width * SMALLER_VIEWPORT), round(height * SMALLER_VIEWPORT))
            pairs += [("viewport", view, await self._read(replace(view, viewport=smaller))) for view in scrolled]
        return pairs

    def _move(self, kind: str, views: Any, kept: Any, controls: Sequence[Sequence[Control]]) -> Move:
        controls = [by_name(each) for each in controls] if kind == "version" else controls
        return self.chooser.move(kind, views, kept, controls)

    async def _photograph(self, move: Move) -> Photo:
        """The move as it is when its screens are taken."""
        pngs, controls = [], []
        for view, window in zip(move.views, move.windows, strict=True):
            tab = self._tab_of(view)
            await tab.show(view)
            png, standing = await tab.photograph(window)
            pngs.append(png)
            controls.append(standing)
        return Photo(self._move(move.kind, move.views, move.windows, controls), tuple(pngs), controls)

    async def photos(self, kinds: Sequence[str], count: int, known: set[str]) -> list[Photo]:
        """Up to `count` moves. `known` has the digests of the screenshots so far: pages of one site share many."""
        moves = [
            self._move(kind, (first, second), kept, [self.controls[first], self.controls[second]])
            for kind, first, second in await self._pairs_of_views(kinds)
            for kept in windows(first.viewport, second.viewport, self.settings.window)
        ]
        photos: list[Photo] = []
        for _ in range(count + SPARE_TRIES):
            moves = self.chooser.ranked(moves)
            if not moves or len(photos) == count:
                break
            photo = await self._photograph(moves[0])
            moves = [move for move in moves if move.views != photo.move.views]
            is_known = any(digest(png) in known for png in photo.pngs)
            if photo.move.targets and not is_known:
                self.chooser.take(photo.move)
                known.update(map(digest, photo.pngs))
                photos.append(photo)
        if not photos:
            raise Unusable("no uniquely named control changes its place on a screen that no other page has")
        return photos


def _write(page: Page, photo: Photo, out: Path, scale: float) -> list[dict[str, Any]]:
    """Save both screenshots. Each is the other's earlier screen, so every label is asked about in both places."""
    images = [f"images/{digest(png)}.png" for png in photo.pngs]
    for image, png in zip(images, photo.pngs, strict=True):
        write_atomic(out / image, png)
    rows = []
    for now, then in ((0, 1), (1, 0)):
        marks = [mark.model_dump() for mark in marks_in(photo.controls[now], photo.move.windows[now], scale)]
        for target in photo.move.targets:
            box = [round(value * scale) for value in target[now].box]
            earlier_box = [round(value * scale) for value in target[then].box]
            row = {"image": images[now], "target": target[now].name, **dict(zip(CORNERS, box, strict=True))}
            row |= {"earlier": images[then], **dict(zip(EARLIER, earlier_box, strict=True))}
            row |= {"scene": page.name, "move": photo.move.kind, "kind": target[now].kind, "unit": "pixels"}
            rows.append(row | {"marks": marks})
    return rows


def _write_still(page: Page, still: Still, out: Path, scale: float) -> list[dict[str, Any]]:
    image = f"images/{digest(still.png)}.png"
    write_atomic(out / image, still.png)
    rows = []
    for target in still.targets:
        box = dict(zip(CORNERS, (round(value * scale) for value in target.box), strict=True))
        rows.append({"image": image, "target": target.name, **box})
        rows[-1] |= {"scene": page.name, "move": "none", "kind": target.kind, "unit": "pixels"}
    return rows


@dataclass(frozen=True)
class Crawl:
    """One capture, into the folder `out`."""

    out: Path
    settings: Settings
    chooser: Chooser
    kinds: Sequence[str]
    moves_per_page: int
    stills: int = 0  # per page, in place of moves
    labels: Sequence[str] = ()

    async def _rows(self, page: Page, tab: Tab, older: Tab | None, known: set[str]) -> list[dict[str, Any]]:
        scale = self.settings.scale
        if self.stills:
            stills = await take_stills(tab, self.chooser, self.stills, self.labels, seed=page.name)
            return [row for still in stills for row in _write_still(page, still, self.out, scale)]
        photos = await Visit(tab, older, self.chooser).photos(self.kinds, self.moves_per_page, known)
        return [row for photo in photos for row in _write(page, photo, self.out, scale)]

    async def _visit(self, browser: Any, page: Page, known: set[str]) -> list[dict[str, Any]]:
        from playwright.async_api import Error

        async with contextlib.AsyncExitStack() as stack:
            subject = "it"
            try:
                async with asyncio.timeout(self.settings.timeout):
                    older = None
                    if page.older:
                        subject = "its other version"
                        older = await stack.enter_async_context(opened(browser, page.older, self.settings))
                    subject = "it"
                    tab = await stack.enter_async_context(opened(browser, page.address, self.settings))
                    return await self._rows(page, tab, older, known)
            except TimeoutError:
                raise Unusable(f"{subject} hangs, or needs a --timeout above {self.settings.timeout:g} s") from None
            except Error as error:
                raise Unusable(f"{subject} failed: {first_line(error).partition(' at ')[0]}") from None
            except Unusable as reason:
                raise Unusable(str(reason).replace("it", subject, 1)) from None

    def _fingerprint(self, pages: Sequence[Page]) -> str:
        """A digest of what was asked for. The login may be renewed, and the browser given more time."""
        settings = asdict(replace(self.settings, storage_state=None, timeout=0, chromium=None))
        choice = [
            self.chooser.task.places,
            self.chooser.most_targets,
            self.chooser.written_only,
            self.chooser.most_marks,
        ]
        amounts = [self.kinds, self.moves_per_page, self.stills, self.labels]
        return digest([settings, choice, amounts, [(page.address, page.older) for page in pages]])

    def _resumed(self, request: str) -> dict[str, list[dict[str, Any]]]:
        """The rows of each page that an interrupted capture had finished."""
        progress = json.loads((self.out / PROGRESS).read_bytes()) if (self.out / PROGRESS).exists() else {}
        if progress.get("request") == request:
            require_own(self.out / ITEMS)
            self.chooser.taken.update({(topic, value): count for topic, value, count in progress["taken"]})
            return dict(progress["rows"])
        if (self.out / ITEMS).exists():
            raise LockinError(
                f"{self.out / ITEMS} exists, and a study may rest on it. Choose another --out, or delete it."
            )
        return {}

    def _save(self, request: str, by_page: dict[str, list[dict[str, Any]]]) -> None:
        taken = [[*key, count] for key, count in self.chooser.taken.items()]
        write_atomic(self.out / PROGRESS, json.dumps({"request": request, "taken": taken, "rows": by_page}))
        rows = [row for own in by_page.values() for row in own]
        screens = {row["image"]: json.dumps(row["marks"], ensure_ascii=False) for row in rows if "marks" in row}
        if screens:
            lines = ",\n".join(f'"{image}": {marks}' for image, marks in screens.items())
            write_own(self.out / MARKS, f"{{\n{lines}\n}}\n")
        write_own(self.out / ITEMS, to_csv(pd.DataFrame(rows).drop(columns="marks", errors="ignore")))

    async def _all(self, pages: Sequence[Page]) -> dict[str, str]:
        request = self._fingerprint(pages)
        by_page = self._resumed(request)
        known = {Path(row["image"]).stem for rows in by_page.values() for row in rows}
        skipped = {}
        async with launched(self.settings) as browser:
            for page in tqdm([page for page in pages if page.name not in by_page], desc="Capturing", unit="page"):
                try:
                    by_page[page.name] = await self._visit(browser, page, known)
                    self._save(request, by_page)
                except Unusable as reason:
                    skipped[page.name] = str(reason)
                    tqdm.write(f"Skipped {page.name}: {reason}.", file=sys.stderr)
        if not by_page:
            raise LockinError("No page gave an item, so nothing was written.")
        self._save(request, by_page)
        return skipped

    def run(self, pages: Sequence[Page]) -> dict[str, str]:
        """Write `items.csv` after every page. Returns the pages that were skipped, each with its reason."""
        return asyncio.run(self._all(pages))
