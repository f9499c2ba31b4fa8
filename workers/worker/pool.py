"""Workers in panes: starting them, replacing those that crash, and giving a goal its workers back."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestra.errors import OrchestraError
from orchestra.home import write_private
from orchestra.org import tokens
from orchestra.queue import branches, goals, graph, queries, worker_registry
from orchestra.queue.goals import Goal
from orchestra.queue.task import State, Waiting
from orchestra.store.engine import Transaction
from orchestra.workers.panes.control.launch import Launcher, NewPane, Opener, Opening
from orchestra.workers.process.daemon import python_module
from orchestra.workspace import panes
from orchestra.workspace.panes import LONGEST_LABEL, Pane

log = logging.getLogger("orchestra.server")

MAX_RESTARTS = 5


def worker_pane(
    opener: Opener, queue: str, number: int | None, arguments: Sequence[str], look: NewPane
) -> NewPane:
    """A pane that runs `orchestra worker`. `number` tells it from the queue's others."""
    python, *module = python_module("orchestra")
    name, suffix = ([f"--worker=w{number}"], f"#{number}") if number else ([], "")
    parent = {"parent": opener.caller.pane_id} if opener.caller.pane_id else {}
    return replace(
        look,
        command=python,
        args=[*module, "worker", f"--queue={queue}", *name, *arguments],
        label=f"workers:{queue}"[: LONGEST_LABEL - len(suffix)] + suffix,
        meta={"role": "worker", "task": f"queue:{queue}", **parent, **look.meta},
        queue=queue,
    )


def _pool(tx: Transaction, site: str, queue: str) -> list[Pane]:
    return [pane for pane in panes.open_panes(tx, site) if pane.queue == queue]


def _has_given_up(pane: Pane) -> bool:
    return not pane.on_duty and pane.restarts >= MAX_RESTARTS


def restart_crashed(launcher: Launcher) -> None:
    """Start again the workers that crashed, and close the panes of those that finished."""
    with launcher.exclusively():
        workers = [pane for pane in launcher.database.read(panes.open_panes, launcher.site) if pane.queue]
        processes = launcher.host.processes(pane.id for pane in workers)
        for pane in workers:
            if processes[pane.id].status == "exited":
                _after_exit(launcher, pane.id, processes[pane.id].exit_code)


def _after_exit(launcher: Launcher, pane_id: str, exit_code: int | None) -> None:
    # Read after the exit was seen: a worker goes off duty just before it exits.
    pane = launcher.database.read(panes.get, launcher.site, pane_id)
    if pane is None or _has_given_up(pane):
        return
    queue, lost_its_host = pane.queue or "", exit_code is None
    if lost_its_host and pane.id in {
        one.pane_id for one in launcher.database.read(worker_registry.serving, queue)
    }:
        # Its terminal hung up, and it is still saving its work.
        return
    has_work = launcher.database.read(graph.can_go_on, queue)
    if (exit_code == 0 and not pane.on_duty) or (lost_its_host and not has_work):
        launcher.close([pane])
        forget_finished(launcher, queue)
    elif pane.restarts >= MAX_RESTARTS or not has_work or not (pane.on_duty or lost_its_host):
        # Its pane stays open, so that its last output can be read.
        launcher.database.write(panes.change, pane, on_duty=0, restarts=MAX_RESTARTS)
    else:
        launcher.database.write(panes.change, pane, on_duty=1, restarts=pane.restarts + 1)
        try:
            launcher.relaunch(pane)
        except (OrchestraError, OSError) as error:
            log.warning("The worker in pane %s crashed, and cannot be started again: %s", pane.id, error)


def start(launcher: Launcher, goal: Goal, opener: Opener) -> list[Pane]:
    """Bring a goal up to its number of workers, adopting those that live and replacing those that gave up."""
    starter = {"token_id": opener.caller.token_id, "subject": opener.caller.subject, "env": dict(opener.env)}
    write_private(_starter_file(launcher, goal.id), json.dumps(starter))
    restart_crashed(launcher)
    launcher.close(list(filter(_has_given_up, launcher.database.read(_pool, launcher.site, goal.queue))))
    return scale(launcher, goal, opener)


def scale(launcher: Launcher, goal: Goal, opener: Opener, only_if_staffed: bool = False) -> list[Pane]:
    """Safe to call in a loop: a worker that gave up keeps its place, so restarts have a limit."""

    def store(tx: Transaction) -> Opening | None:
        worker_panes = _pool(tx, launcher.site, goal.queue)
        taken = [pane.label for pane in worker_panes if pane.on_duty or _has_given_up(pane)]
        room = _wanted(tx, goal) - len(taken)
        is_dismissed = only_if_staffed and not any(pane.on_duty for pane in worker_panes)
        if room <= 0 or is_dismissed or not graph.can_go_on(tx, goal.queue):
            return None
        look = NewPane(cwd=goal.directory, subtitle=goal.name)
        full = [worker_pane(opener, goal.queue, n, [], look) for n in range(1, goal.workers + 1)]
        return launcher.store(tx, opener, [new for new in full if new.label not in taken][:room])

    restart_crashed(launcher)
    with launcher.exclusively():
        if opening := launcher.database.write(store):
            launcher.start(opening)
    return [pane for pane in launcher.database.read(_pool, launcher.site, goal.queue) if pane.on_duty]


