"""`lockin capture` in real Chromium. A box is right if its control's colour is there, and only there."""

import asyncio
import json
import socket

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.async_api import Error

from lockin_app.capture import browser, crawl
from lockin_app.capture.fence import Settings
from lockin_app.commands import cli
from lockin_measure.stimuli.datasets import read_dataset

from .site import COLOURS, PAGES, busy_page, served

SMALL = ("--viewport", "640x480", "--targets", "9")


@pytest.fixture
def site():
    with served() as address_and_requests:
        yield address_and_requests


def capture(out, *arguments):
    assert cli.main(["capture", *map(str, arguments), "--out", str(out)]) == 0
    items = pd.read_csv(out / "items.csv")
    for item in items.to_dict("records"):
        for image, prefix in ((item["image"], ""), (item["earlier"], "earlier_")):
            pixels = np.array(Image.open(out / image).convert("RGB"))
            rows, columns = np.nonzero((pixels == COLOURS[item["target"]]).all(axis=2))
            drawn = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            assert [item[prefix + corner] for corner in ("x1", "y1", "x2", "y2")] == pytest.approx(drawn, abs=2)
    return items


@pytest.mark.browser
@pytest.mark.parametrize("scale", [1, 2])
def test_the_targets_are_the_visible_uncovered_and_unique_controls(tmp_path, site, scale):
    address, requests = site
    items = capture(tmp_path, f"{address}/app", *SMALL, "--scale", scale, "--moves", "scroll")
    kinds = {"Save": "button", "Shadowed": "button", "Framed": "button", "Email": "input"}
    assert dict(zip(items.target, items.kind, strict=True)) == kinds | {"Details": "tab", "Help": "link"}
    assert Image.open(tmp_path / items.image[0]).size == (640 * scale, 480 * scale)
    assert set(requests) - {"GET /favicon.ico"} == {"GET /app", "GET /frame"}
    dataset = read_dataset(tmp_path / "items.csv", "vertical")
    assert len(dataset.items) == len(items)
    assert len({(item.target, item.place) for item in dataset.items}) == 2 * items.target.nunique()
    assert (tmp_path / "sheet.png").exists()


@pytest.mark.browser
def test_each_kind_of_move_is_real_and_recorded(tmp_path, site):
    address, _ = site
    sources = [f"{address}/{name}" for name in ("new", "list", "fluid")]
    sizes = ("--viewport", "640x520", "--moves-per-page", "1", "--moves", "version", "reorder", "viewport")
    items = capture(tmp_path, *sources, "--before", f"{address}/old", *sizes)
    moves = dict(zip(items.scene.str.rpartition("/")[2], items.move, strict=True))
    assert moves == {"new": "version", "list": "reorder", "fluid": "viewport"}


@pytest.mark.browser
def test_bad_pages_are_named_and_skipped_and_a_login_opens_its_page(tmp_path, site, capsys):
    address, _ = site
    state = tmp_path / "state.json"
    state.write_text(json.dumps({"cookies": [{"name": "session", "value": "yes", "url": address}], "origins": []}))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{unused.getsockname()[1]}/dead"
        bad = [f"{address}/{name}" for name in ("absent", "hanging", "spinning", "empty")]
        sources = [dead, *bad, f"{address}/private"]
        items = capture(
            tmp_path / "in", *sources, *SMALL, "--storage-state", state, "--timeout", 10, "--moves", "scroll"
        )
    assert set(items.target) == {"Save"}
    said = capsys.readouterr().err
    for reason in ("dead: it failed", "404", "hanging: it hangs", "spinning: it hangs", "empty: it has no controls"):
        assert reason in said
    assert cli.main(["capture", f"{address}/private", "--out", str(tmp_path / "out")]) == 1
    assert "--storage-state" in capsys.readouterr().err


@pytest.mark.browser
def test_a_folder_of_files_gives_windows(tmp_path):
    (tmp_path / "my site").mkdir()
    (tmp_path / "my site/página #1.html").write_text(PAGES["/private"])
    items = capture(tmp_path / "out", tmp_path / "my site")
    assert set(items.scene) == {"my site/página #1.html"}
    assert Image.open(tmp_path / "out" / items.image[0]).size == (512, 512)


@pytest.mark.browser
def test_stills_have_every_control_under_a_new_label(tmp_path, site):
    labels = ["Über", "Row 7", "Go on", "Stop"]
    (tmp_path / "labels.txt").write_text("\r\n".join(labels), encoding="utf-8-sig")
    flags = ["--viewport", "640x520", "--stills", "3", "--labels", str(tmp_path / "labels.txt")]
    assert cli.main(["capture", f"{site[0]}/list", "--out", str(tmp_path / "out"), *flags]) == 0
    items = read_dataset(tmp_path / "out/items.csv", "click").items
    assert len(items) == 2 * len({item.name for item in items}) > 2
    assert {item.target for item in items} <= set(labels)
    corners = {item.picture.open().getpixel((item.box[0] + 1, item.box[1] + 1)) for item in items}
    assert corners == {COLOURS["Save"], COLOURS["Help"]}


