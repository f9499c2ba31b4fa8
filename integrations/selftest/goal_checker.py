"""Whether each change is on its goal's branch and on main exactly once, and was checked there.

The events say only when a commit was accepted. What it holds comes from git, and what it should hold, and
whether a check passed on it, from the journal.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from orchestra import events
from orchestra.integrations.selftest import checker
from orchestra.integrations.selftest.checker import History
from orchestra.integrations.selftest.goal_workload import FAILING_MODES, SHARED_FILES, mode_of
from orchestra.integrations.selftest.scratch import Scratch
from orchestra.queue import goals, queries
from orchestra.queue.task import Outcome, State, Task, attempt_ref
from orchestra.workers.git.command import Git
from orchestra.workers.integrate import messages

_USER = "user-"
# How often each file has each key's mark.
Changes = Counter[tuple[str, str]]


class Mark(NamedTuple):
    file: str
    key: str
    token: int


class Commit(NamedTuple):
    tree: str
    parent: str
    marks: Sequence[Mark]


class Tip(NamedTuple):
    """One state of a goal's branch."""

    goal_id: str
    commit: str
    base: str
    # The keys of the tasks that were accepted by then, and had not been sent back.
    accepted: frozenset[str]
    # For a task's commit, the tip before it. A replay has none.
    previous: str | None

    def __str__(self) -> str:
        return f"The branch of {self.goal_id} at {self.commit[:12]}"


@dataclass(frozen=True)
class GoalEvidence(History):
    # Where each goal began, by its id.
    bases: Mapping[str, str]
    refs: Mapping[str, str]
    # Each that a ref or an event names, and each tree that was kept.
    commits: Mapping[str, Commit]
    # From git's log of main: where each landing left it, and the ids in its commits' trailers.
    landings: Sequence[str]
    trailers: Sequence[str]

    @classmethod
    def gather(cls, scratch: Scratch) -> Self:
        git = scratch.project_git
        with scratch.open() as orchestra:
            read = orchestra.database.read
            bases = {goal.id: goal.base_commit or "" for goal in read(goals.named, scratch.queue)}
            tasks = [read(queries.with_history, task) for task in read(queries.page, scratch.goal_queue)]
            everything = orchestra.events(limit=2**62)
        logged = [event for event in everything if event.goal_id in bases]
        listing = git.run("for-each-ref", "--format=%(refname) %(objectname)")
        refs = dict(line.split() for line in listing.splitlines())
        moves = git.run("reflog", "show", "--format=%H %gs", "main").splitlines()
        landings = [line.split()[0] for line in moves if "orchestra land" in line]
        replays = [commit for event in logged if event.type == "replayed" for commit in _replay(event)]
        commits = {one: _commit(git, one) for one in {*refs.values(), *bases.values(), *landings, *replays}}
        for tree in (attempt.kept_tree for task in tasks for attempt in task.history):
            if tree and Path(tree).is_dir():
                texts = ((file.name, file.read_text()) for file in Path(tree).iterdir() if file.is_file())
                commits[tree] = Commit("", "", _marks(texts))
        trailers = messages.task_ids(git.run("log", "--format=%B", "main"))
        return cls(tasks, logged, scratch.journal.read(), bases, refs, commits, landings, trailers)

    @property
    def main(self) -> Commit:
        return self.commits[self.refs["refs/heads/main"]]

    def offered(self, task: Task, attempt: int | None) -> str | None:
        return self.refs.get(attempt_ref(task.id8, attempt or 0, "head"))

    @cached_property
    def tips(self) -> list[Tip]:
        found = []
        now = {goal_id: Tip(goal_id, base, base, frozenset(), None) for goal_id, base in self.bases.items()}
        for event in self.events:
            tip, task = now[event.goal_id or ""], self.by_id.get(event.task_id or "")
            if event.type == "replayed":
                commit, base = _replay(event)
                found.append(tip := tip._replace(commit=commit, base=base, previous=None))
            elif task and event.type == "reopened":
                tip = tip._replace(accepted=tip.accepted - {task.name})
            elif task and event.type == "acked" and _files_of(task.name):
                commit, accepted = self.offered(task, event.attempt) or "", tip.accepted | {task.name}
                found.append(tip := tip._replace(commit=commit, accepted=accepted, previous=tip.commit))
            now[tip.goal_id] = tip
        return found

    @cached_property
    def planned(self) -> list[str]:
        """The keys of the plans whose submission returned, or of which anything is stored."""
        return [
            key
            for kind, graph, size, keys in self.journal
            if kind == "submitting"
            and (("submitted", graph, size) in self.lines or self.by_key.keys() & keys)
            for key in keys
        ]

    @cached_property
    def differences(self) -> list[tuple[str, Changes, Changes]]:
        """For each tip and for main: the changes that it lacks, and those that it has too often."""
        found = []
        for tip in self.tips:
            # Another goal's tasks, and the user, get onto it only through its base.
            inherited = (one for one in self.commits[tip.base].marks if not self._is_of(tip.goal_id, one.key))
            wanted = _count(inherited) + _changes(tip.accepted)
            held = _count(self.commits[tip.commit].marks if tip.commit else ())
            found.append((str(tip), wanted - held, held - wanted))
        held = _count(self.main.marks)
        sure, unsure = self._users_changes()
        wanted = _changes(key for key in self.planned if mode_of(key) not in FAILING_MODES) + sure
        wanted.update(change for change in held if change[1] in unsure)
        return [*found, ("The branch main", wanted - held, held - wanted)]

    def _is_of(self, goal_id: str, key: str) -> bool:
        return key in self.by_key and self.by_key[key].goal_id == goal_id

    def _users_changes(self) -> tuple[Changes, set[str]]:
        """Those that stand, and the keys of those that the user was killed in the middle of."""
        files: dict[str, Sequence[str]] = {}
        under_way: dict[str, Sequence[str]] = {}
        for kind, key, _, rest in self.journal:
            if kind == "committing":
                under_way[key] = rest
            elif kind == "uncommitted":
                del under_way[key]
            elif kind == "committed":
                files[key] = rest
                for amended in under_way.pop(key):
                    files.pop(amended, None)
        unsure = {one for key, amended in under_way.items() for one in (key, *amended)}
        return Counter((file, key) for key in files.keys() - unsure for file in files[key]), unsure


