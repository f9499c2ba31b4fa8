"""What a shell is doing, as far as its process, its terminal and its screen tell."""

import os
import re
import signal
import subprocess
import termios
from pathlib import Path
from typing import Literal

import psutil

from orchestra.workers.panes.client import PaneProcess, ScreenRead

Interaction = Literal["password", "question", "editor", "pager", "full-screen", "repl"]

DIALECTS = {"bash": "bash", "zsh": "zsh", "sh": "sh", "dash": "sh", "ash": "sh"}
_PROGRAMS: dict[str, Interaction] = {
    **dict.fromkeys(("vi", "vim", "nvim", "view", "editor", "nano", "emacs", "micro", "hx"), "editor"),
    **dict.fromkeys(("less", "more", "most", "pager"), "pager"),
}
# The exit codes of a shell that was hung up on or killed.
ENDED_FROM_OUTSIDE = (128 + signal.SIGHUP, 128 + signal.SIGKILL)
_QUIET_MS = 400
# "Name: " may be a question, or a step that has yet to print "done".
_UNSURE_QUIET_MS = 3000
_REPL = re.compile(r"(?:^|[\w>)\]=-])>$|^\(\w+\)$|^In \[\d+\]:$")
_PROMPT_ENDS = tuple(">:?$#%)]❯›")


def dialect_of(pid: int) -> str | None:
    """None unless the process is a shell that reads commands from its terminal."""
    try:
        program, *arguments = psutil.Process(pid).cmdline() or [""]
    except psutil.Error:
        return None
    options = (word for before, word in zip(["", *arguments], arguments, strict=False) if before[1:] != "o")
    is_interactive = all(word.startswith(("-", "+")) for word in options)
    return DIALECTS.get(os.path.basename(program).lstrip("-")) if is_interactive else None


def foreground_programs(pid: int) -> list[str]:
    """The names of the programs to which a shell has given its terminal."""
    group = _foreground_group(pid)
    names = []
    try:
        children = psutil.Process(pid).children(recursive=True) if group != pid else []
    except psutil.NoSuchProcess:
        return []
    for child in children:
        try:
            if os.getpgid(child.pid) == group:
                names.append(child.name())
        except (psutil.NoSuchProcess, ProcessLookupError):
            continue
    return names


def interaction(process: PaneProcess, screen: ScreenRead) -> Interaction | None:
    """What a running command seems to want from a person. A hint: the command goes on either way."""
    if process.pid is None:
        return None
    takes_keys, is_quiet = _takes_single_keys(process.pid), process.quiet_ms >= _QUIET_MS
    if takes_keys and (is_quiet or screen.modes.alternate_screen):
        for name in foreground_programs(process.pid):
            if known := _PROGRAMS.get(name.partition(".")[0]):
                return known
        if screen.modes.alternate_screen:
            return "full-screen"
    if not is_quiet or not (takes_keys or screen.caret.column):
        return None
    line = "".join(screen.text.split("\n")[screen.caret.row :][:1]).strip()
    if screen.password:
        return "password"
    if screen.dialog or screen.awaiting_input:
        return "question"
    if _REPL.search(line) or (takes_keys and line.endswith(_PROMPT_ENDS)):
        return "question" if line.endswith(":") and not _REPL.search(line) else "repl"
    return "question" if line.endswith(":") and process.quiet_ms >= _UNSURE_QUIET_MS else None


def _foreground_group(pid: int) -> int:
    try:
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[5])
    except (FileNotFoundError, ProcessLookupError):
        listed = subprocess.run(["ps", "-o", "tpgid=", "-p", str(pid)], capture_output=True, check=False)
        return int(listed.stdout.strip() or pid)


def _takes_single_keys(pid: int) -> bool:
    try:
        own = f"/proc/{pid}/fd/0"
        path = own if os.path.exists(own) else psutil.Process(pid).terminal() or os.devnull
        terminal = os.open(path, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            return not termios.tcgetattr(terminal)[3] & termios.ICANON
        finally:
            os.close(terminal)
    except (psutil.Error, OSError, termios.error):  # It has just ended, or left its terminal.
        return False
