"""Reviewing a goal on the page: its outcome, its commits, and sending comments back."""

import os
import re
from collections import Counter
from typing import Annotated

from pydantic import Field

from orchestra import limits
from orchestra.errors import Conflict, InvalidInput, NotFound
from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import Natural, Positive, Reply, tool
from orchestra.integrations.tools.tasks import landing
from orchestra.integrations.tools.tasks.changes import in_branch_order
from orchestra.integrations.tools.tasks.control import resume_workers
from orchestra.integrations.tools.tasks.overviews import need_details
from orchestra.integrations.tools.tasks.page import PAGE_TASKS, task_rows
from orchestra.integrations.tools.tasks.page_landing import is_news, last_landings
from orchestra.org.authority import Right
from orchestra.plan.redo import redo_all
from orchestra.queue import branches, budgets, goal_states, goals, graph, progress, queries, versions
from orchestra.queue.explain import explain
from orchestra.queue.receipt import Receipt, receipt_of
from orchestra.queue.task import State, Task, Waiting
from orchestra.store.engine import Transaction
from orchestra.workers.integrate import messages
from orchestra.workers.integrate.choice import choose
from orchestra.workers.integrate.goal_branch import refresh
from orchestra.workspace import panes
from orchestra.workspace.spec import Part

_QUOTED_CHARACTERS = 200
_SUMMARY_CHARACTERS = 600
_CONTROLS = re.compile(r"[\0-\x08\n-\x1f\x7f-\x9f\u2028\u2029]")


@tool(None, Right.READ)
def get_goal_outcome(call: Call, goal_id: str) -> Reply:
    """What of a goal is ready to land, what needs a person, what it cost, and how its landing goes."""
    # Before the tasks are read, so that a landing's result never comes with tasks from before it.
    landings = last_landings(call)

    def look(tx: Transaction) -> Reply:
        found, tasks = call.goal(tx, goal_id)
        goal, branch, counts = goals.get(tx, found), branches.get(tx, found), progress.count(tasks)
        commits, held = in_branch_order(tx, found, tasks), _held(tasks)
        ready = [receipt_of(task) for task in commits if task.branch and task.id not in held]
        stands = progress.measure(tx, tasks, None)
        staffed = {pane.queue for pane in panes.open_panes(tx, call.services.site) if pane.on_duty}
        needs = [
            (task, why)
            for task, why in progress.needs(tx, stands)
            # Workers that are starting have yet to register.
            if not (why.remedy and why.remedy.action == "start-workers" and task.queue in staffed)
        ]
        stuck = [t for t in tasks if t.waiting == Waiting.APPROVAL or t.state in (State.FAILED, State.DEAD)]
        stamp, state = views.done_stamp(tasks), goal_states.of(tx, {found: counts})[found]
        last = landings.get(found)
        return {
            **(views.view(goal) if goal else {"id": found, "name": found}),
            **(views.view(branch, ("land_when_done", "landing_error")) if branch else {}),
            **({"landing": last} if last and is_news(last, stamp, state) else {}),
            "state": state,
            "paused": found in queries.paused(tx, "goal"),
            "counts": dict(counts),
            "dropped": sum(task.waiting == Waiting.DROPPED for task in tasks),
            "settled": stands.settled,
            "bill": views.view(budgets.get(tx, f"goal:{found}")),
            "doneStamp": stamp,
            "branchVersion": branch and branch.version,
            "commits": len(commits),
            "landed": sum(not task.branch for task in commits),
            "held": sum(bool(task.branch) and task.id in held for task in commits),
            "ready": {
                "commits": len(ready),
                "insertions": sum(one.insertions for one in ready),
                "deletions": sum(one.deletions for one in ready),
                "flags": Counter(flag for one in ready for flag in _flags(one)),
            },
            "needsYou": [need_details(*need) for need in needs],
            "needsLeftOut": len({t.id for t in (*stuck, *stands.asking)} - {task.id for task, _ in needs}),
        }

    return call.database.read(look)


def _held(tasks: list[Task]) -> dict[str, str]:
    """Why a landing would leave tasks out, by their ids."""
    return {one.task.id: one.reason for one in choose(tasks, (), (), by_person=True).left_out}


def _flags(receipt: Receipt) -> list[str]:
    flags = {
        "flaky": receipt.flaky,
        "repaired": receipt.repairs,
        "edited-tests": receipt.edited_tests,
        "unverified": not receipt.check,
        "accepted-red": receipt.accepted_red,
    }
    return [name for name, is_set in flags.items() if is_set]


@tool(None, Right.READ)
def list_goal_tasks(call: Call, goal_id: str, commits: bool = True, start: Natural = 0) -> Reply:
    """Fifty of a goal's commits in the order of its branch, or else of its other tasks."""

    def look(tx: Transaction) -> Reply:
        found, tasks = call.goal(tx, goal_id)
        part = slice(start, start + PAGE_TASKS)
        if not commits:
            others = [task for task in tasks if not (task.state == State.DONE and task.commit)]
            return {"tasks": task_rows(tx, others[part])}
        shown, held = in_branch_order(tx, found, tasks, part), _held(tasks)
        rows = zip(shown, task_rows(tx, shown), strict=True)
        return {"tasks": [row | _commit_view(tx, task, held.get(task.id)) for task, row in rows]}

    return call.database.read(look)


