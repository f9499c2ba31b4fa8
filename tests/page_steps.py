"""Steps that the tests of the web page share."""

MARKUP = '<img src=x onerror="window.hacked=1"><b>bold</b>'


def visit(page, view):
    page.get_by_role("navigation", name="Views").get_by_text(view, exact=True).click()


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def open_goal(page, name, tab=None):
    page.get_by_role("navigation", name="Goals").get_by_role("link", name=name).click()
    if tab:
        open_tab(page, tab)


def open_tab(page, name):
    page.locator(".subnav").get_by_role("link", name=name).click()


def land(page):
    press(page.get_by_role("main"), "Land")
    press(page.get_by_role("dialog"), "Land")
    return page.get_by_role("status", name="Landing")


def settle(page):
    """Calls are sent in order, so whatever the page sent before this has been received when it returns."""
    page.evaluate("import('/socket.js').then(({ call }) => call('get_status'))")
