"""The links of the pages lead somewhere."""

import re

from .pages import DOCS, INDEX, PAGES, each_page, prose


@each_page
def test_the_links_on_a_page_resolve(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not anchor or not target.exists():
            return target.exists()
        headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
        return anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]

    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    assert [link for link in links if not resolves(link)] == []


def test_the_readme_leads_to_every_page():
    assert "(docs/README.md" in PAGES[0].read_text()
    links = [f"({page.relative_to(DOCS).as_posix()})" for page in PAGES[1:] if page != INDEX]
    assert [link for link in links if link not in INDEX.read_text()] == []
