"""One run of a pipeline: its steps as the tasks of a goal, and a worker for them in this process."""

import fcntl
import hashlib
import json
import logging
import os
import threading
from collections import defaultdict
from collections.abc import Awaitable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlalchemy import select, update

from orchestra import config
from orchestra.core import Orchestra
from orchestra.errors import Conflict, InvalidInput, OrchestraError, did_you_mean
from orchestra.plan import submit
from orchestra.plan.build import MAX_ATTEMPTS
from orchestra.plan.formats.source import Source
from orchestra.queue import control, queries
from orchestra.queue.task import Creator, NewTask, State, Task, Waiting
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import IS_CURRENT, IS_LIVE, tasks
from orchestra.store.sql import among, text
from orchestra.workers import landing
from orchestra.workers.git import Repository
from orchestra.workers.pipeline.code_hash import code_hash, has_changed
from orchestra.workers.pipeline.function import Function
from orchestra.workers.pipeline.graph import REFERENCE, Graph, Node
from orchestra.workers.pipeline.outcome import require_done
from orchestra.workers.pipeline.steps import Call, FanOut, Planned, Step
from orchestra.workers.plans import (
    check_agents,
    check_landing,
    compile_plan,
    is_under_dollar_limit,
    keep_bases,
    new_goal,
)
from orchestra.workers.worker.options import WorkerOptions
from orchestra.workers.worker.work.function import GiveUp
from orchestra.workers.worker.worker import Worker

log = logging.getLogger("orchestra.pipeline")

_MOST_STORED_REFERENCES = 100
_WOULD_RUN = (None, Waiting.DELAY, Waiting.DEPENDENCIES, Waiting.COOLDOWN, Waiting.BUDGET, Waiting.REPAIR)
_CODE_HASHES = select(tasks.c.seq, tasks.c.code_hash).where(queries.IN_GOAL, IS_CURRENT)
_SET_CODE_HASH = update(tasks).where(among(tasks.c.seq, "seqs")).values(code_hash=text("present"))


