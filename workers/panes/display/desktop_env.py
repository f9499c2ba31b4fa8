"""The variables that locate a person's desktop or tmux, taken from a program that they started."""

import json
import os
from collections.abc import Mapping

from orchestra.home import Home, write_private

_DESKTOP = ("DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")
_TERMINAL = ("TMUX", "TMUX_PANE", "TERM_PROGRAM")
_ANY_REQUIRED = ("TMUX", "TERM_PROGRAM", "DISPLAY", "WAYLAND_DISPLAY")
_BASICS = ("HOME", "PATH", "LANG", "LC_ALL", "LC_CTYPE", "USER", "LOGNAME", "SHELL", "PYTHONPATH")
_FILE = "whereabouts.json"

DesktopEnv = Mapping[str, str]


def remember(home: Home, env: Mapping[str, str]) -> None:
    """Save them for later callers in panes, whose own environment does not name the person's terminal."""
    if "ORCHESTRA_PANE_ID" not in env and (here := _extract(env)) and here != _saved(home):
        write_private(home.folder() / _FILE, json.dumps(here))


def likely(home: Home, env: Mapping[str, str]) -> list[DesktopEnv]:
    """The likeliest first, each as the whole environment for a program that is to open there."""
    found = [_extract(env), _saved(home)]
    if "ORCHESTRA_PANE_ID" in env:
        found.reverse()
    basics = {name: os.environ[name] for name in _BASICS if name in os.environ}
    return [basics | one for one in found if one]


def _extract(env: Mapping[str, str]) -> dict[str, str]:
    if not any(map(env.get, _ANY_REQUIRED)):
        return {}
    return {name: env[name] for name in (*_DESKTOP, *_TERMINAL, "PATH") if env.get(name)}


def _saved(home: Home) -> dict[str, str]:
    try:
        return dict(json.loads((home.path / _FILE).read_text()))
    except FileNotFoundError:
        return {}
