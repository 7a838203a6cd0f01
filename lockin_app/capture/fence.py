"""What an opened page may do: which of its requests leave the browser, and whether it is still the page asked for."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from lockin_kit.boxes import Size
from lockin_kit.errors import LockinError

SERVED = "http://folder.localhost"  # no request to it leaves the browser
NOWHERE = "nowhere.invalid"  # a proxy that no request reaches
READING = ("GET", "HEAD", "OPTIONS")
# What a page sends through these, or as it closes, passes `route` unseen.
NO_SIDE_DOORS = """
delete window.SharedWorker;
delete window.fetchLater;
navigator.sendBeacon = () => false;
for (const name of ["beforeunload", "visibilitychange", "pagehide", "unload"])
  addEventListener(name, (event) => event.stopImmediatePropagation(), true);
"""
LOGIN = re.compile(r"log[-_]?[io]n|sign[-_]?in|auth(?!or\b|ors)|\bsso\b|\bsessions?\b", re.IGNORECASE)


class Unusable(Exception):
    """Why a page is skipped."""


@dataclass(frozen=True)
class Settings:
    viewport: Size = (1100, 900)
    window: int | None = 512
    scale: float = 1
    storage_state: Path | None = None
    offline: bool = False
    may_post: bool = True  # a page's scripts may send to its server
    hide_pictures: bool = False
    colours: int | None = None
    timeout: float = 60
    chromium: str | None = None


def redirect_to(address: str) -> Unusable:
    return Unusable(f"it redirects to {address.partition('?')[0]}. Give that address, or a fresh --storage-state")


def _document(address: str) -> tuple[str, str, str]:
    """What two addresses share if they name one page: the host, the path, and a route in the fragment."""
    parts = urlsplit(address)
    path = unquote(parts.path).removesuffix("index.html").rstrip("/")
    route = parts.fragment.partition("?")[0].strip("!/") if parts.fragment.startswith(("/", "!")) else ""
    return (parts.hostname or "").removeprefix("www."), path, route


def _query(address: str) -> set[tuple[str, str]]:
    return set(parse_qsl(urlsplit(address).query))


def _in_a_frame(request: Any) -> bool:
    from playwright.async_api import Error

    try:
        return request.frame.parent_frame is not None
    except Error:  # a pop-up's first request has no frame yet
        return False


@dataclass
class Fence:
    """Around the page at `address`. The folder `root`, if there is one, is served as its site."""

    address: str
    settings: Settings
    root: Path | None = None
    destinations: list[str] = field(default_factory=list)  # that it was kept from going to
    _has_navigated: bool = False

    @property
    def proxy(self) -> dict[str, str] | None:
        """Redirects and WebSockets pass `route` unseen. So what is not allowed goes to a proxy that is not there."""
        if self.settings.may_post and not self.settings.offline:
            return None
        host = urlsplit(self.address).hostname or NOWHERE
        allowed = (f"[{host}]" if ":" in host else host) if self.settings.offline else "*"
        schemes = ("http", "https", "ws", "wss") if self.settings.may_post else ("http", "https")
        return {"server": f"http://{NOWHERE}", "bypass": ",".join(f"{scheme}://{allowed}" for scheme in schemes)}

    async def route(self, route: Any, request: Any) -> None:
        is_abroad = urlsplit(request.url).hostname != urlsplit(self.address).hostname
        if request.is_navigation_request() and (request.method != "GET" or not _in_a_frame(request)):
            if self._has_navigated:  # a form, a pop-up, or a script that leaves the page
                self.destinations.append(request.url)
                return await route.fulfill(status=204)
            self._has_navigated = True
        elif (self.settings.offline and is_abroad) or not (self.settings.may_post or request.method in READING):
            return await route.abort()
        if self.root and request.url.startswith(f"{SERVED}/"):
            file = (self.root / unquote(urlsplit(request.url).path).lstrip("/")).resolve()
            is_there = file.is_relative_to(self.root) and file.is_file()
            return await (route.fulfill(path=file) if is_there else route.fulfill(status=404))
        await route.continue_()

    def require_no_redirect(self, shown: str, asks_for_password: bool) -> None:
        """`shown` is the page's address now, which a server or a script may have changed.

        A page may add to its own query, unless that brings up a login.
        """
        for destination in self.destinations:
            if LOGIN.search(destination) and not LOGIN.search(self.address):
                raise redirect_to(destination)
        is_the_same = _document(shown) == _document(self.address) and _query(shown) >= _query(self.address)
        has_grown = len(unquote(shown).rstrip("/#!")) > len(unquote(self.address))
        if not is_the_same or (has_grown and asks_for_password):
            raise redirect_to(shown)


def check_login(path: Path) -> None:
    try:
        state = json.loads(path.read_bytes())
    except ValueError:
        state = None
    if not (isinstance(state, dict) and state.keys() & {"cookies", "origins"}):
        raise LockinError(f"{path} is not a storage state. Save one with `playwright open --save-storage={path} URL`.")
