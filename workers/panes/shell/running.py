"""Starting a command in a pane's shell, and checking its progress. Nothing here ever interrupts one."""

import hashlib
import os
import re
import secrets
import shutil
import time
from dataclasses import dataclass

from orchestra import locks
from orchestra.errors import Conflict
from orchestra.home import write_private
from orchestra.org.authority import Right, outside_scope
from orchestra.store.engine import Transaction
from orchestra.workers.panes.client import PaneExited
from orchestra.workers.panes.control.keyboard import Keyboard
from orchestra.workers.panes.control.launch import Launcher, NewPane, Opener, Opening
from orchestra.workers.panes.shell import records, shell_state
from orchestra.workers.panes.shell.records import Command
from orchestra.workers.panes.shell.script import Script
from orchestra.workspace import panes
from orchestra.workspace.chart import Chart, address
from orchestra.workspace.gates import InputRequest
from orchestra.workspace.panes import Pane

STARTS_WITHIN_MS = 30_000
_OUTPUT_TIMEOUT = 5.0
# How long a call waits for its command by default: longer if it looks like a build.
QUICK_MS = 5_000
BUILD_MS = 25_000
_TOOLS = """make cmake ninja bazel cargo go gradlew? mvn dotnet tsc gcc clang npm npx pnpm yarn bun pip3? uv
    poetry bundle pytest tox nox unittest mypy jest vitest rspec ctest docker podman apt(?:-get)? brew
    clone fetch pull push build tests? install"""
_BUILDS = re.compile(rf"(?:^|[\s;&|(/])(?:{'|'.join(_TOOLS.split())})(?:\.sh)?(?=$|[\s;&|)])")
# No start-up files: they may ask questions, start tmux or alias `rm`. The caller's environment is there.
_ARGUMENTS = {
    "bash": ["--noprofile", "--norc", "+o", "history"],
    "zsh": ["-f", "-o", "interactive_comments", "+o", "prompt_sp"],
    "sh": ["-i"],
}
_QUIET_START = {"PS1": "$ ", "ENV": "", "PROMPT_COMMAND": "", "BASH_SILENCE_DEPRECATION_WARNING": "1"}
_SHELL_LEFT = "The shell ended with it, so its directory and variables are gone."
_SHELL_LOST = "Its pane was closed or restarted before it finished."
_NOT_STARTED = "The shell did not take the command, and it was withdrawn. Read the pane, or close it."


class Busy(Conflict):
    code = "busy"


@dataclass(frozen=True, slots=True)
class Progress:
    command: Command
    interaction: shell_state.Interaction | None = None


def own_shell(launcher: Launcher, opener: Opener) -> tuple[Pane, bool]:
    """The caller's shell, and whether it had to be opened."""
    database, caller = launcher.database, opener.caller

    def find(tx: Transaction) -> Pane | None:
        chart = Chart(tx, launcher.site)
        pane = chart.pane(records.shell_of(tx, launcher.site, caller.subject))
        if pane is None or pane.closed_at is not None:
            return None
        if not caller.authority.reaches_pane(chart.place(pane)):
            raise outside_scope(f"Your shell {pane.id} was moved, and")
        return pane

    def store(tx: Transaction) -> Opening:
        own = Chart(tx, launcher.site).pane(caller.pane_id)
        name = own.label if own else address(caller.subject).removeprefix("bridge:")
        opening = launcher.store(tx, opener, [_new_shell(opener, f"{name[:60]}-shell")])
        records.set_shell(tx, launcher.site, caller.subject, opening.panes[0].id)
        return opening

    with launcher.exclusively():
        old = database.read(find)
        if old and launcher.host.processes([old.id])[old.id].status == "running":
            return old, False
        caller.require(Right.SPAWN, "Opening your shell")
        if old:
            _record_ended(launcher, old)
            launcher.close([old])
        launcher.start(opening := database.write(store))
    launcher.host.wait(opening.panes[0].id, idle_ms=1, since=0, timeout_ms=STARTS_WITHIN_MS)
    return opening.panes[0], True


def _new_shell(opener: Opener, label: str) -> NewPane:
    choices = (opener.env.get("SHELL", ""), "bash", "zsh")
    known = (one for one in choices if os.path.basename(one) in shell_state.DIALECTS)
    shell = next(filter(None, (shutil.which(one, path=opener.env.get("PATH")) for one in known)), "/bin/sh")
    return NewPane(shell, _ARGUMENTS[shell_state.DIALECTS[os.path.basename(shell)]], label, env=_QUIET_START)


