"""Checks the queue's guarantees against the tasks' history, the events, git and the journal."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from orchestra import events
from orchestra.integrations.selftest.scratch import Entry, Scratch
from orchestra.queue import queries
from orchestra.queue.task import Outcome, State, Task
from orchestra.store.engine import Transaction

_ENDINGS = ("acked", "nacked", "released", "expired", "excused")


@dataclass(frozen=True)
class History:
    tasks: Sequence[Task]
    events: Sequence[events.Event]
    journal: Sequence[Entry]

    @cached_property
    def by_id(self) -> dict[str, Task]:
        return {task.id: task for task in self.tasks}

    @cached_property
    def by_key(self) -> dict[str, Task]:
        return {task.name: task for task in self.tasks}

    @cached_property
    def lines(self) -> dict[tuple[str, str, int | None], int]:
        """Where each kind of entry of each attempt stands in the journal."""
        return {entry[:3]: line for line, entry in enumerate(self.journal)}

    def entries(self, kind: str) -> Iterator[tuple[Entry, Task]]:
        for entry in self.journal:
            if entry.kind == kind and entry.name in self.by_key:
                yield entry, self.by_key[entry.name]

    def parents(self, task: Task) -> list[Task]:
        return [self.by_id[parent] for parent in task.depends_on if parent in self.by_id]


@dataclass(frozen=True)
class Evidence(History):
    """Of the tasks that belong to no goal."""

    # Each ref's commit, and the files of each such commit and of each tree that was kept.
    refs: Mapping[str, str]
    files: Mapping[str, set[str]]

    @classmethod
    def gather(cls, scratch: Scratch) -> Self:
        def read(tx: Transaction) -> tuple[list[Task], list[events.Event]]:
            tasks = [queries.with_history(tx, task) for task in queries.page(tx, scratch.queue)]
            return tasks, events.read(tx, limit=2**62, queue=scratch.queue)

        with scratch.open() as orchestra:
            tasks, logged = orchestra.database.read(read)
        listing = scratch.git.run("for-each-ref", "--format=%(refname) %(objectname)")
        refs = dict(line.split() for line in listing.splitlines())
        files = {
            one: set(scratch.git.records("ls-tree", "--name-only", "-z", one)) for one in {*refs.values()}
        }
        for tree in (attempt.kept_tree for task in tasks for attempt in task.history):
            if tree and os.path.isdir(tree):
                files[tree] = set(os.listdir(tree))
        return cls(tasks, logged, scratch.journal.read(), refs, files)

    @cached_property
    def done(self) -> list[Task]:
        return [task for task in self.tasks if task.state == State.DONE]

    def inherited_work(self, task: Task) -> set[str]:
        """The files of its ancestors' accepted attempts."""
        work = set()
        for parent in self.parents(task):
            work |= self.inherited_work(parent)
            if ("wrote", parent.name, parent.fencing_token) in self.lines:
                work.add(f"{parent.name}.{parent.fencing_token}")
        return work


def tasks_lost(evidence: Evidence) -> Iterator[str]:
    stored = Counter(task.name.partition("-")[0] for task in evidence.tasks)
    for kind, graph, size, _ in evidence.journal:
        if kind == "added" and not stored[graph]:
            yield f"The enqueue of {graph} returned, but none of its {size} tasks is stored."
        if kind == "adding" and stored[graph] not in (0, size):
            yield f"{stored[graph]} of the {size} tasks of {graph} are stored."
    for task in evidence.tasks:
        if task.state != State.DONE:
            yield f"{task.name} ended up {task.state}. {task.error or task.waiting or ''}".strip()
        elif ("finished", task.name, task.fencing_token) not in evidence.lines:
            yield f"{task.name} is done, but the command of its accepted attempt never finished."


def _is_sent_back(event: events.Event) -> bool:
    """Only a goal's task can be, and it may then complete once more."""
    return event.type == "reopened" and event.goal_id is not None


