"""`lockin capture` in real Chromium. A box is right if its control's colour is there, and only there."""

import json
import socket

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from lockin_utils.commands import cli
from lockin_utils.stimuli.datasets import read_dataset

from .site import COLOURS, PAGES, served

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


def test_an_earlier_capture_is_not_overwritten(tmp_path, capsys):
    (tmp_path / "items.csv").write_text("mine")
    assert cli.main(["capture", str(tmp_path), "--out", str(tmp_path)]) == 1
    assert "Choose another --out" in capsys.readouterr().err
    assert (tmp_path / "items.csv").read_text() == "mine"
