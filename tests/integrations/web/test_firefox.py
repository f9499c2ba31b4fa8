"""The page's main paths in a real Firefox."""

import os
import shutil

import pytest

import firefox
from support import git, wait_until

# Found now, since tests get a PATH of their own.
FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")


@pytest.fixture
def fox(link, tmp_path):
    if not (FIREFOX or os.environ.get("REQUIRE_FIREFOX")):
        pytest.skip("Firefox is not installed")
    assert FIREFOX, "Firefox is not installed"
    with firefox.started(FIREFOX, tmp_path / "profile") as browser:
        browser.open(link)
        browser.wait_for(".rail footer", "Live")
        yield browser
        assert not browser.errors


def test_a_review_and_a_pane(fox, shop, run_plan, person, repo, tmp_path):
    fox.click(".goals a", "shop")
    fox.click(".subnav a", "Graph")
    fox.wait_for(".node", "price")
    fox.click(".subnav a", "Files changed")
    fox.click(".choice button", "Side by side")
    fox.wait_for(".split .code", "tax = 21")
    for label, text in (("Comment on line 4", "A rate."), ("Comment on removed line 25", "Keep this.")):
        fox.click(f'[aria-label="{label}"]')
        fox.wait_for_focus(".comment textarea")
        fox.press(*text, "Control+Enter")
        fox.wait_for(".comment p", text)
    fox.click('[aria-label="notes.txt"] .viewed')
    fox.wait_for(".viewed-count", "1 of 3")
    fox.reload()
    fox.wait_for(".viewed-count", "1 of 3")
    fox.click(".review-bar button", "Send 2 comments back")
    fox.click("dialog .primary", "Send back")
    fox.wait_for(".task-row", "price")
    run_plan("shop")
    assert "price.py:4\n> tax = 21\nA rate." in (tmp_path / "prompt").read_text()
    fox.click("a", "Changes since your review")
    wait_until(lambda: fox.texts(".code[data-kind=added]") == ["tax = 0.21", "step_25 = 25"])
    fox.evaluate("history.back()")
    fox.click(".commit button", "Drop")
    fox.click("dialog .danger")
    wait_until(lambda: fox.texts(".commit .name") == ["Write notes", "Add tax"])
    fox.wait_for(".outcome", "2 commits")
    fox.press("Shift+L")
    fox.wait_for_focus("dialog input")
    fox.press("Enter")
    fox.wait_for(".landing", "2 tasks landed")
    assert git(repo, "log", "-2", "--format=%s").split("\n") == ["Add tax", "Write notes"]

    pane_id = person.open(r"printf '\033[?1000;1006h\033[2;6H\033[1mX\033[m\r\n'; cat -v")
    fox.press("2")
    fox.click(".screen .bold")
    fox.press(*"hello", "Control+a")
    person.sees(pane_id, "^[[<0;6;2M^[[<0;6;2mhello^A")
    fox.wait_for(".screen", "hello^A")
    fox.wait_for(".taken")
    fox.press("Control+]")
    wait_until(lambda: not fox.texts(".taken"))
