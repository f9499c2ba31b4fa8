"""Starting workers in panes."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from orchestra import limits
from orchestra.errors import InvalidInput
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import PositiveMs, Reply, RequestId, tool
from orchestra.integrations.tools.panes.lifecycle import find_project, open_panes
from orchestra.options import OPTIONS, Spec
from orchestra.org.authority import Right
from orchestra.queue import queries
from orchestra.store.engine import Transaction
from orchestra.workers.agents.registry import CLAUDE_ACCOUNT, agent_named
from orchestra.workers.panes.control.launch import NewPane, Opening
from orchestra.workers.process import bwrap
from orchestra.workers.worker.options import worktree_defaults
from orchestra.workers.worker.pool import worker_pane

_MOST_LOOKED_AT = 1000


@tool("queue", Right.SPAWN)
def spawn_workers(
    call: Call,
    queue: str,
    command: Annotated[str | None, Field(description="A shell line. It gets $ORCHESTRA_TASK_PAYLOAD")] = None,
    agent: Annotated[
        str | None, Field(description="Such as claude or codex. A payload is its prompt")
    ] = None,
    count: Annotated[int, Field(ge=1, le=64)] = 1,
    layout: Literal["pane-per-worker", "single-pane"] = "pane-per-worker",
    isolation: Literal["none", "worktree"] = "none",
    sandbox: bool = False,
    network: bool = True,
    base: str | None = None,
    setup: str | None = None,
    check: Annotated[str | None, Field(description=OPTIONS["check"].help)] = None,
    timeout_ms: PositiveMs | None = None,
    stream: bool = False,
    log_dir: str | None = None,
    linger_secs: Annotated[int, Field(ge=0, le=3600)] = 0,
    cwd: str | None = None,
    color: str | None = None,
    env: dict[str, str] | None = None,
    accounts: list[str] | None = None,
    meta: dict[str, str] | None = None,
    subtitle: str | None = None,
    window_id: int | None = None,
    tab_id: str | None = None,
    project: str | None = None,
    project_tab: bool = False,
    worker_flags: Annotated[list[str] | None, Field(description="More flags of `orchestra worker`")] = None,
    request_id: RequestId = None,
) -> Reply:
    """Start workers in panes to drain a queue. Exit 0 completes a task; with isolation "worktree" its
    changes are committed, and its dependents start from them. Plan tasks need no command."""
    limits.check_name("A queue's name", call.queue(queue))
    call.caller.require(Right.WRITE, "Running a worker")
    known = find_project(call, project)
    directory = call.path("cwd", cwd or (known.path if known else None)).resolve()
    # The worker would get its worktrees from that flag, and lose `base`.
    if "--worktree" in (worker_flags or ()):
        isolation = "worktree"
    if sandbox or not network:
        bwrap.require_for_worker({**call.env, **(env or {})})
        isolation = "worktree"
    if isolation == "worktree" and not any(flag.startswith("--remote") for flag in worker_flags or ()):
        worktree_defaults(directory, base)
    if agent and command:
        raise InvalidInput("spawn_workers takes an agent or a command, not both.")
    variable = agent_named(agent, call.settings).account_variable if agent else CLAUDE_ACCOUNT
    if accounts and not agent and layout == "single-pane" and count > 1:
        raise InvalidInput('Each pane uses one account. Use layout "pane-per-worker", or count 1.')
    spec = Spec(
        base=base if isolation == "worktree" else None,
        agent=agent,
        setup=setup,
        check=check,
        timeout=timeout_ms and timeout_ms / 1000,
        sandbox=sandbox,
        network=network,
    )
    values = {
        "log-dir": log_dir,
        "linger": linger_secs or None,
        "count": count if layout == "single-pane" else None,
    }
    arguments = [f"--{flag}={value}" for flag, value in values.items() if value is not None]
    arguments += spec.to_flags()
    arguments += ["--worktree"] * (isolation == "worktree") + ["--stream"] * stream + (worker_flags or [])
    arguments += ["--", "/bin/sh", "-c", command] if command else []
    look = NewPane(cwd=str(directory), color=color, subtitle=subtitle, env=env or {}, meta=meta or {})
    wanted = []
    for index in range(panes := 1 if layout == "single-pane" else count):
        # Each begins with another account, and its agent moves on to the next at a usage limit.
        first = index % len(accounts) if accounts else 0
        order = [*accounts[first:], *accounts[:first]] if accounts else []
        account = {variable: order[0]} if order and variable else {}
        flags = [*(f"--account={folder}" for folder in order), *arguments]
        number = index + 1 if panes > 1 else None
        wanted.append(
            worker_pane(call.opener, queue, number, flags, replace(look, env={**look.env, **account}))
        )

    in_effect = call.database.read(_isolation_in, queue, isolation)

    def reply(opening: Opening) -> Reply:
        asked = {"queue": queue, "count": count, "layout": layout, "isolation": in_effect, "stream": stream}
        return {**asked, "logDir": log_dir, "paneIds": [pane.id for pane in opening.panes]}

    return open_panes(call, wanted, window_id, tab_id, request_id, reply, known, project_tab)


def _isolation_in(tx: Transaction, queue: str, default: str) -> str:
    """A task's own isolation wins over its worker's."""
    specs = queries.queued_specs(tx, queue, _MOST_LOOKED_AT)
    found = {spec.isolation or default for spec in specs if not spec.approval}
    return "mixed" if len(found) > 1 else next(iter(found), default)
