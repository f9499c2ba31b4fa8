"""Where the person sits, as the environment of something that they started tells it."""

import json
import os
from collections.abc import Mapping

from orchestra.home import Home, write_private

_DESKTOP = ("DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")
_TERMINAL = ("TMUX", "TMUX_PANE", "TERM_PROGRAM")
_SIGNS = ("TMUX", "TERM_PROGRAM", "DISPLAY", "WAYLAND_DISPLAY")
_BASICS = ("HOME", "PATH", "LANG", "LC_ALL", "LC_CTYPE", "USER", "LOGNAME", "SHELL", "PYTHONPATH")
_FILE = "whereabouts.json"

DesktopEnv = Mapping[str, str]


def remember(home: Home, env: Mapping[str, str]) -> None:
    """For those who ask later without knowing: a pane's environment does not name the person's terminal."""
    if "ORCHESTRA_PANE_ID" not in env and (here := _of(env)) and here != _recall(home):
        write_private(home.folder() / _FILE, json.dumps(here))


def likely(home: Home, env: Mapping[str, str]) -> list[DesktopEnv]:
    """The likeliest first, each as the whole environment for a program that is to open there."""
    found = [_of(env), _recall(home)]
    if "ORCHESTRA_PANE_ID" in env:
        found.reverse()
    basics = {name: os.environ[name] for name in _BASICS if name in os.environ}
    return [basics | one for one in found if one]


def _of(env: Mapping[str, str]) -> dict[str, str]:
    if not any(map(env.get, _SIGNS)):
        return {}
    return {name: env[name] for name in (*_DESKTOP, *_TERMINAL, "PATH") if env.get(name)}


def _recall(home: Home) -> dict[str, str]:
    try:
        return dict(json.loads((home.path / _FILE).read_text()))
    except FileNotFoundError:
        return {}
