"""The agent's own terminal."""

import logging
import time
from typing import Annotated

from pydantic import Field

from orchestra import limits
from orchestra.errors import InvalidInput, NotFound
from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call, Services
from orchestra.integrations.tools.core.definition import (
    REPLY_CHARACTERS,
    MaxChars,
    Milliseconds,
    Reply,
    RequestId,
    tool,
)
from orchestra.integrations.tools.panes.input import Confirm, Owner
from orchestra.integrations.tools.panes.showing import environment_of, is_watch_only, show_unasked
from orchestra.org import inbox
from orchestra.org.authority import Right
from orchestra.store.engine import Transaction
from orchestra.workers.panes.control.keyboard import Refused
from orchestra.workers.panes.shell import records, running
from orchestra.workers.panes.shell.records import Command
from orchestra.workers.panes.shell.running import Progress
from orchestra.workers.panes.shell.script import Script
from orchestra.workspace import panes
from orchestra.workspace.gates import InputGate, InputRequest, refusals

log = logging.getLogger("orchestra.server")

_COMMAND_BYTES = 1024 * 1024
_LONGEST_PAUSE = 0.2


@tool("panes", Right.INPUT, destructive=True)
def run_command(
    call: Call,
    command: str,
    wait_ms: Annotated[Milliseconds | None, Field(description="Default 5 s; builds and tests 25 s")] = None,
    pane_id: Annotated[str | None, Field(description="A pane at a shell prompt, instead of yours")] = None,
    confirm: Confirm = False,
    owner: Owner = None,
    request_id: RequestId = None,
    max_chars: MaxChars = REPLY_CHARACTERS,
) -> Reply:
    """Run a command in your own shell pane, which the person can watch. cd and variables persist. A slow
    command keeps running, and you get a message when it ends. The person handles any password prompt, editor,
    pager or REPL."""
    limits.encode("The command", command, _COMMAND_BYTES)
    if not command.strip() or "\0" in command:
        raise InvalidInput("The command is blank, or holds a NUL character.")
    wait_ms = running.wait_ms_for(command) if wait_ms is None else wait_ms
    command_id = running.id_for(call.services.site, call.caller.subject, request_id)
    if call.database.read(records.get, call.services.site, command_id):
        return get_command_status(call, command_id, wait_ms, max_chars)
    input_request = InputRequest(call.caller, InputGate.of(call.env), confirm, owner)
    shown: Reply = {}
    try:
        # No shell is opened for a caller who could not type into it.
        for reason in call.database.read(refusals, input_request, None, call.settings.control.input):
            raise Refused(reason)
        if pane_id is None:
            pane, is_new = running.own_shell(call.launcher, call.opener)
            shown = show_unasked(call.home, pane, environment_of(call), read_only=False) if is_new else {}
        else:
            pane = call.database.read(call.pane, pane_id or "?")
        started = running.start(call.launcher, input_request, pane, command_id, command, wait_ms)
    except Refused as refusal:
        return views.refused(refusal)
    progress = _wait(call, started, wait_ms)
    if progress.interaction is not None and call.database.write(records.hand_over, started):
        env, read_only = environment_of(call), is_watch_only(call)
        shown = show_unasked(call.home, pane, env, read_only=read_only, needs_person=True)
    reply = _view(call, progress, shown, max_chars)
    if not call.abandoned.is_set():
        call.database.write(records.stop_waiting, progress.command)
    return reply


@tool("panes", Right.READ)
def get_command_status(
    call: Call, command_id: str, wait_ms: Milliseconds = 0, max_chars: MaxChars = REPLY_CHARACTERS
) -> Reply:
    """Get the state, exit code and output of a command from run_command. Waits up to waitMs for it to end."""

    def find(tx: Transaction) -> Command:
        command = records.get(tx, call.services.site, command_id)
        if command is None:
            raise NotFound(f"There is no command {command_id!r}. Give a commandId from the last 7 days.")
        if command.subject != call.caller.subject:
            call.pane(tx, command.pane_id, closed_too=True)
        return command

    return _view(call, _wait(call, call.database.read(find), wait_ms), {}, max_chars)


def _wait(call: Call, command: Command, wait_ms: int) -> Progress:
    """Until it ends, or newly needs a person."""
    deadline, pause = time.monotonic() + wait_ms / 1000, 0.005
    while True:
        progress, left = running.look(call.launcher, command), deadline - time.monotonic()
        is_news = progress.command.state != "running" or (progress.interaction and not command.handed_over)
        if is_news or left <= 0 or call.abandoned.wait(min(pause, left)):
            return progress
        pause = min(pause * 1.5, _LONGEST_PAUSE)


def _view(call: Call, progress: Progress, more: Reply, max_chars: int) -> Reply:
    command, script = progress.command, Script(call.home, progress.command.id)
    reply = {"commandId": command.id, **views.view(command, ("pane_id", "state", "note")), **more}
    reply["exitCode"] = command.exit_code
    if progress.interaction:
        note = _needs_person(progress)
        reply |= {"state": "needs-interaction", "interaction": progress.interaction, "note": note}
    elif command.state == "running":
        reply["note"] = "A message will tell you of its end, or call get_command_status."
    if command.state == "running":
        output = script.output_so_far(call.launcher.host, command.pane_id, command.cursor, max_chars)
        rest = {"more": f"This is the end. read_pane with since: {command.cursor} has the rest."}
    else:
        output = script.saved_output()
        rest = {"outputFile": str(script.output_file), "more": "This is the end. outputFile has the rest."}

    def ending(limit: int) -> Reply:
        if len(output) <= limit:
            return reply | {"output": output}
        tail = output[-limit:]
        return reply | {"output": tail.partition("\n")[2] or tail, "truncated": True, **rest}

    return views.fit_text(ending, max_chars)


def _needs_person(progress: Progress) -> str:
    caution = " Do not ask for the password, or type it." if progress.interaction == "password" else ""
    return (
        f"It waits for a person ({progress.interaction}), "
        f"who can answer with `orchestra attach {progress.command.pane_id}`.{caution}"
    )


def report_commands(services: Services) -> None:
    """A maintenance job: tell callers who stopped waiting that their command ended or needs a person."""
    database = services.orchestra.database
    found, now = database.read(lambda tx: (records.unreported(tx, services.site), tx.now()))
    for command in found:
        if command.awaited_until > now:
            continue
        progress = running.look(services.launcher, command)
        if progress.command.state != "running":
            database.write(records.report_end, progress.command)
        elif progress.interaction is not None and database.write(records.hand_over, command):
            _hand_over(services, progress)


def _hand_over(services: Services, progress: Progress) -> None:
    command, database = progress.command, services.orchestra.database
    body = f"Your command {command.id} has stopped for input. {_needs_person(progress)}"
    database.write(inbox.notify, command.subject, body, f"command:{command.id}:interaction")
    if pane := database.read(panes.get, services.site, command.pane_id):
        # There is no caller's environment here, so show it in the terminal that the person last used.
        shown = show_unasked(services.orchestra.home, pane, {}, read_only=False, needs_person=True)
        if "warning" in shown:
            log.warning("%s could not be shown: %s", pane.id, shown["warning"])
