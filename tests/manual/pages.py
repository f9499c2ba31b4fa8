"""The README and the manual, as text."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
INDEX = DOCS / "README.md"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def name_of(page):
    """Such as `README`, `tutorial` or `reference/plans`."""
    return (
        "index" if page == INDEX else page.relative_to(ROOT).with_suffix("").as_posix().removeprefix("docs/")
    )


each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def blocks(page, *languages):
    return [code for language, code in FENCE.findall(page.read_text()) if language in languages]


def prose(page):
    return FENCE.sub("", page.read_text())


def page_named(name):
    [page] = [page for page in PAGES if name_of(page) == name]
    return page
