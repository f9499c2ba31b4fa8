import os
import shutil

import pytest

from orchestra.workers import Worker

from callers import manager, person, services
from support import cli_json, git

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


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    return expect


@pytest.fixture
def run_plan(person, orchestra, repo):
    """Submit the goal `name`, and run it in this process. With no tasks, run what has been added to it."""

    def run(name, *tasks, **settings):
        if tasks:
            plan = {"name": name, "task": list(tasks), **settings}
            person("submit_plan", plan=plan, cwd=str(repo), workers=0)
        Worker(orchestra.queue(next(iter(orchestra.goal(name))).queue)).run()

    return run


@pytest.fixture
def shop(run_plan, repo, tmp_path):
    """A goal of three tasks. The agent of `price` fixes its two lines once it has been sent back."""
    (repo / "price.py").write_text("".join(f"step_{number} = {number}\n" for number in range(1, 31)))
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Add prices")
    (tmp_path / "price.sh").write_text(
        f"""if grep -q 'was sent back' {tmp_path}/prompt
        then sed -i 's/^tax = .*/tax = 0.21/; s/^step_24 = 24/&\\nstep_25 = 25/' price.py
        else sed -i 's/^step_3 = 3/&\\ntax = 21/; /^step_25 /d' price.py
        fi"""
    )
    script = f"save-prompt {tmp_path}/prompt; run 'sh {tmp_path}/price.sh'; cost 0.25; say 'Added the tax.'"
    run_plan(
        "shop",
        {"key": "price", "title": "Add tax", "prompt": f"[[agent: {script}]]", "agent": "stand-in"},
        {"key": "banner", "title": "Add a banner", "run": "echo SALE > banner.txt"},
        {"key": "notes", "title": "Write notes", "run": "echo Notes > notes.txt"},
        check="true",
    )
