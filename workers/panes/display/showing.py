"""Showing a pane in the person's tmux or in a new window, unless it is already showing there."""

import contextlib
import json
import os
import signal
import subprocess
import time
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from orchestra import config, locks
from orchestra.home import Home, write_private
from orchestra.workers.panes.display import desktop_env, view, windows
from orchestra.workers.panes.display.tmux import CannotShow, Tmux
from orchestra.workers.process.daemon import python_module
from orchestra.workspace.panes import Pane

Where = Literal["auto", "tmux", "window"]

_OPEN_TIMEOUT = 20
_LACKING = {"auto": "no tmux and no display", "tmux": "no tmux", "window": "no display"}


class NoTerminal(CannotShow):
    code = "no-terminal"


@dataclass(frozen=True, slots=True)
class Shown:
    where: Where
    already_shown: bool
    read_only: bool
    # The person's focus was moved to it. A window's is up to the window manager.
    focused: bool
    tmux_pane: str | None


def show(
    home: Home, pane: Pane, env: Mapping[str, str], where: Where, *, read_only: bool, focus: bool
) -> Shown:
    for terminal_env in desktop_env.likely(home, env):
        tmux = None if where == "window" else Tmux.find(terminal_env)
        desktop = None if where == "tmux" else windows.desktop_of(terminal_env)
        if place := tmux.socket if tmux else desktop:
            break
    else:
        raise NoTerminal(
            f"There is {_LACKING[where]} to show the pane in. "
            f"A person sees it with `orchestra attach {pane.id}`, or in `orchestra ui`."
        )
    name = f"{pane.id}-{zlib.crc32(os.fsencode(place)):08x}"
    typing, watching = (home.folder("views") / f"{name}-{kind}.lock" for kind in ("typing", "watching"))
    with locks.exclusive(home.run_file("showing")):
        input_request, watcher = locks.holder_of(typing), locks.holder_of(watching)
        earlier = input_request or (watcher if read_only else None)
        lock = watching if read_only else typing
        pid = earlier or _open(home, pane, terminal_env, tmux, lock, read_only)
        if watcher and not read_only:
            with contextlib.suppress(ProcessLookupError):
                os.kill(watcher, signal.SIGTERM)
    tmux_pane = tmux.pane_of(pid) if tmux else None
    if tmux and tmux_pane and focus:
        tmux.focus(tmux_pane)
    focused = bool(tmux_pane and focus)
    return Shown(
        "tmux" if tmux else "window", bool(earlier), read_only and not input_request, focused, tmux_pane
    )


def _open(
    home: Home, pane: Pane, env: desktop_env.DesktopEnv, tmux: Tmux | None, lock: Path, read_only: bool
) -> int:
    """Returns the view's pid once it runs."""
    spec_file, log = lock.with_suffix(".json"), lock.with_suffix(".log")
    needed = {name: value for name, value in os.environ.items() if name.startswith("PG")} | home.environment()
    spec = view.ViewSpec(pane.id, pane.label, read_only, str(lock), needed)
    write_private(spec_file, json.dumps(asdict(spec)))
    command = [*python_module(view.__name__), str(spec_file)]
    terminal: subprocess.Popen[bytes] | None = None
    try:
        if tmux:
            tmux.split(command)
        else:
            terminal = windows.open_window(env, config.load(home).terminals.program, command, log)
        deadline = time.monotonic() + _OPEN_TIMEOUT
        while not (pid := locks.holder_of(lock)):
            if time.monotonic() > deadline or (terminal and terminal.returncode):
                output = log.read_text(errors="replace").strip()[-500:] if terminal else ""
                raise CannotShow(
                    f"The {'split' if tmux else 'window'} did not open{output and ': '}{output}. "
                    f"A person can run `orchestra attach {pane.id}`."
                )
            time.sleep(0.02)
        return pid
    finally:
        spec_file.unlink()
        log.unlink(missing_ok=True)