class Run:
    def __init__(
        self,
        orchestra: Orchestra,
        settings: Source,
        cwd: Path,
        target: Step[Any],
        rerun: Collection[str],
        functions: Iterable[Function[..., Any]],
    ) -> None:
        """`settings` is the top level of a plan: the name, and the defaults for commands and agents."""
        self._orchestra, self._database = orchestra, orchestra.database
        self._settings = settings
        self._cwd = cwd
        self._target = target
        self._rerun = rerun
        self._graph = Graph([target])
        self._growing = threading.Lock()
        self._plan = self._empty_plan()
        self._queue = self._database.read(submit.queue_of, self._plan)
        self._goal_id = ""
        self._warned: set[str] = set()
        # Now, before a step changes a value or the user edits a file.
        self._code_hashes = {function: code_hash(function.function) for function in functions}

    def finish(self, fresh: bool, options: WorkerOptions, land: bool = False) -> Any:
        if land:
            self._warn(check_landing(self._plan, os.environ))
        queue = self._orchestra.queue(self._queue)
        options = {**options, "validate": self._graph.validate}
        worker = Worker(queue, self._perform, **options)
        with self._alone():
            self._submit(self._graph.grow(), fresh)
            self._reopen_fan_outs()
            self._check_rerun()
            self._database.write(self._cancel_leftovers)
            worker.run()
            value = self._graph.value(self._target, self._database.read(self._final_results))
            if land:
                landing.land(self._orchestra, self._goal_id, repair=True, jobs=options.get("count", 1))
                self._database.read(self._final_results)  # A step may have failed its repair.
            return value

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Two runs would claim each other's steps, which only their own process knows."""
        name = hashlib.sha256(self._queue.encode()).hexdigest()[:16]
        with open(self._orchestra.home.run_file(f"pipeline-{name}.lock"), "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Conflict(
                    f"The pipeline {self._plan.goal.name!r} is running here already. "
                    "Wait for it, or give this one another name."
                ) from None
            try:
                yield
            finally:
                # A step may have forked, and its child would go on holding the lock.
                fcntl.flock(lock, fcntl.LOCK_UN)

    def _empty_plan(self) -> submit.CompiledPlan:
        repository = Repository.find(self._cwd)
        if repository is None or repository.has("HEAD") or self._settings.table.get("base"):
            return self._compile([])
        # A plan needs a first commit, but functions do not, and a new project has none.
        return submit.CompiledPlan(new_goal(self._settings.table["name"], repository.root), [])

    def _compile(self, planned: Sequence[Mapping[str, Any]]) -> submit.CompiledPlan:
        table = {**self._settings.table, "task": list(planned)}
        return compile_plan(replace(self._settings, table=table), self._cwd, may_be_empty=True)

    def _new_tasks(self, nodes: Sequence[Node]) -> Iterator[NewTask]:
        planned = [{**one.step.fields, "key": one.key} for one in nodes if isinstance(one.step, Planned)]
        by_key = {}
        if planned:
            plan = self._compile(planned)
            settings = config.load(self._orchestra.home)
            is_limited = self._orchestra.database.read(is_under_dollar_limit, plan, Creator())
            self._warn([*plan.warnings, *check_agents(plan, settings, os.environ, is_limited)])
            by_key = {new.key: new for new in plan.tasks}
        for node in nodes:
            if new := by_key.get(node.key):
                # The branch may have moved since the run began.
                spec = new.spec and replace(new.spec, base=self._plan.goal.base_commit or new.spec.base)
                yield replace(new, depends_on=node.after, spec=spec)
            else:
                attempts = None
                if isinstance(node.step, Call):
                    node.step.function.check_annotations()
                    attempts = node.step.function.max_attempts
                yield NewTask(
                    _stored_payload(node),
                    key=node.key,
                    title=node.step.name,
                    kind="function",
                    max_attempts=attempts or MAX_ATTEMPTS,
                    depends_on=node.after,
                )

    def _submit(self, nodes: Sequence[Node], fresh: bool = False) -> None:
        rerun = [node.key for node in nodes if node.key in self._rerun or node.step.name in self._rerun]
        plan = replace(self._plan, tasks=list(self._new_tasks(nodes)), rerun=rerun, fresh=fresh)
        hashes = {node.key: self._code_hash(node.step) for node in nodes if isinstance(node.step, Call)}
        try:
            self._goal_id, stored = self._database.write(_submit_and_retry, plan, hashes)
        except Conflict as error:
            raise Conflict(f"{error} In Python, pass rerun=[KEY] or fresh=True to `run`.") from None
        self._warn(keep_bases(Path(plan.goal.directory), stored))

    def _code_hash(self, call: Call) -> str:
        if call.function not in self._code_hashes:
            self._code_hashes[call.function] = code_hash(call.function.function)
        return self._code_hashes[call.function]

    def _warn(self, warnings: Sequence[str]) -> None:
        for warning in set(warnings) - self._warned:
            self._warned.add(warning)
            log.warning("%s", warning)

    def _reopen_fan_outs(self) -> None:
        """Those that an earlier run opened: their tasks are done, and will not run again."""
        while True:
            stored = self._database.read(self._results)
            done = [node.step for node in self._graph.unopened() if node.key in stored]
            if not done:
                return
            for fan in done:
                assert isinstance(fan, FanOut)
                self._graph.open(fan, stored)
            self._submit(self._graph.grow())

    def _check_rerun(self) -> None:
        known = {name for node in self._graph.nodes.values() for name in (node.key, node.step.name)}
        for name in self._rerun:
            # What a fan-out has yet to make cannot be known.
            if name not in known and not self._graph.unopened():
                raise InvalidInput(f"This run has no step {name!r} to rerun.{did_you_mean(name, known)}")

    def _cancel_leftovers(self, tx: Transaction) -> None:
        """An interrupted run with other arguments left them. A run that needs them again retries them."""
        query = queries.selecting(tasks.c.queue == self._queue, IS_LIVE, tasks.c.creator.is_(None))
        unwanted = [
            task.seq
            for task in queries.load(tx, query)
            if task.waiting in _WOULD_RUN and not self._is_wanted(task)
        ]
        control.cancel_live(tx, unwanted, "The pipeline was run again without this step.")

    def _is_wanted(self, task: Task) -> bool:
        return task.goal_id == self._goal_id and task.key in self._graph.nodes

    def _results(self, tx: Transaction) -> dict[str, str]:
        done = (task for task in queries.of_goal(tx, self._goal_id) if task.state == State.DONE)
        return {task.name: task.result or "" for task in done}

    def _final_results(self, tx: Transaction) -> dict[str, str]:
        require_done(tx, list(filter(self._is_wanted, queries.of_goal(tx, self._goal_id))))
        return self._results(tx)

    def _perform(self, task: Task) -> str | Awaitable[str]:
        step = self._graph.nodes[task.name].step if self._is_wanted(task) else None
        if isinstance(step, Call):
            return step.function.perform(self._arguments(task))
        if not isinstance(step, FanOut):
            raise GiveUp("It is no step of the run whose worker claimed it.")
        try:
            with self._growing:
                count = self._graph.open(step, self._database.read(self._results))
                self._submit(self._graph.grow())
        except OrchestraError as error:
            raise GiveUp(str(error)) from error
        return str(count)

    def _arguments(self, task: Task) -> dict[str, Any]:
        parents = self._database.read(queries.parents, task) if task.depends_on else []
        stored = {parent.name: parent.result or "" for parent in parents}

        def filled(table: dict[str, Any]) -> Any:
            key = table.get(REFERENCE)
            if not isinstance(key, str) or key not in stored:
                return table
            return json.loads(stored[key]) if self._graph.nodes[key].step.is_json else stored[key]

        return dict(json.loads(self._graph.nodes[task.name].payload, object_hook=filled)["arguments"])


