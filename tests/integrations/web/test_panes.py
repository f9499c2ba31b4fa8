"""Reading, copying, typing and clicking in panes, in a real Chromium."""

import pytest

from page_steps import press, settle, visit
from support import wait_until


@pytest.fixture
def show(page, expect, person):
    """Open a pane that runs a command, and wait until it shows some text."""

    def open_pane(command, text):
        pane_id = person.open(command, label="pane")
        visit(page, "Workspace")
        expect(page.locator(".screen")).to_contain_text(text)
        return pane_id

    return open_pane


def clipboard(page):
    return page.evaluate("navigator.clipboard.readText()")


def is_taken(person):
    return "manual" in person("list_panes")["panes"][0]


def test_scrollback_is_in_order_when_the_program_has_gone_on(page, expect, person, show):
    pane_id = show("stty -echo; seq 100; read go; seq 101 900; cat", "100")
    # A selection holds the screen back, as a flood does between two frames.
    page.locator(".screen").get_by_text("99", exact=True).dblclick(position={"x": 4, "y": 4})
    person.services.launcher.host.write(pane_id, b"\n")
    person.sees(pane_id, "900")
    page.locator(".pane").press("PageUp")
    expect(page.locator(".history > div").first).to_have_text("1")
    assert page.locator(".history > div, .rows > div").all_inner_texts() == list(map(str, range(1, 901)))


def test_a_wrapped_line_is_copied_as_one(page, expect, person, show):
    line = "word " * 60 + "end"
    pane_id = show(f"echo '{line}'; seq 40; echo '{line}'; echo last; cat", "last")
    assert person.services.launcher.host.read_screen(pane_id).cols % 5 == 0  # So rows end in a blank.
    page.locator(".pane").press("PageUp")
    expect(page.locator(".history > div").first).to_contain_text("word")
    page.evaluate("getSelection().selectAllChildren(document.querySelector('.sheet'))")
    page.keyboard.press("ControlOrMeta+c")
    assert clipboard(page).split("\n") == [line, *map(str, range(1, 41)), line, "last"]

    press(page, "Back to live")
    press(page, "Actions for pane")
    page.get_by_role("menuitem", name="Copy the text").click()
    wait_until(lambda: not clipboard(page).startswith("word"))
    assert clipboard(page).endswith(f"40\n{line}\nlast")


def test_ctrl_c_copies_a_selection_and_else_interrupts(page, expect, person, show):
    pane_id = show("stty -isig; echo precious; cat -v", "precious")
    page.locator(".screen").click()
    page.evaluate("getSelection().selectAllChildren(document.querySelector('.rows > div'))")
    page.locator(".keyboard").dispatch_event("keydown", {"key": "c", "ctrlKey": True})
    wait_until(lambda: clipboard(page) == "precious")
    press(page, "Back to live")
    page.locator(".screen").click()
    page.keyboard.type("a")
    page.keyboard.press("Control+c")
    assert person.sees(pane_id, "a^C").count("^C") == 1


def test_typing_is_never_taken_for_shortcuts(page, expect, person):
    visit(page, "Workspace")
    press(page, "Open a pane")
    page.get_by_label("Command").fill("head -n 1")
    page.keyboard.press("Enter")
    page.keyboard.type("1 mixer")
    expect(page.locator(".screen")).to_contain_text("1 mixer")
    page.keyboard.press("Enter")
    expect(page.locator(".activity")).to_contain_text("Exited")
    page.keyboard.press("Control+]")
    page.keyboard.type("x1zrm/?")
    settle(page)
    expect(page.locator(".toast").last).to_contain_text("Press Enter to type")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert "workspace" in page.url and len(person("list_panes")["panes"]) == 1
    page.keyboard.press("Alt+x")
    press(page, "Cancel")
    page.keyboard.press("Escape")
    page.keyboard.press("3")
    expect(page.get_by_role("heading", name="Tasks", exact=True)).to_be_visible()


def test_a_pane_that_is_handed_back_stays_so(page, expect, person, show):
    show("echo ready; cat", "ready")
    page.locator(".screen").click()
    page.keyboard.type("a")
    composing = {"text": "に", "selectionStart": 1, "selectionEnd": 1}
    page.context.new_cdp_session(page).send("Input.imeSetComposition", composing)
    # As in browsers whose buttons take no focus from a click.
    page.get_by_role("button", name="Hand back").dispatch_event("click")
    expect(page.locator(".screen")).to_contain_text("aに")
    settle(page)
    assert not is_taken(person)

    # The second half of a double click lands on the screen, once the button has gone.
    page.locator(".screen").click()
    page.keyboard.type("b")
    press(page, "Hand back")
    expect(page.locator(".taken")).to_have_count(0)
    page.locator(".screen").dispatch_event("click", {"detail": 2})
    page.keyboard.type("c")
    settle(page)
    assert not is_taken(person)


def test_clicks_reach_a_program_that_asks_for_them(page, expect, person, show):
    ask = r"printf '\033[?1000;1006h\033[3;11H\033[1mX\033[m\r\n'"
    pane_id = show(f"echo plain; read go; {ask}; cat -v", "plain")
    screen = page.locator(".screen")
    screen.click()
    settle(page)
    assert not is_taken(person)
    page.keyboard.press("Enter")
    target = screen.locator(".bold")
    target.click(modifiers=["Shift"], button="middle")
    target.click()
    page.mouse.wheel(0, -100)
    shown = person.sees(pane_id, "^[[<0;11;3M^[[<0;11;3m^[[<64;11;3M")
    assert shown.count("^[") == 3