def completed_twice(history: History) -> Iterator[str]:
    done: set[str | None] = set()
    twice: set[str | None] = set()
    reopenings: Counter[str | None] = Counter()
    for event in history.events:
        if event.type == "acked":
            (twice if event.task_id in done else done).add(event.task_id)
        elif _is_sent_back(event) and event.task_id in done:
            done.remove(event.task_id)
            reopenings[event.task_id] += 1
    for task in history.tasks:
        accepted = sum(attempt.outcome == Outcome.DONE for attempt in task.history)
        if task.id in twice or accepted > 1 + reopenings[task.id]:
            yield f"{task.name} was completed again, though it was not sent back."


def leases_broken(history: History) -> Iterator[str]:
    holders: dict[str | None, int | None] = {}
    for event in history.events:
        if event.type == "claimed":
            if holders.get(event.task_id):
                yield f"Event {event.seq} gave a second lease on {event.task_id}."
            holders[event.task_id] = event.attempt
        elif event.type in _ENDINGS and holders.pop(event.task_id, None) != event.attempt:
            yield f"Event {event.seq} ({event.type}) ended a lease that {event.task_id} did not have."


def stale_writes_accepted(evidence: Evidence) -> Iterator[str]:
    for entry, task in evidence.entries("accepted"):
        yield f"{task.name} took a late {entry.rest[0]} under the token {entry.number}."
    yield from leases_broken(evidence)
    for task in evidence.done:
        if task.result != str(task.fencing_token):
            yield f"{task.name} is done under the token {task.fencing_token}, but says {task.result}."
        if task.branch and evidence.refs.get(f"refs/heads/{task.branch}", task.commit) != task.commit:
            yield f"The branch {task.branch} is not at the accepted commit of {task.name}."


def claimed_early(history: History) -> Iterator[str]:
    acked = set()
    for event in history.events:
        task = history.by_id.get(event.task_id or "")
        if event.type == "acked":
            acked.add(event.task_id)
        elif _is_sent_back(event):
            acked.discard(event.task_id)
        elif event.type == "claimed" and task and not acked.issuperset(task.depends_on):
            yield f"Attempt {event.attempt} of {task.name} was claimed before its dependencies' acks."


def started_early(evidence: Evidence) -> Iterator[str]:
    yield from claimed_early(evidence)
    for entry, task in evidence.entries("started"):
        for parent in evidence.parents(task):
            finished = evidence.lines.get(("finished", parent.name, parent.fencing_token))
            if finished is None or finished > evidence.lines[entry[:3]]:
                yield f"{task.name} started under the token {entry.number} before {parent.name} finished."


def started_without_code(evidence: Evidence) -> Iterator[str]:
    for entry, task in evidence.entries("started"):
        if missing := evidence.inherited_work(task) - set(entry.rest):
            yield f"{task.name} started under the token {entry.number} without {min(missing)}."
    for task in evidence.done:
        files = evidence.files.get(task.head or "")
        if files is not None and (missing := evidence.inherited_work(task) - files):
            yield f"The accepted commit of {task.name} lacks {min(missing)}."


def work_gone(evidence: Evidence) -> Iterator[str]:
    """Work counts as kept only where `show` would lead a person to it."""
    files = defaultdict(set, evidence.files)
    ours = {commit for ref, commit in evidence.refs.items() if ref.startswith("refs/orchestra/")}
    for entry, task in evidence.entries("wrote"):
        places = [task.commit if task.commit in ours else None]
        if entry.number != task.fencing_token:
            for attempt in task.history:
                places += [evidence.refs.get(attempt.saved_ref or ""), attempt.kept_tree]
        if not any(f"{task.name}.{entry.number}" in files[place] for place in places if place):
            yield f"The work of {task.name} under the token {entry.number} is under no ref that it names."
    for task in evidence.done:
        if task.branch and f"refs/heads/{task.branch}" not in evidence.refs:
            yield f"The branch {task.branch} of {task.name} is missing, even after gc."


CHECKS = {
    "tasksLost": tasks_lost,
    "completedTwice": completed_twice,
    "staleWritesAccepted": stale_writes_accepted,
    "startedEarly": started_early,
    "startedWithoutCode": started_without_code,
    "workGone": work_gone,
}


def check(evidence: Evidence) -> dict[str, list[str]]:
    return {name: list(find(evidence)) for name, find in CHECKS.items()}