def test_a_missing_browser_gets_the_command_that_installs_one(tmp_path, capsys):
    (tmp_path / "page.html").write_text(PAGES["/private"])
    arguments = ["capture", str(tmp_path / "page.html"), "--out", str(tmp_path / "out")]
    assert cli.main([*arguments, "--chromium", str(tmp_path / "absent")]) == 1
    assert "-m playwright install chromium" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["items.csv", "sheet.png"])
def test_a_file_that_is_there_is_not_overwritten(tmp_path, capsys, name):
    (tmp_path / "page.html").write_text(PAGES["/private"])
    (tmp_path / name).write_text("mine")
    assert cli.main(["capture", str(tmp_path), "--out", str(tmp_path)]) == 1
    assert f"{name} exists" in capsys.readouterr().err
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.browser
def test_a_page_that_a_script_redirects_is_skipped_at_once(tmp_path, site, capsys):
    lost = ("rewritten", "rerouted", "replaced", "expired")
    items = capture(tmp_path, *(f"{site[0]}/{name}" for name in (*lost, "tidied")), *SMALL, "--moves", "scroll")
    said = capsys.readouterr().err
    assert [name for name in lost if f"{name}: it redirects to" not in said] == []
    assert all(items.scene.str.endswith("/tidied"))


@pytest.mark.browser
def test_an_interrupted_capture_goes_on_to_the_same_items(tmp_path, site, monkeypatch):
    arguments = [*(f"{site[0]}/{name}" for name in ("tidied", "app")), *SMALL, "--moves", "scroll"]
    whole = capture(tmp_path / "whole", *arguments)
    visit = crawl.Crawl._visit

    async def interrupted(self, chromium, page, known):
        if page.name.endswith("app"):
            raise KeyboardInterrupt
        return await visit(self, chromium, page, known)

    with monkeypatch.context() as patch:
        patch.setattr(crawl.Crawl, "_visit", interrupted)
        assert cli.main(["capture", *arguments, "--out", str(tmp_path / "cut")]) == 130
    assert cli.main(["capture", *arguments, "--scale", "2", "--out", str(tmp_path / "cut")]) == 1
    assert capture(tmp_path / "cut", *arguments).equals(whole)
    assert site[1].count("GET /tidied") == 2
    assert cli.main(["capture", *arguments, "--out", str(tmp_path / "cut")]) == 1


@pytest.mark.browser
@pytest.mark.parametrize("may_post", [False, True])
@pytest.mark.parametrize("offline", [False, True])
def test_a_page_reaches_only_what_it_may(site, monkeypatch, offline, may_post):
    async def visit():
        settings = Settings(offline=offline, may_post=may_post)
        async with browser.launched(settings) as chromium, browser.opened(chromium, f"{site[0]}/busy", settings):
            await asyncio.sleep(1)

    with served() as (other, abroad):
        monkeypatch.setitem(PAGES, "/busy", busy_page(other.replace("127.0.0.1", "localhost")))
        asyncio.run(visit())
    sent = {request for request in site[1] if "socket" in request or not request.startswith("GET")}
    assert "GET /read" in site[1]
    assert sent >= {"POST /write", "POST /worker", "GET /socket"} if may_post else not sent, sent
    assert abroad == [] if offline else {"GET /redirected", "GET /picture"} <= set(abroad)


def test_the_sandbox_is_given_up_only_where_it_cannot_run(capsys):
    class Chromium:
        def __init__(self, has_sandbox):
            self.chromium, self.has_sandbox = self, has_sandbox

        async def launch(self, chromium_sandbox, **_):
            if chromium_sandbox and not self.has_sandbox:
                raise Error("Chromium sandboxing failed!")
            return chromium_sandbox

    for has_sandbox in (True, False):
        assert asyncio.run(browser._launch(Chromium(has_sandbox), Settings())) == has_sandbox
        assert ("sandbox cannot run" in capsys.readouterr().err) != has_sandbox


@pytest.mark.browser
@pytest.mark.parametrize("scale", [1, 2])
def test_every_control_is_numbered_in_the_pages_order(tmp_path, site, scale):
    items = capture(tmp_path, f"{site[0]}/list", *SMALL, "--task", "mark", "--moves", "reorder", "--scale", scale)
    screens = json.loads((tmp_path / "marks.json").read_text())
    assert set(screens) == {*items.image, *items.earlier}
    for marks in screens.values():
        assert [mark["number"] for mark in sorted(marks, key=lambda mark: mark["box"][1])] == [
            *range(1, len(marks) + 1)
        ]
        assert all(mark["box"][0] <= mark["text_box"][0] < mark["text_box"][2] < mark["box"][2] for mark in marks)
    dataset = read_dataset(tmp_path / "items.csv", "mark")
    assert len(dataset.items) == len(items)
    for item in dataset.items:
        assert screens[item.name][int(item.place) - 1]["label"] == item.target
        assert int(item.place) + int(item.outdated_place) == len(item.places) + 1  # the list was reversed
