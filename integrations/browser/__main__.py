"""A surface's process. Its one argument is the Chromium to run."""

import contextlib
import json
import os
import re
import socket
import sys
from typing import Any

from playwright.sync_api import Error, Page, sync_playwright

from orchestra import config
from orchestra.home import Home
from orchestra.integrations.browser.link import Order, address
from orchestra.integrations.browser.origins import fence_flags

_QUIET = ("--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run")
_PAINT_MS = 2000


def main() -> None:
    home = Home()
    path = address(home, os.environ["ORCHESTRA_PANE_ID"])
    with (
        socket.socket() as dead_proxy,
        socket.socket(socket.AF_UNIX) as listener,
        sync_playwright() as playwright,
    ):
        # Bound and never listening, so that nothing else can take its port.
        dead_proxy.bind(("127.0.0.1", 0))
        fence = fence_flags(config.load(home).browser.origins, dead_proxy.getsockname()[1])
        browser = playwright.chromium.launch(
            executable_path=sys.argv[1], args=[*_QUIET, *fence], chromium_sandbox=os.geteuid() != 0
        )
        page = browser.new_context(accept_downloads=False).new_page()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        listener.bind(path)
        listener.listen()
        while True:
            # A caller that has given up is no reason to end.
            with (
                contextlib.suppress(ConnectionError),
                listener.accept()[0] as client,
                client.makefile("rb") as lines,
            ):
                if line := lines.readline():
                    reply = _answer(page, Order(**json.loads(line)))
                    _paint(page)
                    client.sendall(json.dumps(reply, default=str).encode() + b"\n")


def _answer(page: Page, order: Order) -> dict[str, Any]:
    page.set_default_timeout(order.timeout_ms)
    try:
        return {**_act(page, order), "url": page.url, "title": page.title()[:500]}
    except Error as error:
        cause = error.message.partition("\n")[0]
        if "ERR_PROXY_CONNECTION_FAILED" in cause:
            return {"code": "forbidden", "error": "That led to a site which is not in browser.origins."}
        return {"code": "browser", "error": cause}


def _act(page: Page, order: Order) -> dict[str, Any]:
    target = page.locator(order.selector or "body")
    match order.action:
        case "open" | "goto" if order.url:
            response = page.goto(order.url)
            return {"status": response.status if response else None}
        case "snapshot":
            return {"snapshot": target.first.aria_snapshot()}
        case "click":
            target.click()
        case "type":
            target.fill(order.text or "")
        case "eval":
            return {"result": page.evaluate(order.script or "")}
        case "wait":
            (target.filter(has_text=order.text) if order.text else target).first.wait_for()
    return {}


def _paint(page: Page) -> None:
    try:
        lines = [
            page.url,
            page.title(),
            "",
            *page.locator("body").aria_snapshot(timeout=_PAINT_MS).splitlines(),
        ]
    except Error:  # It is between two pages, and the next action paints it.
        return
    columns, rows = os.get_terminal_size()
    shown = (re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", line)[:columns] for line in lines[:rows])
    print("\x1b[H\x1b[2J" + "\n".join(shown), end="", flush=True)


main()
