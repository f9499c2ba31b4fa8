"""Submitting plans, and starting and stopping their goals' workers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from orchestra import events, limits
from orchestra.errors import InvalidInput, NotFound
from orchestra.integrations.tools.core import sandboxed, views
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import REPLY_CHARACTERS, MaxChars, Reply, RequestId, tool
from orchestra.integrations.tools.tasks.control import resume_workers
from orchestra.integrations.tools.tasks.landing import require_may_land
from orchestra.integrations.tools.tasks.queue import admitted
from orchestra.options import KINDS, Where, options_in
from orchestra.org.authority import Right
from orchestra.plan import reading, submit, subtasks
from orchestra.plan.formats.source import Source
from orchestra.plan.formats.task_list import DONE
from orchestra.queue import creators, goals, queries
from orchestra.queue.budgets import Limit
from orchestra.queue.goals import Goal
from orchestra.queue.task import NewTask, State, Task
from orchestra.store.engine import Transaction
from orchestra.workers.checks.environment import require_redirectable
from orchestra.workers.git import Checkout, reuse
from orchestra.workers.plans import (
    check_agents,
    check_landing,
    compile_plan,
    is_under_dollar_limit,
    keep_bases,
)
from orchestra.workers.process import bwrap
from orchestra.workers.worker import pool
from orchestra.workers.worker.recovery import attempts_root

_PANE_ID_CHARACTERS = 16
# Of more tasks than this, a manager is told only the keys.
_FEW = 10
_PREVIEWED = ("run", "prompt", "context", "approval", "agent", "setup", "check", "isolation", "expect_change")
_TASK_KEYS = ", ".join(
    f"{name}: []" if option.type.is_list else name
    for name, option in options_in(Where.TASK).items()
    if name not in KINDS
)
_PLAN = (
    f"{{name, base, task: [{{key, {' | '.join(KINDS)}, after: [keys], title, max_attempts, "
    f"{_TASK_KEYS}}}]}}. A task field at the top is the default. TOML text works too. "
    "A task's plan without a name adds subtasks to its own goal."
)


@tool("queue", Right.SPAWN)
def submit_plan(
    call: Call,
    plan: Annotated[dict[str, Any] | str | None, Field(description=_PLAN)] = None,
    path: str | None = None,
    format: str | None = None,
    cwd: str | None = None,
    workers: Annotated[int, Field(ge=0, le=64, description="How many to start, in panes")] = 0,
    notes: str | None = None,
    budget_usd: float | None = None,
    sandbox: bool = False,
    land: Annotated[bool, Field(description="Land it when done, with repairs")] = False,
    tick: bool = False,
    accept_red: bool = False,
    rerun: list[str] | None = None,
    fresh: bool = False,
    dry_run: bool = False,
    request_id: RequestId = None,
    max_chars: MaxChars = REPLY_CHARACTERS,
) -> Reply:
    """Enqueue a graph of tasks, all or none. Each runs in its own checkout, and is merged into the goal's
    branch. Submitting again keeps tasks with the same key; `rerun` replaces some, and `fresh` all."""
    directory = call.path("cwd", cwd).resolve()
    notes = notes and limits.check_text("notes", notes, limits.PAYLOAD_BYTES)
    if path and (call.path("path", path, directory) / "tasks.md").is_file():
        path = str(Path(path, "tasks.md"))
    kept_format: list[str] = []
    if path and not (format or fresh):
        format, kept_format = _format_so_far(call, call.path("path", path, directory), directory)
    source = _source(call, plan, path, format, directory)
    own = call.database.read(call.task_with_history, None) if call.caller.task_id else None
    parent = None if "name" in source.table else own
    if call.caller.authority.is_sandboxed:
        directory = sandboxed.checkout_of(call, parent)
    elif own:
        directory = _checkout_of(call, own, directory)
    compiled = compile_plan(
        source,
        directory,
        workers=workers,
        notes=notes,
        parent=parent,
        sandbox=sandbox,
        join=None if own or fresh else lambda empty: call.database.read(submit.join, empty),
    )
    compiled = replace(compiled, rerun=rerun or (), fresh=fresh, given_budget=Limit(budget_usd))
    compiled = replace(compiled, may_be_partial=path is None, warnings=[*kept_format, *compiled.warnings])
    if tick:
        if not (land and compiled.list_file):
            raise InvalidInput(
                "--tick marks a task list's file when its goal lands. Give such a file, and --land."
            )
        compiled = replace(compiled, list_file=replace(compiled.list_file, ticks=True))
    if land or accept_red:
        require_may_land(call)
    if land:
        compiled = replace(compiled, warnings=[*compiled.warnings, *check_landing(compiled, call.env)])
    compiled = replace(compiled, accept_red=accept_red, land=None if own else land)
    is_limited = call.database.read(is_under_dollar_limit, compiled, call.caller.as_creator)
    warnings = check_agents(compiled, call.settings, call.env, is_limited)
    compiled = replace(compiled, warnings=[*compiled.warnings, *warnings])
    queue = call.queue(parent.queue if parent else call.database.read(submit.queue_of, compiled))
    if workers and any(new.spec and new.spec.is_sandboxed for new in compiled.tasks):
        bwrap.require_for_worker(call.env)
    if not own and any(new.spec and new.spec.isolation == "worktree" for new in compiled.tasks):
        require_redirectable(call.env, Path(compiled.goal.directory))
    if dry_run:
        changes = call.database.read(submit.compare, compiled)
        return _preview(compiled, queue, changes, max_chars, call.is_concise)

    listed = views.concise_list if call.is_concise else partial(views.task_list, brief_if_need_be=True)

    def store(tx: Transaction) -> Reply:
        batch = admitted(call, tx, compiled.tasks, compiled.defaults)
        if parent:
            tasks, added = subtasks.add_under(tx, parent, batch, call.caller.as_creator)
            if call.caller.authority.is_sandboxed and call.readable(tx, tasks) != tasks:
                raise InvalidInput("Another task has the key that a subtask would get. Choose other keys.")
            shown = listed(tasks, max_chars)
            about = {"goalId": parent.goal_id, "queue": parent.queue, "added": added}
            return {
                **about,
                "tasks": shown,
                "warnings": [],
                "cursor": events.latest(tx),
                **_more(shown, tasks),
            }
        done = submit.submit(tx, replace(compiled, tasks=batch), call.caller.as_creator)
        about = {
            "goalId": done.goal.id,
            "queue": call.queue(done.goal.queue),
            "added": done.added,
            **_origin(compiled),
        }
        room = max_chars - views.size([about, done.warnings]) - workers * _PANE_ID_CHARACTERS
        shown = listed(done.tasks, room)
        if call.is_concise and len(done.tasks) > _FEW:
            named = (
                views.view(x, ("key",) if x.state == State.QUEUED else ("key", "state")) for x in done.tasks
            )
            shown = views.fitting(named, room)
        return {
            **about,
            "tasks": shown,
            "warnings": done.warnings,
            "cursor": events.latest(tx),
            **_more(shown, done.tasks),
        }

    reply = call.once(request_id, store)
    stored = call.database.read(_tasks_around, reply["goalId"], parent)
    reply["warnings"] = [*reply["warnings"], *keep_bases(Path(compiled.goal.directory), stored)]
    if (workers or land) and not parent:
        reply["paneIds"] = [
            pane.id for pane in pool.start(call.launcher, _goal(call, reply["goalId"]), call.opener)
        ]
    elif reply["added"] and path is None and not own:
        # The workers of a goal that was done have left.
        reply |= resume_workers(call, [reply["goalId"]], or_as_caller=True)
    return reply


def _tasks_around(tx: Transaction, goal_id: str | None, parent: Task | None) -> list[Task]:
    """The goal's tasks, or the subtasks of a parent that has no goal."""
    if goal_id is None:
        return creators.tasks_of(tx, f"task:{parent.id}") if parent else []
    return queries.of_goal(tx, goal_id)


