"""The inspector in real JupyterLab, in headless Chromium."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from ..support import DRAWN, ROOT, copy_of


@contextmanager
def inspector_page(home, theme="JupyterLab Light", studies=DRAWN):
    """`inspect_cases`, run in a JupyterLab of its own at laptop size."""
    for name in studies:
        copy_of(name, home)
    shutil.copytree(ROOT / "notebooks", home / "notebooks")
    settings = home / "config/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    (settings / "themes.jupyterlab-settings").write_text(json.dumps({"theme": theme}))
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false", "checkForUpdates": false}')
    own = {f"JUPYTER_{kind.upper()}_DIR": str(home / kind) for kind in ("config", "runtime", "data")}
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    command += ["--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
    with subprocess.Popen(command, cwd=home, env=os.environ | own) as server, sync_playwright() as driver:
        try:
            while not list(home.glob("runtime/jpserver-*.html")):
                assert server.poll() is None
                time.sleep(0.2)
            address = json.loads(next(home.glob("runtime/jpserver-*.json")).read_text())
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1366, "height": 768})
            page.goto(f"{address['url']}lab/tree/notebooks/inspect_cases.ipynb?token={address['token']}")
            page.get_by_text("| Idle").wait_for(timeout=90_000)
            page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells') }")
            page.locator(".lockin .model").wait_for(state="attached", timeout=90_000)
            page.locator(".lockin").scroll_into_view_if_needed()
            yield page
        finally:
            server.terminate()


@pytest.mark.browser
def test_changing_the_case_changes_the_view(tmp_path):
    cases = pd.read_csv(ROOT / "outputs" / DRAWN[-1] / "tables/cases.csv").sort_values("margin_change")
    with inspector_page(tmp_path) as page:
        view = page.locator(".lockin")
        expect(view).to_contain_text(f"Case {cases.item.iloc[0]}")
        view.get_by_role("button", name="Next").click()
        expect(view).to_contain_text(f"Case {cases.item.iloc[1]}")
        expect(view.locator("mark")).to_have_text(cases.note.iloc[1])
        picture = view.get_by_alt_text("the current screen").get_attribute("src")
        view.get_by_label("Case").fill("b000-1")
        view.get_by_label("Case").press("Enter")
        expect(view).to_contain_text("Case b000-1")
        assert view.get_by_alt_text("the current screen").get_attribute("src") != picture
        expect(view.locator(".charts > svg")).to_have_count(4)

        cells = page.locator(".jp-Notebook .jp-CodeCell").count()
        view.get_by_label("Label").focus()
        for key in ("r", "m", "ArrowDown"):
            page.keyboard.press(key)
        expect(view.get_by_label("Label")).to_be_focused()
        view.get_by_role("button", name="Previous").focus()
        for key in ("ArrowLeft", "ArrowLeft", "d", "d"):
            page.keyboard.press(key)
        expect(view.get_by_role("button", name="Previous")).to_be_focused()
        expect(view.locator(".model")).to_be_visible()
        assert page.locator(".jp-Notebook .jp-CodeCell").count() == cells
