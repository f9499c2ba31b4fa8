import os
import shutil

import pytest

from callers import manager, person, services
from support import cli_json

__all__ = ["manager", "person", "services"]

# Found now, since tests get a PATH of their own.
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


# Not for the session: Playwright keeps an event loop running in this thread, where other tests start theirs.
@pytest.fixture(scope="module")
def browser():
    if not os.environ.get("REQUIRE_CHROMIUM"):
        pytest.importorskip("playwright")
        if not CHROMIUM:
            pytest.skip("Chromium is not installed")
    from playwright.sync_api import expect, sync_playwright

    assert CHROMIUM, "Chromium is not installed"
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS, timeout=120_000)


@pytest.fixture
def link():
    return cli_json("ui")["url"]


@pytest.fixture
def page(browser, link):
    """Signed in. An exception in the page, or anything that its policy had to block, fails the test."""
    faults = []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.set_default_timeout(60_000)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.goto(link)
        page.get_by_text("Live", exact=True).wait_for()
        yield page
    assert not faults