def _earlier_cost(tx: Transaction, task: Task) -> float:
    earlier = versions.predecessor(tx, task)
    if earlier is None:
        return 0.0
    return (receipt_of(queries.with_history(tx, earlier)).cost_usd or 0.0) + _earlier_cost(tx, earlier)


def _commit_view(tx: Transaction, task: Task, held: str | None) -> Reply:
    receipt, said = receipt_of(task), (task.result or "").strip()
    return {
        "title": messages.subject_of(task.title, task.spec.prompt if task.spec else None, task.name)[:200],
        "summary": "" if said == "ok" else said[:_SUMMARY_CHARACTERS],
        "receipt": views.receipt_view(receipt),
        "flags": _flags(receipt),
        "earlierUsd": _earlier_cost(tx, task) if receipt.runs else 0.0,
        "wasSentBack": bool(task.spec and task.spec.redo_from),
        **({"held": held} if held and task.branch else {}),
    }


@tool(None, Right.READ)
def get_task_standing(call: Call, task_id: str) -> Reply:
    """Why a task is where it is, what depends on it, and its earlier and later versions."""

    def look(tx: Transaction) -> Reply:
        task = call.task(tx, task_id)
        below = list(graph.below(tx, [task.seq]))
        current = sorted(set(below) - versions.replaced_among(tx, below))
        related = {"successor": versions.successor(tx, task), "reviewed": versions.reviewed(tx, task)}
        return {
            **task_rows(tx, [task])[0],
            **need_details(task, explain(tx, task)),
            **{f"{name}Id": one.id for name, one in related.items() if one},
            "descendants": len(current),
            "firstDescendants": [one.name for one in call.readable(tx, queries.by_seqs(tx, current[:10]))],
        }

    return call.database.read(look)


class Comment(Part):
    """On a task's line, or with no path on the task as a whole."""

    task_id: str
    body: Annotated[str, Field(pattern=r"\S")]
    path: str | None = None
    line: Positive | None = None
    removed: bool = False
    # The text of the line.
    code: str = ""

    def __str__(self) -> str:
        if self.path is None:
            return self.body.strip()
        # The file's name and its code must not pass for the reviewer's words by starting a line.
        path, code = (_CONTROLS.sub(" ", text) for text in (self.path, self.code))
        where = f"{path}:{self.line}" if self.line else path
        was = " (a line that you removed)" if self.removed else ""
        quote = f"\n> {code.strip()[:_QUOTED_CHARACTERS]}" if self.line else ""
        return f"{where}{was}{quote}\n{self.body.strip()}"


@tool(None, Right.SPAWN)
def send_review(call: Call, comments: list[Comment], revive: str | None = None) -> Reply:
    """Send the tasks that have comments back in one redo. Each gets its own, with file and line. Those on
    a replaced task go to its successor. A dropped task is refused, unless `revive` is its id."""
    call.caller.require_person("Sending a review")
    if not comments:
        raise InvalidInput("The review has no comments. Say what should be different.")

    def send_back(tx: Transaction) -> tuple[list[Task], dict[str, Task]]:
        by_task: dict[Task, list[str]] = {}
        for comment in sorted(comments, key=lambda one: (one.path or "", one.line or 0)):
            named = call.task(tx, comment.task_id)
            task = versions.successor(tx, named) or named
            note = "" if task is named else "On an earlier version of your work: "
            by_task.setdefault(task, []).append(f"{note}{comment}")
        for task, said in by_task.items():
            limits.check_text(f"The feedback for {task.name}", "\n\n".join(said), limits.ERROR_CHARACTERS)
            if task.waiting == Waiting.DROPPED and task.id != revive:
                raise Conflict(
                    f"Task {task.name} was dropped, and its comments would bring it back. "
                    "Delete them, or send it back from its own page."
                )
        return list(by_task), redo_all(tx, [(task, "\n\n".join(said)) for task, said in by_task.items()])

    sent, successors = call.database.write(send_back)
    goal_ids = dict.fromkeys(task.goal_id for task in successors.values())
    problems = [problem for goal_id in goal_ids if goal_id and (problem := refresh(call.database, goal_id))]
    return {
        "successors": {task.id: successors[task.id].id for task in sent},
        "descendants": len(successors) - len(sent),
        **({"warning": problems[0]} if problems else {}),
        **resume_workers(call, goal_ids, or_as_caller=True),
    }


@tool(None, Right.SPAWN)
def start_workers(call: Call, goal_id: str) -> Reply:
    """Start workers for a goal that has none, on this machine."""
    call.caller.require_person("Starting a goal's workers")
    goal = call.database.read(lambda tx: goals.get(tx, call.goal(tx, goal_id)[0]))
    if goal is None or not os.path.isdir(goal.directory):
        raise NotFound(
            f"The goal {goal_id} has no plan's folder here. Start `orchestra worker` where it has."
        )
    return {"paneIds": [pane.id for pane in landing.ensure_workers(call, goal)]}
