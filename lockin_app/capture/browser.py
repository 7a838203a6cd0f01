"""One page in Chromium: opened, put into views, read and photographed."""

import asyncio
import contextlib
import os
import shutil
import sys
from collections.abc import AsyncIterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lockin_app.capture.fence import NO_SIDE_DOORS, NOWHERE, SERVED, Fence, Settings, Unusable, redirect_to
from lockin_app.capture.moves import Control, View
from lockin_kit.boxes import Box, Point
from lockin_kit.errors import LockinError, tell
from lockin_measure.stimuli.images import open_image, with_palette

SCRIPT = Path(__file__).with_name("page.js")
STILL = "*, ::before, ::after { transition: none !important; scroll-behavior: auto !important }"
SETTING = "LOCKIN_CHROMIUM"
FLAGS = (
    "--disable-lcd-text",
    f"--host-resolver-rules=MAP {NOWHERE} ~NOTFOUND",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
)
LOADING_MS = 3000  # for fonts and late requests, once the document is there
PAUSE_SECONDS = 0.25  # for the page's own scripts, after each change
MOST_PAUSES = 12  # while it settles


def _executable(settings: Settings) -> str | None:
    """None stands for Playwright's own build."""
    if named := settings.chromium or os.environ.get(SETTING):
        return shutil.which(named) or named
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


async def _launch(driver: Any, settings: Settings) -> Any:
    """In Chromium's sandbox, which Playwright would leave off, wherever that can run."""
    from playwright.async_api import Error

    options = {"executable_path": _executable(settings), "args": FLAGS}
    try:
        return await driver.chromium.launch(**options, chromium_sandbox=True)
    except Error as error:
        if "sandbox" not in str(error).lower():
            raise
    browser = await driver.chromium.launch(**options, chromium_sandbox=False)
    tell("Chromium's sandbox cannot run here (as root, or with no user namespaces), so pages open without it.")
    return browser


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
            browser = await _launch(driver, settings)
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


def _control(fields: dict[str, Any]) -> Control:
    fields = fields | {name: tuple(fields[name]) for name in ("box", "text_box")}
    return Control(**fields)


class Tab:
    """A loaded page."""

    def __init__(self, page: Any, fence: Fence) -> None:
        self.page, self.settings = page, fence.settings
        self._fence = fence
        self._was_clicked = False  # from then on, the page may well change its address
        self._view = View(self.settings.viewport)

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
        left, top, right, bottom = window
        clip = {"x": left, "y": top, "width": right - left, "height": bottom - top}
        await asyncio.sleep(PAUSE_SECONDS)
        before = set(await self.controls())
        png = await self.page.screenshot(clip=clip, animations="disabled", timeout=0)
        after = await self.controls()
        await self.require_the_page_asked_for()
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
        self._was_clicked = True
        await self.page.mouse.click(*point)
        await self.page.mouse.move(-1, -1)
        return reached

    async def require_the_page_asked_for(self) -> None:
        if not self._was_clicked:
            asks_for_password = await self.page.locator("input[type=password]:visible").count() > 0
            self._fence.require_no_redirect(self.page.url, asks_for_password)

    async def settle(self) -> None:
        """Wait until a preloader has gone and the controls have come to rest, for a few seconds at most."""
        before = None
        for _ in range(MOST_PAUSES):
            now = await self.controls()
            if now == before and any(control.uncovered for control in now):
                return
            before = now
            await asyncio.sleep(PAUSE_SECONDS)
        await self.require_the_page_asked_for()
        if not before:
            raise Unusable("it has no controls")


async def _load(page: Any, fence: Fence) -> None:
    from playwright.async_api import TimeoutError as StillLoading

    response = await page.goto(fence.address, wait_until="commit", timeout=0)
    if response and response.status >= 400:
        raise Unusable(f"it answers with status {response.status}")
    while True:
        try:
            await page.wait_for_load_state("domcontentloaded", timeout=1000)
            break
        except StillLoading:
            if fence.destinations:  # a page that sets out while it is being read is never read to its end
                raise redirect_to(fence.destinations[0]) from None
    with contextlib.suppress(StillLoading):
        await page.wait_for_load_state("networkidle", timeout=LOADING_MS)


@contextlib.asynccontextmanager
async def opened(browser: Any, address: str, settings: Settings, root: Path | None = None) -> AsyncIterator[Tab]:
    """The page, in a browser context of its own that can go nowhere else.

    A file under the folder `root` is opened as if a server had that folder, so that modules and absolute paths work.
    """
    fence = Fence(SERVED + address.removeprefix(root.as_uri()) if root else address, settings, root)
    context = await browser.new_context(
        viewport={"width": settings.viewport[0], "height": settings.viewport[1]},
        device_scale_factor=settings.scale,
        storage_state=settings.storage_state,
        reduced_motion="reduce",
        service_workers="block",
        accept_downloads=False,
        bypass_csp=True,
        proxy=fence.proxy,
    )
    try:
        await context.add_init_script(path=SCRIPT)
        if not settings.may_post:
            await context.add_init_script(NO_SIDE_DOORS)
        await context.route("**/*", fence.route)
        page = await context.new_page()
        await _load(page, fence)
        await page.add_style_tag(content=STILL)
        tab = Tab(page, fence)
        await tab.settle()
        await tab.require_the_page_asked_for()
        yield tab
    finally:
        await context.close()
