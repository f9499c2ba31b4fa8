"""Claude Code's channel: agent tasks that start, finish or fail are announced in its conversation."""

import asyncio
from functools import partial

import anyio

from orchestra import events
from orchestra.errors import OrchestraError
from orchestra.integrations.mcp.session_state import CHANNEL
from orchestra.integrations.server.connection import Connection
from orchestra.integrations.server.lines import Lines
from orchestra.integrations.server.notifier import ANYTHING, Notifier, wait_for_change
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import Reply
from orchestra.queue import queries
from orchestra.queue.task import Task
from orchestra.store.engine import Transaction

CAPABILITY: dict[str, Reply] = {"claude/channel": {}}

_BY_STATE = {"done": "finished", "failed": "failed", "dead": "failed"}
_PAUSE_SECONDS = 0.2


async def announce(connection: Connection, notifier: Notifier, lines: Lines, cursor: int) -> None:
    """The event log is the backlog, so a slow client costs no memory and misses nothing."""
    changed = asyncio.Event()
    notifier.listen(changed, [ANYTHING])
    try:
        while True:
            try:
                notices, reached = await connection.look(partial(_after, cursor=cursor))
            except OrchestraError:
                # The token has ended or access is off. The client's next call is told so.
                notices, reached = [], cursor
            for notice in notices:
                await lines.send({"jsonrpc": "2.0", "method": CHANNEL, "params": notice})
            await anyio.sleep(_PAUSE_SECONDS)
            if reached == cursor:
                await wait_for_change(changed)
            cursor = reached
    finally:
        notifier.listen(changed, ())


def _after(call: Call, cursor: int) -> tuple[list[Reply], int]:
    found = call.database.read(events.read, cursor)
    notable = [(event, verb) for event in found if (verb := _verb(event)) and call.sees(event.queue)]
    agents = call.database.read(_agent_tasks, call, [event.task_id or "" for event, _ in notable])
    notices = [
        _notice(event, verb, agents[event.task_id]) for event, verb in notable if event.task_id in agents
    ]
    return notices, found[-1].seq if found else cursor


def _verb(event: events.Event) -> str | None:
    return "started" if event.type == "claimed" else _BY_STATE.get(event.state or "")


def _agent_tasks(tx: Transaction, call: Call, ids: list[str]) -> dict[str | None, Task]:
    """Those with a prompt, and those whose payload a worker has given to its own agent."""
    return {
        task.id: task
        for task in call.readable(tx, queries.by_ids(tx, ids))
        if (task.spec and task.spec.prompt)
        or any(one.agent for one in queries.with_history(tx, task).history or ())
    }


def _notice(event: events.Event, verb: str, task: Task) -> Reply:
    """Ids only: it goes straight into a model's context, and a title may be a stranger's text."""
    advice = {"finished": " See read_task_diff.", "failed": " See explain_task."}.get(verb, "")
    meta = {
        "event": verb,
        "task_id": task.id,
        "state": event.state,
        "attempt": event.attempt,
        "seq": event.seq,
    }
    return {
        "content": f"Agent task {task.id[:8]} {verb}.{advice}",
        "meta": {key: str(value) for key, value in meta.items() if value is not None},
    }
