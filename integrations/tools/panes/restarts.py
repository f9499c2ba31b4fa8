"""Restarting a pane, the server or everything, and stopping the daemons."""

import socket
import threading
import time
from typing import Literal

from orchestra.errors import Conflict, Forbidden, InvalidInput
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import Reply, tool
from orchestra.integrations.tools.panes.conversations import conversation_of, pane_with, prompter
from orchestra.org.authority import Right
from orchestra.store.engine import Transaction
from orchestra.workers.panes.control.restarter import RESTARTER
from orchestra.workers.process.daemon import PANE_HOST, SERVER
from orchestra.workspace import prompts
from orchestra.workspace.panes import open_panes


@tool("panes", Right.SPAWN, destructive=True)
def restart_pane(
    call: Call, pane_id: str, resume: bool = False, prompt: str | None = None, confirm: bool = True
) -> Reply:
    """End a pane's processes and run its command again, under the same id and with no more authority than
    yours. `resume` continues its agent's conversation, with `prompt` as the next message."""
    call.caller.require(Right.WRITE, "Restarting a pane")
    pane = call.database.read(call.pane_to_change, pane_id or "?")
    if prompt is not None and not resume:
        raise InvalidInput("A prompt goes to a conversation that is resumed. Pass resume: true with it.")
    conversation = conversation_of(call, pane) if resume else None
    if conversation and prompt is not None:
        input_request = prompter(call, pane, prompt, confirm)
        if not conversation.transcript.exists():
            raise Conflict(
                "Nothing has been said in that conversation, so it cannot be resumed. Use queue_prompt."
            )
    call.launcher.restart(pane, call.opener, conversation)
    if conversation and prompt is not None:
        call.database.write(prompts.add, call.services.site, conversation.id, input_request, prompt)
    return {"paneId": pane.id, "action": "restartPane", **({"resume": True} if resume else {})}


@tool("workspace", Right.SPAWN, destructive=True)
def restart_app(
    call: Call,
    scope: Literal["gui", "full"],
    session_id: str | None = None,
    prompt: str | None = None,
    confirm: bool = True,
) -> Reply:
    """Restart Orchestra. `gui` restarts only the server, and panes keep running. `full` also restarts every
    pane."""
    if call.caller.authority.scopes or call.caller.task_id:
        raise Forbidden(
            "Restarting affects everyone, so a task or a scoped token cannot do it. Ask a person."
        )
    call.caller.require(Right.WRITE, "Restarting")
    if (session_id is None) != (prompt is None):
        raise InvalidInput("sessionId and prompt go together: the prompt is typed there after the restart.")

    def check_panes(tx: Transaction) -> None:
        for pane in open_panes(tx, call.services.site):
            call.pane_to_change(tx, pane.id)

    if scope == "full":
        call.database.read(check_panes)
    if session_id is not None and prompt is not None:
        input_request = prompter(call, pane_with(call, session_id), prompt, confirm)
        call.database.write(
            prompts.add, call.services.site, session_id, input_request, prompt, after_restart=True
        )
    order = RESTARTER.connect(call.home)
    order.sendall(scope.encode())
    if call.services.is_server:
        threading.Thread(target=_close_after, args=(call.abandoned, order), daemon=True).start()
    else:
        order.close()
    return {"scope": scope, "restarting": True}


@tool(None, Right.WRITE, destructive=True)
def stop_daemons(call: Call, panes: bool = False) -> Reply:
    """Stop the server, and with `panes` every pane and their host. Workers save their work first."""
    call.caller.require_unscoped("Stopping the server")
    if call.services.is_server:
        raise InvalidInput("The server cannot stop itself during a call. Run `orchestra server stop`.")
    SERVER.stop(call.home)
    if panes:
        call.launcher.close(call.database.read(open_panes, call.launcher.site))
        PANE_HOST.stop(call.home)
        # A pane may have started it again meanwhile.
        SERVER.stop(call.home)
    return {}


def _close_after(answered: threading.Event, order: socket.socket) -> None:
    with order:
        answered.wait(timeout=10)
        # The event is set just before the reply is written, and closing `order` ends this server.
        time.sleep(0.25)
