import os
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from orchestra import Forbidden, InvalidInput, config
from orchestra.integrations.browser.origins import check_url

CHROMIUM = shutil.which("chromium")
PAGE = """<title>Shop</title><input aria-label="Name"><button>Greet</button><p></p>
<script>document.querySelector("button").onclick = () =>
  setTimeout(() => document.querySelector("p").append("Hello " + document.querySelector("input").value), 50)
</script>"""


@contextmanager
def site(redirect_to=None):
    visits = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            visits.append(self.path)
            self.send_response(302 if self.path == "/away" else 200)
            self.send_header("Location", redirect_to or "/")
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(PAGE.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", visits
        finally:
            server.shutdown()


@pytest.mark.skipif(
    not CHROMIUM and not os.environ.get("REQUIRE_CHROMIUM"), reason="Chromium is not installed"
)
def test_a_surface_is_driven_shown_as_a_pane_and_fenced_in(manager, home, monkeypatch):
    def browse(action, **arguments):
        return manager.attempt("browser_surface", action=action, timeoutMs=90_000, **arguments)

    with site() as (unlisted, unlisted_visits), site(redirect_to=unlisted) as (listed, _):
        assert "browser.enabled" in browse("open", url=listed)["error"]
        # Debian's `chromium` is a script, which needs the system's programs.
        for key, value in {"enabled": True, "origins": [listed], "executable": CHROMIUM}.items():
            config.set_value(home, f"browser.{key}", value)
        manager.origin.env["PATH"] = os.defpath
        opened = browse("open", url=listed)
        assert (opened.get("title"), opened.get("status")) == ("Shop", 200), opened
        assert browse("type", selector="input", text="Zoë")["ok"]
        assert browse("click", selector="text=Greet")["ok"]
        assert browse("wait", selector="p", text="Hello")["ok"]
        assert "Hello Zoë" in browse("snapshot")["snapshot"]
        assert browse("eval", script="({sum: 1 + 2})")["result"] == {"sum": 3}
        assert browse("url")["url"] == f"{listed}/"
        manager.sees(opened["paneId"], "Hello Zoë")
        assert manager.minted(queues=["q"]).denied("browser_surface", action="url", paneId=opened["paneId"])

        fetch = f"fetch('{unlisted}', {{mode: 'no-cors'}}).then(() => 'reached', () => 'held')"
        assert browse("eval", script=fetch)["result"] == "held"
        assert [browse("goto", url=url)["code"] for url in (unlisted, f"{listed}/away")] == ["forbidden"] * 2
        assert unlisted_visits == []
        manager("close_pane", paneId=opened["paneId"])


@pytest.mark.parametrize(
    ("url", "error"),
    [
        ("http://localhost:3000/a", None),
        ("https://docs.example/", None),
        ("http://[::1]:8080", None),
        ("http://docs.example/", Forbidden),
        ("http://localhost.example/", Forbidden),
        ("http://elsewhere.example\\@localhost/", InvalidInput),
        ("file:///etc/hostname", InvalidInput),
        ("javascript:1", InvalidInput),
    ],
)
def test_the_list_of_origins(url, error):
    allowed = ["localhost", "[::1]", "https://docs.example"]
    if error:
        with pytest.raises(error):
            check_url(url, allowed)
    else:
        assert check_url(url, allowed) is None