def _wanted(tx: Transaction, goal: Goal) -> int:
    """No more workers than tasks, since each takes a while to start and slows the start of the others."""
    return graph.count_live(tx, goal.queue, goal.workers)


def grow(launcher: Launcher) -> None:
    """Give more workers to the goals that are being worked on, and have gained tasks since they began."""

    def short_of_workers(tx: Transaction) -> list[Goal]:
        sizes = Counter(pane.queue for pane in panes.open_panes(tx, launcher.site) if pane.queue)
        found = (goal for queue in sizes for goal in goals.of_group(tx, "queue", queue))
        return [goal for goal in found if goal.workers > sizes[goal.queue] < _wanted(tx, goal)]

    for goal in launcher.database.read(short_of_workers):
        if opener := opener_of(launcher, goal.id):
            scale(launcher, goal, opener, only_if_staffed=True)


def resume_workers(launcher: Launcher, goal_id: str | None, otherwise: Opener | None = None) -> list[Pane]:
    """Give a goal its workers back, as whoever last ran it here. A goal that was done has forgotten that."""
    goal = launcher.database.read(goals.get, goal_id) if goal_id else None
    if goal is None:
        return []
    if opener := opener_of(launcher, goal.id):
        return start(launcher, goal, opener)
    is_ours = goal.workers and goal.host == worker_registry.this_host()
    return start(launcher, goal, otherwise) if otherwise and is_ours else []


def had_workers_here(launcher: Launcher, goal_id: str) -> bool:
    return _starter_file(launcher, goal_id).exists()


def opener_of(launcher: Launcher, goal_id: str) -> Opener | None:
    """Whoever last ran the goal here, with their environment."""
    goal = launcher.database.read(goals.get, goal_id)
    if goal is None or not had_workers_here(launcher, goal_id):
        return None
    starter = json.loads(_starter_file(launcher, goal.id).read_text())
    caller = replace(launcher.database.read(tokens.holder, starter["token_id"]), subject=starter["subject"])
    return Opener(caller, Path(goal.directory), starter["env"])


def stop(launcher: Launcher, queue: str, only_if_idle: bool = False) -> list[Pane]:
    """Stop a queue's workers. They save their work and give their tasks back."""
    with launcher.exclusively():
        # Under the lock, or a retry could count on the very workers that are about to be stopped.
        if only_if_idle and launcher.database.read(graph.can_go_on, queue):
            return []
        worker_panes = launcher.database.read(_pool, launcher.site, queue)
        for pane in worker_panes:
            launcher.database.write(panes.change, pane, on_duty=0)
    launcher.close(worker_panes)
    forget_finished(launcher, queue)
    return worker_panes


def crash_output(launcher: Launcher, queue: str) -> str | None:
    """If a queue has work, and its workers have all given up, the screen of the last one."""
    worker_panes, has_work = launcher.database.read(
        lambda tx: (_pool(tx, launcher.site, queue), graph.can_go_on(tx, queue))
    )
    given_up = list(filter(_has_given_up, worker_panes))
    if not has_work or not given_up or any(pane.on_duty for pane in worker_panes):
        return None
    return launcher.host.read_screen(given_up[-1].id).text or "It printed nothing."


def forget_finished(launcher: Launcher, queue: str) -> None:
    """The file holds a caller's environment, so it goes once its goal has nothing left to retry or land."""
    for goal in launcher.database.read(goals.of_group, "queue", queue):
        if had_workers_here(launcher, goal.id) and launcher.database.read(_is_over, goal.id):
            _starter_file(launcher, goal.id).unlink(missing_ok=True)


def _is_over(tx: Transaction, goal_id: str) -> bool:
    branch = branches.get(tx, goal_id)
    return not (branch and branch.land_when_done) and all(
        task.state == State.DONE or task.waiting == Waiting.DROPPED for task in queries.of_goal(tx, goal_id)
    )


def tokens_in_use(launcher: Launcher) -> set[str]:
    """A goal gets its workers back with the token of whoever last ran it."""
    return {
        json.loads(file.read_text())["token_id"] for file in launcher.home.path.glob("recipes/goal-*.json")
    }


def _starter_file(launcher: Launcher, goal_id: str) -> Path:
    """It says who last ran the goal here, and in what environment."""
    name = hashlib.sha256(f"{launcher.database.id}{goal_id}".encode()).hexdigest()[:16]
    return launcher.home.folder("recipes") / f"goal-{name}.json"
