"""One page in Chromium: opened, put into views, read and photographed. Playwright is imported only here."""

import asyncio
import contextlib
import os
import shutil
import sys
from collections.abc import AsyncIterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from lockin_kit.errors import LockinError
from lockin_utils.capture.moves import Control, View
from lockin_utils.stimuli.images import open_image, with_palette
from lockin_utils.tasks import Box, Point, Size

SCRIPT = Path(__file__).with_name("page.js")
STILL = "*, ::before, ::after { transition: none !important; scroll-behavior: auto !important }"
SETTING = "LOCKIN_CHROMIUM"
SERVED = "http://folder.localhost"  # no request to it leaves the browser
LOADING_MS = 3000  # for fonts and late requests, once the document is there
PAUSE_SECONDS = 0.25


class Unusable(Exception):
    """Why a page is skipped."""


@dataclass(frozen=True)
class Settings:
    viewport: Size = (1100, 900)
    window: int | None = 512
    scale: float = 1
    storage_state: Path | None = None
    offline: bool = False
    hide_pictures: bool = False
    colours: int | None = None
    timeout: float = 60
    chromium: str | None = None


def _executable(settings: Settings) -> str | None:
    """None stands for Playwright's own build."""
    if named := settings.chromium or os.environ.get(SETTING):
        return shutil.which(named) or named
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextlib.asynccontextmanager
async def launched(settings: Settings) -> AsyncIterator[Any]:
    install = f"{sys.executable} -m playwright install chromium"
    try:
        from playwright.async_api import Error, async_playwright
    except ImportError:
        raise LockinError(
            f"Capturing needs Playwright, the `capture` extra. Run `pip install playwright`, then `{install}`."
        ) from None
    async with async_playwright() as driver:
        try:
            browser = await driver.chromium.launch(executable_path=_executable(settings), args=["--disable-lcd-text"])
        except Error as error:
            raise LockinError(
                f"Chromium did not start ({first_line(error)}). Install it with `{install}`, "
                f"or name your own with --chromium or {SETTING}."
            ) from None
        try:
            yield browser
        finally:
            await browser.close()


def first_line(error: Exception) -> str:
    """Playwright's message, without the name of the call and without its log."""
    return str(error).splitlines()[0].split(": ", 1)[-1]


def _document(address: str) -> tuple[str, str]:
    """What two addresses share if they name one page."""
    parts = urlsplit(address)
    return (parts.hostname or "").removeprefix("www."), unquote(parts.path).rstrip("/")


def _control(fields: dict[str, Any]) -> Control:
    fields = fields | {"box": tuple(fields["box"])}
    return Control(**fields)


