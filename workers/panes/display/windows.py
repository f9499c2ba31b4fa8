"""A new window of the person's terminal program."""

import os
import shlex
import shutil
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path

from orchestra.home import write_private
from orchestra.workers.panes.display.desktop_env import DesktopEnv
from orchestra.workers.panes.display.tmux import CannotShow

# What goes between each program and the command that it is to run. They are looked for in this order.
_FLAGS = {
    "x-terminal-emulator": ["-e"],
    "gnome-terminal": ["--"],
    "konsole": ["-e"],
    "xfce4-terminal": ["-x"],
    "ghostty": ["-e"],
    "kitty": [],
    "alacritty": ["-e"],
    "wezterm": ["start", "--"],
    "foot": [],
    "xterm": ["-e"],
}
# By TERM_PROGRAM. These open a script, and take no command.
_MAC_APPS = {"Apple_Terminal": "Terminal", "iTerm.app": "iTerm"}
_SET_IT = "Name yours with `orchestra config set terminals.program PROGRAM`."


def desktop_of(env: DesktopEnv) -> str | None:
    """A name for the screen on which a window would open. None if there is none."""
    return env.get("WAYLAND_DISPLAY") or env.get("DISPLAY") or _MAC_APPS.get(env.get("TERM_PROGRAM", ""))


def open_window(env: DesktopEnv, setting: str, command: Sequence[str], log: Path) -> subprocess.Popen[bytes]:
    """Some terminals stay until their window closes, and others leave at once."""
    if not setting and (app := _MAC_APPS.get(env.get("TERM_PROGRAM", ""))):
        script = log.with_suffix(".command")
        write_private(script, f"#!/bin/sh\nexec {shlex.join(command)}\n")
        script.chmod(0o700)
        argv = ["open", "-a", app, str(script)]
    else:
        argv = [*_terminal(env, setting), *command]
    with open(log, "wb") as output:
        try:
            terminal = subprocess.Popen(
                argv,
                env={name: value for name, value in env.items() if not name.startswith("TMUX")},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            raise CannotShow(f"Cannot start {argv[0]}: {error.strerror}. {_SET_IT}") from None
    threading.Thread(target=terminal.wait, daemon=True).start()
    return terminal


def _terminal(env: DesktopEnv, setting: str) -> list[str]:
    try:
        words = shlex.split(setting)
    except ValueError as error:
        raise CannotShow(f"The setting terminals.program cannot be read: {error}. {_SET_IT}") from None
    own = env.get("TERM_PROGRAM", "").lower()
    for name in words[:1] or sorted(_FLAGS, key=lambda name: name != own):
        if program := shutil.which(os.path.expanduser(name), path=env.get("PATH")):
            return [program, *(words[1:] or _FLAGS.get(os.path.basename(name), ["-e"]))]
    missing = f"The terminal program {words[0]!r} was not" if words else "No terminal program was"
    raise CannotShow(f"{missing} found on PATH. {_SET_IT}")