def _source(
    call: Call, plan: dict[str, Any] | str | None, path: str | None, format: str | None, directory: Path
) -> Source:
    if (plan is None) == (path is None):
        raise InvalidInput("submit_plan needs either `plan` or `path`.")
    if path is not None:
        return Source.from_file(call.path("path", path, directory), path, format)
    if format and not isinstance(plan, str):
        raise InvalidInput("`format` is for a `path`, or a plan given as text. Leave it out.")
    return Source.from_text(plan, "plan", format) if isinstance(plan, str) else Source("plan", plan or {})


def _format_so_far(call: Call, file: Path, directory: Path) -> tuple[str | None, list[str]]:
    """If it is not the one that would be detected. With a warning, the first time."""
    goal = call.database.read(reading.begun, file, directory)
    format = goal and reading.format_to_keep(goal, file)
    if not (goal and format) or format == goal.format:
        return format or None, []
    return format, [
        f"The list is read as {format}, so that {goal.goal_id} goes on with the tasks that it has. "
        "--format or --fresh changes that."
    ]


def _checkout_of(call: Call, task: Task, directory: Path) -> Path:
    """A task's checkout passes on when its attempt ends, so its plan uses the user's checkout instead."""
    if not directory.is_relative_to((call.home.path / reuse.FOLDER).resolve()):
        return directory
    ran_with = subtasks.ran_with(task)
    if ran_with.directory and Path(ran_with.directory).is_dir():
        root = Path(ran_with.directory)
    elif checkout := Checkout.recover(attempts_root(call.home, call.database) / f"{task.id8}-{task.claims}"):
        root = checkout.repository.root
    else:
        return directory
    project = root / (ran_with.project or "")
    return project if project.is_dir() else root