class Tab:
    """A loaded page."""

    def __init__(self, page: Any, settings: Settings) -> None:
        self.page, self.settings = page, settings
        self._view = View(settings.viewport)

    async def _ask(self, call: str, argument: object = None) -> Any:
        return await self.page.evaluate(f"argument => window.__lockin.{call}(argument)", argument)

    async def group_tops(self, count: int) -> list[int]:
        """Find the groups that a view may reverse."""
        await self.show(View(self.settings.viewport))
        return list(await self._ask("findGroups", count))

    async def relabel(self, labels: list[str]) -> None:
        await self._ask("relabel", labels)

    async def show(self, view: View) -> View:
        """Put the page into `view`. Returns it with the offset that could be scrolled to."""
        if view.reversed_group != self._view.reversed_group:
            for group in (self._view.reversed_group, view.reversed_group):
                if group is not None:
                    await self._ask("reverse", group)
        if view.viewport != self._view.viewport:
            await self.page.set_viewport_size({"width": view.viewport[0], "height": view.viewport[1]})
            await asyncio.sleep(PAUSE_SECONDS)  # for the page's own handlers
        self._view = replace(view, scroll=await self._ask("scrollTo", view.scroll))
        return self._view

    async def controls(self, frame: Any = None) -> list[Control]:
        """Every drawn control of the page and its frames, in view or not."""
        frame = frame or self.page.main_frame
        found = await frame.evaluate("() => window.__lockin?.controls() ?? []")
        for number, child in enumerate(frame.child_frames):
            if child.url and not child.is_detached():  # a frame without an address has not loaded, and would hang
                inner = [asdict(each) | {"element": f"{number}/{each.element}"} for each in await self.controls(child)]
                holder = await child.frame_element()
                found += await holder.evaluate("(frame, inner) => window.__lockin.throughFrame(frame, inner)", inner)
        return list(map(_control, found))

    async def photograph(self, window: Box) -> tuple[bytes, list[Control]]:
        """A PNG of the window, and the controls that stood still while it was taken."""
        if self.settings.hide_pictures:
            for frame in self.page.frames:
                if frame.url:
                    await frame.evaluate("() => window.__lockin?.hidePictures()")
        clip = {"x": window[0], "y": window[1], "width": window[2] - window[0], "height": window[3] - window[1]}
        await asyncio.sleep(PAUSE_SECONDS)
        before = set(await self.controls())
        png = await self.page.screenshot(clip=clip, animations="disabled", timeout=0)
        after = await self.controls()
        if self.settings.colours:
            png = with_palette(open_image(png), self.settings.colours)
        return png, [control if control in before else replace(control, uncovered=False) for control in after]

    async def openers(self) -> set[str]:
        return set(await self._ask("openers"))

    async def focus(self, control: Control) -> None:
        await self._ask("focus", int(control.element))

    async def control_at(self, point: Point) -> Control | None:
        fields = await self._ask("controlAt", list(point))
        return _control(fields) if fields else None

    async def click(self, point: Point) -> Control | None:
        """Really click, which no capture does. Returns the control that was reached. The pointer then leaves."""
        reached = await self.control_at(point)
        await self.page.mouse.click(*point)
        await self.page.mouse.move(-1, -1)
        return reached

    async def settle(self) -> None:
        """Wait until a preloader has gone and the controls have come to rest, for a few seconds at most."""
        before = None
        for _ in range(12):
            now = await self.controls()
            if now == before and any(control.uncovered for control in now):
                return
            before = now
            await asyncio.sleep(PAUSE_SECONDS)
        if not before:
            raise Unusable("it has no controls")


@contextlib.asynccontextmanager
async def opened(browser: Any, address: str, settings: Settings, root: Path | None = None) -> AsyncIterator[Tab]:
    """The page, in a browser context of its own that can go nowhere else.

    A file under the folder `root` is opened as if a server had that folder, so that modules and absolute paths work.
    """
    from playwright.async_api import TimeoutError as StillLoading

    if root:
        address = SERVED + address.removeprefix(root.as_uri())

    context = await browser.new_context(
        viewport={"width": settings.viewport[0], "height": settings.viewport[1]},
        device_scale_factor=settings.scale,
        storage_state=settings.storage_state,
        reduced_motion="reduce",
        service_workers="block",
        accept_downloads=False,
        bypass_csp=True,
    )
    has_navigated = False

    async def confine(route: Any, request: Any) -> None:
        nonlocal has_navigated
        if request.is_navigation_request() and (request.method != "GET" or not _in_a_frame(request)):
            if has_navigated:  # a form, a pop-up, or a script that leaves the page
                return await route.fulfill(status=204)
            has_navigated = True
        elif settings.offline and urlsplit(request.url).hostname != urlsplit(address).hostname:
            return await route.abort()
        if root and request.url.startswith(f"{SERVED}/"):
            file = (root / unquote(urlsplit(request.url).path).lstrip("/")).resolve()
            is_there = file.is_relative_to(root) and file.is_file()
            return await (route.fulfill(path=file) if is_there else route.fulfill(status=404))
        await route.continue_()

    try:
        await context.add_init_script(path=SCRIPT)
        await context.route("**/*", confine)
        page = await context.new_page()
        response = await page.goto(address, wait_until="domcontentloaded", timeout=0)
        if response and response.status >= 400:
            raise Unusable(f"it answers with status {response.status}")
        if response and _document(response.url) != _document(address):
            raise Unusable(
                f"it redirects to {response.url.partition('?')[0]}. Give that address, or a fresh --storage-state"
            )
        with contextlib.suppress(StillLoading):
            await page.wait_for_load_state("networkidle", timeout=LOADING_MS)
        await page.add_style_tag(content=STILL)
        tab = Tab(page, settings)
        await tab.settle()
        yield tab
    finally:
        await context.close()


def _in_a_frame(request: Any) -> bool:
    from playwright.async_api import Error

    try:
        return request.frame.parent_frame is not None
    except Error:  # a pop-up's first request has no frame yet
        return False
