"""The manual: its links, and the names that it documents."""

import ast
import inspect
import re
from importlib import import_module

import pytest

import lockin_utils
from lockin_utils import toolkit
from lockin_utils.project.outline import cells_of

from .support import ROOT

PATTERNS = ("*.md", "docs/*.md", "kit/*.md", "adapters/*/*.md", "notebooks/00_*.ipynb")
PAGES = sorted(path for pattern in PATTERNS for path in ROOT.glob(pattern))
REFERENCE = "".join((ROOT / f"docs/{name}.md").read_text(encoding="utf-8") for name in ("api", "toolkit"))


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.+)", path.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_every_link_leads_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def documented():
    """The names that head a row of a table in the reference, and are explained there in a sentence."""
    names = set()
    for first, explanation in re.findall(r"(?m)^\| (`.*?`) \| (.*) \|$", REFERENCE):
        if len(explanation.split()) >= 3:
            names.update(re.findall(r"`([\w.]+)[^`]*`", first))
    return names


def used_in(code):
    """Our names that it imports, and the attributes that it takes from a run or from one of our modules."""
    imported, attributes = {}, set()
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("lockin_"):
            assert node.module in ("lockin_utils", "lockin_utils.toolkit")
            imported |= {alias.name: getattr(import_module(node.module), alias.name) for alias in node.names}
        elif isinstance(node, ast.Attribute):
            attributes.add(ast.unparse(node))
    modules = [name for name, value in imported.items() if inspect.ismodule(value)]
    owners = "|".join(["run", r"run\.(?:gate|tables|subspaces)", *modules])
    own = {name for name in attributes if re.fullmatch(rf"(?:{owners})\.\w+", name)}
    return (imported.keys() - set(modules)) | (own - {"run.gate", "run.subspaces"})


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_uses_only_documented_names(path):
    code = "\n".join(cell.source for cell in cells_of(path) if cell.kind == "code")
    assert used_in(code) - documented() == set()


def test_a_name_that_is_only_mentioned_is_not_documented():
    code = "from lockin_utils.toolkit import plan\nplan.arms(run.measurements.store, run.tables.claims())"
    assert used_in(code) - documented() == {"run.measurements", "run.tables.claims"}
    assert "`margin_change`" in REFERENCE
    assert "margin_change" not in documented()


def test_every_export_is_documented_and_every_documented_name_exists():
    modules = {name for name in toolkit.__all__ if inspect.ismodule(getattr(toolkit, name))}
    exported = {*lockin_utils.__all__, *toolkit.__all__, *(f"plan.{name}" for name in toolkit.plan.__all__)}
    assert exported - modules - documented() == set()
    for name in documented():
        owner, _, attribute = name.partition(".")
        if owner in modules:
            assert hasattr(getattr(toolkit, owner), attribute), name