def _stored_payload(node: Node) -> str:
    """A task's row is written again whenever one of its dependencies ends, so it has to stay small."""
    if not node.payload or len(node.after) <= _MOST_STORED_REFERENCES:
        return node.payload
    return json.dumps({"function": node.step.name, "arguments": f"from {len(node.after):,} steps"})


def _submit_and_retry(
    tx: Transaction, plan: submit.CompiledPlan, hashes: Mapping[str, str]
) -> tuple[str, list[Task]]:
    """Running again gives what failed new attempts: its cause may have been fixed meanwhile."""
    tx.lock(f"goal:{plan.goal.name}")
    wanted = {new.key for new in plan.tasks}
    before = submit.compare(tx, replace(plan, tasks=[], rerun=()))
    kept = before.kept
    if rerun := {*plan.rerun, *_outdated(tx, before, hashes)}:
        plan = replace(plan, rerun=rerun)
        kept = submit.compare(tx, replace(plan, tasks=[one for one in plan.tasks if one.key in rerun])).kept
    # A function's key says all about its task, except for attempts, which need no rerun to change.
    plan = replace(plan, tasks=[one for one in plan.tasks if one.spec or one.key not in kept])
    goal_id = submit.submit(tx, plan, Creator()).goal.id
    stored = queries.of_goal(tx, goal_id)
    _record_code(tx, goal_id, stored, hashes)
    for task in stored:
        if (
            task.state.has_failed
            and task.key in wanted
            and not (task.is_rejected or task.waiting == Waiting.DROPPED)
        ):
            control.retry(tx, task)
    return goal_id, stored


def _outdated(tx: Transaction, before: submit.Changes, hashes: Mapping[str, str]) -> list[str]:
    """The keys of the steps whose results come from other code."""
    recorded: dict[int, str | None] = (
        dict(tx.rows(_CODE_HASHES, goal_id=before.goal.id)) if before.goal else {}
    )
    done = {key: task for key, task in before.kept.items() if key in hashes and task.state == State.DONE}
    return [key for key, task in done.items() if has_changed(recorded[task.seq], hashes[key])]


def _record_code(tx: Transaction, goal_id: str, stored: Iterable[Task], hashes: Mapping[str, str]) -> None:
    """Also for a result that has no hash yet, so that the next edit is noticed."""
    recorded: dict[int, str | None] = dict(tx.rows(_CODE_HASHES, goal_id=goal_id))
    seqs: defaultdict[str, list[int]] = defaultdict(list)
    for task in stored:
        if (present := hashes.get(task.name)) and present != recorded[task.seq]:
            seqs[present].append(task.seq)
    for present, alike in seqs.items():
        tx.run(_SET_CODE_HASH, seqs=alike, present=present)