def _origin(compiled: submit.CompiledPlan) -> Reply:
    """Its base, and for a task list the format that it was read as."""
    found = compiled.task_list
    read_as = {"format": found.format.partition(":")[0]} if found else {}
    return views.view(compiled.goal, ("base_branch", "base_commit")) | read_as


def _more(
    shown: Sequence[Reply], tasks: Sequence[Task | NewTask], fix: str = "Other tools take their keys."
) -> Reply:
    left_out = len(tasks) - len(shown)
    return {"more": f"{left_out} tasks are left out. {fix}"} if left_out else {}


def _preview(
    compiled: submit.CompiledPlan, queue: str, changes: submit.Changes, max_chars: int, is_concise: bool
) -> Reply:
    steps: dict[str | Task, int] = {}
    for new in compiled.tasks:
        kept = changes.kept.get(new.key or "")
        if not (kept and kept.state == State.DONE):
            steps[new.key or ""] = 1 + max((steps.get(key, 0) for key in new.depends_on), default=0)

    def preview(new: NewTask) -> Reply:
        kept = changes.kept.get(new.key or "")
        step = {"step": steps[new.key]} if new.key in steps else {}
        spec = views.view(new.spec, _PREVIEWED)
        if is_concise and compiled.task_list:  # The manager has the list, and its tasks share their options.
            spec = {"title": (new.title or "")[:60], **views.view(new.spec, ("expect_change",))}
        return {
            "key": new.key,
            "state": kept.state if kept else "new",
            **step,
            "after": new.depends_on,
            **spec,
        }

    entries = compiled.task_list.entries if compiled.task_list else []
    skipped = [
        {**views.view(one, ("key", "line", "title")), "reason": one.skipped}
        for one in sorted(entries, key=lambda one: (one.skipped == DONE, one.line))
        if one.skipped
    ]
    about = {
        "goalId": changes.goal and changes.goal.id,
        "name": compiled.goal.name,
        "queue": queue,
        **_origin(compiled),
        "mostAtOnce": max(Counter(steps.values()).values(), default=0),
        "skippedCount": len(skipped),
        "skipped": views.fitting(
            (x for x in skipped if not (is_concise and x["reason"] == DONE)), max_chars // 4
        ),
    }
    shown = views.fitting(map(preview, compiled.tasks), max_chars - views.size([about, compiled.warnings]))
    return {
        **about,
        "dryRun": True,
        "tasks": shown,
        "warnings": compiled.warnings,
        **_more(shown, compiled.tasks, "Pass a larger maxChars."),
    }


@tool(None, Right.SPAWN)
def staff_goal(call: Call, goal_id: str) -> Reply:
    """Start workers until a goal's pool is full. `problem` is the output of a worker that keeps failing."""
    goal = _goal(call, goal_id)
    worker_panes = pool.scale(call.launcher, goal, call.opener)
    problem = None if worker_panes else pool.crash_output(call.launcher, goal.queue)
    return {"paneIds": [pane.id for pane in worker_panes], **({"problem": problem} if problem else {})}


@tool(None, Right.WRITE)
def dismiss_workers(call: Call, goal_id: str, only_if_idle: bool = False) -> Reply:
    """Stop the workers in a goal's panes. They save their work and give their tasks back."""
    goal = _goal(call, goal_id)
    return {"paneIds": [pane.id for pane in pool.stop(call.launcher, goal.queue, only_if_idle)]}


def _goal(call: Call, goal_id: str) -> Goal:
    goal = call.database.read(goals.get, goal_id)
    if goal is None:
        raise NotFound(f"No plan was submitted as the goal {goal_id!r}.")
    call.queue(goal.queue)
    return goal