def _replay(event: events.Event) -> tuple[str, str]:
    tip, _, base = (event.detail or "").partition(" on ")
    return tip, base


def _commit(git: Git, commit: str) -> Commit:
    tree, _, parent = git.line("log", "-1", "--format=%T %P", commit).partition(" ")
    lines = git.run("grep", "@", commit, ok=(0, 1)).splitlines()
    return Commit(tree, parent, _marks((line.split(":")[1], line) for line in lines))


def _marks(texts: Iterable[tuple[str, str]]) -> list[Mark]:
    return [
        Mark(file, key, int(token))
        for file, text in texts
        for key, token in re.findall(r"([\w-]+)@(\d+)", text)
    ]


def _files_of(key: str) -> list[str]:
    mode = mode_of(key)
    return [] if mode == "idle" else [key, mode] if mode in SHARED_FILES else [key]


def _changes(keys: Iterable[str]) -> Changes:
    return Counter((file, key) for key in keys for file in _files_of(key))


def _count(marks: Iterable[Mark]) -> Changes:
    return Counter((mark.file, mark.key) for mark in marks)


def changes_lost(evidence: GoalEvidence) -> Iterator[str]:
    for where, lacking, _ in evidence.differences:
        for file, key in lacking:
            yield f"{where} lacks the change of {key} to {file}."
    for tip in evidence.tips:
        if tip.previous and tip.commit and evidence.commits[tip.commit].parent != tip.previous:
            yield f"{tip} does not build on {tip.previous[:12]}, which it replaced."
    refusals = {entry.name: " ".join(entry.rest) for entry in evidence.journal if entry.kind == "unlanded"}
    for goal_id in evidence.bases:
        if ("landed", goal_id, 0) not in evidence.lines:
            yield f"The goal {goal_id} did not land. {refusals.get(goal_id, '')}".strip()


def changes_doubled(evidence: GoalEvidence) -> Iterator[str]:
    """Once is too often for work that failed, or was sent back or amended away."""
    for where, _, surplus in evidence.differences:
        for file, key in surplus:
            yield f"{where} has the change of {key} to {file} too often."
    for task_id, times in Counter(evidence.trailers).items():
        if times > 1:
            yield f"The branch main has {times} commits of the task {task_id}."


def changes_unchecked(evidence: GoalEvidence) -> Iterator[str]:
    """A replay's commits are checked only together, with the next task's or by the landing."""
    for tip in evidence.tips:
        # A landing's check comes too late to count for the ack.
        if (
            tip.previous
            and tip.commit
            and ("passed", evidence.commits[tip.commit].tree, 0) not in evidence.lines
        ):
            yield f"{tip} has a tree on which no worker's check passed."
    for commit in evidence.landings:
        if ("passed", evidence.commits[commit].tree, 1) not in evidence.lines:
            yield f"A landing moved main to {commit[:12]}, but passed no check on that tree."


def tasks_lost(evidence: GoalEvidence) -> Iterator[str]:
    for key in evidence.planned:
        if (task := evidence.by_key.get(key)) is None:
            yield f"{key} was submitted, but is not stored."
        elif task.state.is_live or (task.state == State.DONE) == (mode_of(key) in FAILING_MODES):
            yield f"{key} ended up {task.state}. {task.error or task.waiting or ''}".strip()


def stale_writes_accepted(evidence: GoalEvidence) -> Iterator[str]:
    yield from checker.leases_broken(evidence)
    for _, key, token in evidence.main.marks:
        if not key.startswith(_USER) and ("ended", key, token) not in evidence.lines:
            yield f"The branch main has work of {key} under the token {token}, whose run never ended."


def started_without_code(evidence: GoalEvidence) -> Iterator[str]:
    def needed(task: Task) -> set[str]:
        return {one for parent in evidence.parents(task) for one in (*needed(parent), parent.name)}

    for entry, task in evidence.entries("began"):
        if missing := set(filter(_files_of, needed(task))).difference(entry.rest):
            yield f"{task.name} started under the token {entry.number} without {min(missing)}."


def work_gone(evidence: GoalEvidence) -> Iterator[str]:
    for entry, task in evidence.entries("edited"):
        places = []
        for attempt in task.history:
            places += [evidence.refs.get(attempt.saved_ref or ""), attempt.kept_tree]
            if attempt.outcome == Outcome.DONE:
                places.append(evidence.offered(task, attempt.number))
        mark = Mark(task.name, task.name, entry.number)
        if not any(mark in evidence.commits[one].marks for one in places if one and one in evidence.commits):
            yield f"The work of {task.name} under the token {entry.number} is under no ref that it names."


CHECKS = {
    "tasksLost": tasks_lost,
    "completedTwice": checker.completed_twice,
    "staleWritesAccepted": stale_writes_accepted,
    "startedEarly": checker.claimed_early,
    "startedWithoutCode": started_without_code,
    "workGone": work_gone,
    "changesLost": changes_lost,
    "changesDoubled": changes_doubled,
    "changesUnchecked": changes_unchecked,
}


def check_goals(evidence: GoalEvidence) -> dict[str, list[str]]:
    return {name: list(find(evidence)) for name, find in CHECKS.items()}