def id_for(site: str, subject: str, request_id: str | None) -> str:
    """A repeated request gets the same id."""
    seed = secrets.token_hex() if request_id is None else repr((site, subject, request_id))
    return f"cmd-{hashlib.sha256(seed.encode()).hexdigest()[:10]}"


def start(
    launcher: Launcher, input_request: InputRequest, pane: Pane, command_id: str, text: str, wait_ms: int
) -> Command:
    """Type the command, unless one with this id has been."""
    keyboard, database, host = Keyboard(launcher, input_request, pane), launcher.database, launcher.host
    with locks.exclusive(launcher.home.run_file("commanding")):
        if earlier := database.read(records.get, launcher.site, command_id):
            return earlier
        pid, dialect = _idle_shell(launcher, pane)
        screen, now = host.read_screen(pane.id), database.read(lambda tx: tx.now())
        subject = input_request.caller.subject
        command = Command(
            command_id, launcher.site, subject, pane.id, "running", pid, screen.cursor, now, now + wait_ms
        )
        script = Script(launcher.home, command.id)
        line = script.write(text, dialect, screen)
        database.write(records.add, command)
        try:
            # Ctrl-E and Ctrl-U clear what was left on the line, which would otherwise run too.
            keyboard.write(f"\x05\x15{line}\r")
        except PaneExited:
            database.write(records.remove, command)
            script.delete()
            raise
    for old in database.write(records.remove_old, launcher.site):
        Script(launcher.home, old).delete()
    return command


def _idle_shell(launcher: Launcher, pane: Pane) -> tuple[int, str]:
    for first in _record_ended(launcher, pane):
        raise Busy(
            f"{first.id} is still running in {pane.id}: {Script(launcher.home, first.id).summary()!r}. "
            "Wait for it with get_command_status, or use another pane."
        )
    process = launcher.host.processes([pane.id])[pane.id]
    if process.status == "exited" or process.pid is None:
        raise PaneExited.of(pane.id)
    if (dialect := shell_state.dialect_of(process.pid)) is None:
        raise Conflict(f"The pane {pane.id} is not a bash, zsh or sh prompt. Leave paneId out for your own.")
    if programs := shell_state.foreground_programs(process.pid):
        raise Busy(f"{programs[0]!r} is running in {pane.id}. Wait until it ends, or use another pane.")
    return process.pid, dialect


def _record_ended(launcher: Launcher, pane: Pane) -> list[Command]:
    """Record the end of a pane's commands that have ended. Returns the rest."""
    here = (one for one in launcher.database.read(records.unreported, pane.site) if one.pane_id == pane.id)
    return [now for one in here if (now := look(launcher, one).command).state == "running"]


def look(launcher: Launcher, command: Command) -> Progress:
    if command.state != "running":
        return Progress(command)
    host, script = launcher.host, Script(launcher.home, command.id)
    # The process first: a shell that is gone has written all that it will.
    process = host.processes([command.pane_id])[command.pane_id]
    if (exit_code := script.exit_code()) is not None:
        return _end(launcher, command, exit_code, None)
    if process.status == "exited" or process.pid != command.shell_pid:
        pane = launcher.database.read(panes.get, command.site, command.pane_id)
        ended_the_shell = (
            script.has_started() and process.pid == command.shell_pid and pane and not pane.closed_at
        )
        if ended_the_shell and process.exit_code not in (None, *shell_state.ENDED_FROM_OUTSIDE):
            return _end(launcher, command, process.exit_code, _SHELL_LEFT)
        return _end(launcher, command, None, _SHELL_LOST)
    if script.has_started():
        wanted = shell_state.interaction(process, host.read_screen(command.pane_id))
        # The prompt that was seen may be the shell's own, after the end.
        return Progress(command, wanted if script.exit_code() is None else None)
    if launcher.database.read(lambda tx: tx.now()) > command.started_at + STARTS_WITHIN_MS:
        script.withdraw()
        if not script.has_started():
            return _end(launcher, command, None, _NOT_STARTED)
    return Progress(command)


def _end(launcher: Launcher, command: Command, exit_code: int | None, note: str | None) -> Progress:
    script, deadline = Script(launcher.home, command.id), time.monotonic() + _OUTPUT_TIMEOUT
    script.withdraw()
    while not script.output_file.exists() and script.has_started():
        output, is_complete = script.whole_output(launcher.host, command.pane_id, command.cursor)
        # The last of the output may still be on its way from the shell to the pane's record.
        if is_complete or note or time.monotonic() > deadline:
            write_private(script.output_file, output)
        else:
            time.sleep(0.01)
    return Progress(launcher.database.write(records.end, command, exit_code, note))


def wait_ms_for(command: str) -> int:
    return BUILD_MS if _BUILDS.search(command) else QUICK_MS
