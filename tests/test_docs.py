"""The manual's links."""

import re

import pytest

from .support import ROOT

PATTERNS = ("*.md", "docs/*.md", "kit/*.md", "adapters/*/*.md", "notebooks/00_*.ipynb")
PAGES = sorted(path for pattern in PATTERNS for path in ROOT.glob(pattern))


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.+)", path.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_every_link_leads_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
