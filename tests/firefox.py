"""Drives a stock Firefox through WebDriver BiDi. Playwright needs a build of its own, or a newer one."""

import contextlib
import itertools
import json
import os
import subprocess

from websockets.sync.client import connect

from support import wait_until

# With no DNS and no proxy, none of Firefox's own services can reach out. The page is served on an address.
_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.enabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
}
_KEYS = {"Enter": "\ue007", "Control": "\ue009", "Shift": "\ue008", "ArrowDown": "\ue015"}


@contextlib.contextmanager
def started(program, profile):
    profile.mkdir()
    settings = (
        f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in _PREFERENCES.items()
    )
    (profile / "user.js").write_text("\n".join(settings))
    command = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0"]
    env = os.environ | {"MOZ_CRASHREPORTER_DISABLE": "1"}
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            note = profile / "WebDriverBiDiServer.json"
            wait_until(lambda: process.poll() is not None or (note.exists() and note.read_text()), 120)
            assert process.returncode is None, f"Firefox ended with {process.returncode}"
            port = json.loads(note.read_text())["ws_port"]
            with connect(
                f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None, open_timeout=60
            ) as socket:
                yield Firefox(socket)
        finally:
            process.terminate()


class Firefox:
    def __init__(self, socket):
        self._socket, self._ids = socket, itertools.count()
        # Exceptions in the page.
        self.errors = []
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self.context = self.send("browsingContext.create", type="tab")["context"]
        self.send("browsingContext.activate", context=self.context)
        self.send(
            "browsingContext.setViewport", context=self.context, viewport={"width": 1400, "height": 900}
        )

    def send(self, method, **parameters):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": parameters}))
        while (message := json.loads(self._socket.recv(120)))["type"] == "event":
            if message["params"]["type"] == "javascript":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def open(self, url):
        self.send("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def reload(self):
        self.send("browsingContext.reload", context=self.context, wait="complete")

    def evaluate(self, expression):
        script = {"expression": f"JSON.stringify(({expression}) ?? null)", "awaitPromise": False}
        done = self.send("script.evaluate", target={"context": self.context}, **script)
        assert done["type"] == "success", done
        return json.loads(done["result"]["value"])

    def texts(self, selector):
        return self.evaluate(f"{_all(selector)}.map((one) => one.textContent)")

    def wait_for(self, selector, text=""):
        wait_until(lambda: any(text in one for one in self.texts(selector)))

    def wait_for_focus(self, selector):
        wait_until(lambda: self.evaluate(f"document.activeElement.matches({json.dumps(selector)})"))

    def click(self, selector, text=""):
        """Once the element is there, has stopped moving, and nothing covers it."""
        centre = f"""((one) => {{
            if (!one) return null;
            one.scrollIntoView({{ block: "center" }});
            const box = one.getBoundingClientRect();
            const [x, y] = [box.x + box.width / 2, box.y + box.height / 2].map(Math.round);
            return one.contains(document.elementFromPoint(x, y)) && {{ x, y }};
        }})({_all(selector)}.find((one) => one.textContent.includes({json.dumps(text)})))"""
        point = wait_until(lambda: (first := self.evaluate(centre)) == self.evaluate(centre) and first)
        presses = ({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))
        self._act("pointer", [{"type": "pointerMove", **point}, *presses])

    def press(self, *chords):
        """Each is a character, a key's name, or names joined by `+`."""
        actions = []
        for chord in chords:
            keys = [_KEYS.get(name, name) for name in chord.split("+")]
            actions += [{"type": "keyDown", "value": key} for key in keys]
            actions += [{"type": "keyUp", "value": key} for key in reversed(keys)]
        self._act("key", actions)

    def _act(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self.send("input.performActions", context=self.context, actions=[source])


def _all(selector):
    return f"[...document.querySelectorAll({json.dumps(selector)})]"
