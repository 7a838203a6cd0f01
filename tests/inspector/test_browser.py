"""The inspector and the copies of `make lab` in real JupyterLab, in headless Chromium."""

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

from lockin_app.commands.lab import copy_notebooks

from ..support import DRAWN, MARKS, PAGES, ROOT, copy_of

ALL_HAVE_RUN = """() => {
    const cells = [...jupyterapp.shell.currentWidget.model.cells].filter(cell => cell.type === "code");
    return cells.every(cell => cell.executionState === "idle" && cell.executionCount);
}"""


@contextmanager
def lab_page(home, notebook, studies, theme="JupyterLab Light"):
    """A notebook's copy in `lab/`, after Run All in a JupyterLab of its own at laptop size."""
    for name in studies:
        copy_of(name, home)
    shutil.copytree(ROOT / "notebooks", home / "notebooks")
    copy_notebooks(home)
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
            page.goto(f"{address['url']}lab/tree/lab/{notebook}.ipynb?token={address['token']}")
            page.get_by_text("| Idle").wait_for(timeout=90_000)
            page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells') }")
            yield page
        finally:
            server.terminate()


@contextmanager
def inspector_page(home, studies=DRAWN):
    with lab_page(home, "inspect_cases", studies) as page:
        page.locator(".lockin .model").wait_for(state="attached", timeout=90_000)
        page.locator(".lockin").scroll_into_view_if_needed()
        yield page


@pytest.mark.browser
def test_two_tables_of_attention_stand_apart(tmp_path):
    with inspector_page(tmp_path, PAGES[:1]) as page:
        view = page.locator(".lockin")
        view.get_by_label("Sort").select_option("with a map first")
        view.get_by_label("Beside").select_option(PAGES[0])
        expect(view.locator("table.attention")).to_have_count(2)
        left, right = (table.bounding_box() for table in view.locator("table.attention").all())
        assert left["x"] + left["width"] <= right["x"]


@pytest.mark.browser
def test_a_copy_that_was_run_and_saved_has_no_error_and_still_follows_its_source(tmp_path):
    with lab_page(tmp_path, "tour_of_marks", MARKS[:1]) as page:
        page.wait_for_function(ALL_HAVE_RUN, timeout=120_000)
        page.evaluate("() => jupyterapp.commands.execute('docmanager:save')")
    copy = tmp_path / "lab/tour_of_marks.ipynb"
    saved = json.loads(copy.read_text())
    outputs = [output for cell in saved["cells"] for output in cell.get("outputs", ())]
    assert "language_info" in saved["metadata"]
    assert "error" not in {output["output_type"] for output in outputs}
    source = tmp_path / "notebooks/tour_of_marks.ipynb"
    source.write_text(source.read_text().replace("## One case", "## A newer heading"))
    copy_notebooks(tmp_path)
    assert "A newer heading" in copy.read_text()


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
