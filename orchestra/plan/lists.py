"""A task list and its goal: which task each entry is, and what an edit of the list changes.

People and tools insert, renumber and tick entries as the work goes on, so an entry is known by its text.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from sqlalchemy import select, update

from orchestra import limits
from orchestra.plan.formats.task_list import ABOUT_THE_LIST, Entry, TaskList, derived_key, identity
from orchestra.queue.task import NewTask, State, Task, Waiting
from orchestra.store.engine import Transaction
from orchestra.store.schema.branches import list_files

# A mention of another spec-kit task changes when they are renumbered.
_TASK_ID = re.compile(r"\bT[0-9]{3}[a-z]?\b")
_DERIVED_KEY = re.compile(r".*-[0-9a-f]{6}(?:~[0-9]+)?")
# Stored prompts may begin with a mark such as "[/]".
_MARK = re.compile(r"\A\[[^\w\s\]]\]\s*")
_TOPIC = re.compile(r"[*_`]*([\w./-]{1,60})[*_`]* ?:[*_`]*\s+")


@dataclass(frozen=True)
class ListFile:
    # Relative to the repository's root, if it is inside.
    path: str
    format: str
    # Every landing of the goal ticks it.
    ticks: bool = False
    # The ids of the tasks that were ticked. If the entry of one is open, someone has opened it again.
    ticked: frozenset[str] = frozenset()


def stored_path(file: Path, root: Path) -> str:
    path = file.absolute().parent.resolve() / file.name
    return limits.storable(str(path.relative_to(root) if path.is_relative_to(root) else path))


def remember(tx: Transaction, goal_id: str, file: ListFile) -> None:
    values = {"path": file.path, "format": file.format, "ticks": int(file.ticks)}
    if file_of(tx, goal_id):
        tx.run(update(list_files).where(list_files.c.goal == goal_id).values(values))
    else:
        tx.insert(list_files, {"goal": goal_id, **values})


def remember_ticked(tx: Transaction, goal_id: str, task_ids: Collection[str]) -> None:
    tx.run(update(list_files).where(list_files.c.goal == goal_id).values(ticked=" ".join(sorted(task_ids))))


def file_of(tx: Transaction, goal_id: str) -> ListFile | None:
    columns = list_files.c["path", "format", "ticks", "ticked"]
    for path, format, ticks, ticked in tx.rows(select(*columns).where(list_files.c.goal == goal_id)):
        return ListFile(path, format, bool(ticks), frozenset((ticked or "").split()))
    return None


def match(found: TaskList, tasks: Sequence[Task]) -> Iterator[tuple[Entry, Task]]:
    """Each entry with the task that has its text, if one has."""

    def known_by(key: str, text: str) -> str:
        return identity(_labelled(key, text)[1] if found.is_ours else _TASK_ID.sub("T", text))

    entries: dict[str, list[Entry]] = defaultdict(list)
    stored: dict[str, list[Task]] = defaultdict(list)
    for entry in found.entries:
        entries[known_by(entry.key, entry.text)].append(entry)
    for task in tasks:
        if task.spec and task.spec.prompt and not task.parent_id:
            stored[known_by(task.key or "", task.spec.prompt)].append(task)
    for text, alike in stored.items():
        for entry, task in _pair(entries[text], alike, by_key=found.is_ours):
            assert task.spec and task.spec.prompt
            labels = {_labelled(entry.key, entry.text)[0], _labelled(task.key or "", task.spec.prompt)[0]}
            # "api: Add tests" and "web: Add tests" are two tasks.
            if not found.is_ours or len(labels - {None}) < 2:
                yield entry, task


def _labelled(key: str, text: str) -> tuple[str | None, str]:
    """The word before its colon, and the rest. In a TODO.md, other items make that word a key or a topic."""
    text = _MARK.sub("", text)
    label, topic = None if _DERIVED_KEY.fullmatch(key) else key, _TOPIC.match(text)
    return (topic[1], text[topic.end() :]) if topic and label in (None, topic[1]) else (label, text)


def is_from_list(task: Task) -> bool:
    """Others were added to the goal, and the list has no say in them."""
    return bool(task.spec and ABOUT_THE_LIST in (task.spec.context or "") and not task.parent_id)


def _pair(entries: list[Entry], tasks: list[Task], by_key: bool) -> Iterator[tuple[Entry, Task]]:
    """Among those of one text, such as a list's checkpoints."""
    keys = {entry.key: entry for entry in sorted(entries, key=lambda entry: not entry.skipped)}
    if len(entries) == len(tasks) and not by_key and keys.keys() != {task.key for task in tasks}:
        yield from zip(entries, tasks, strict=True)
        return
    others = []
    for task in tasks:
        if entry := keys.pop(task.key or "", None):
            yield entry, task
        else:
            others.append(task)
    for task in others:
        if keys:
            is_done = task.state == State.DONE
            entry = min(keys.values(), key=lambda one: (bool(one.skipped) != is_done, one.line))
            yield keys.pop(entry.key), task


@dataclass
class Edits:
    """What the list's edits mean for a goal."""

    # Its tasks, by the keys that they have from now on.
    stored: dict[str, Task]
    # Those that are finished with, or must be enqueued anew to get their new place in the order.
    outdated: list[int] = field(default_factory=list)
    # The keys whose text is as it was.
    unchanged: set[str] = field(default_factory=set)


def follow(found: TaskList, tasks: Sequence[Task], planned: dict[str, NewTask]) -> Edits:
    """In another tool's list, only work that has begun stays as it is. `planned` may gain dependencies."""
    edits = Edits({task.key: task for task in tasks if task.key})
    listed = {entry.key for entry in found.entries}
    keys = {
        task.id: entry.key
        for entry, task in match(found, tasks)
        if not found.is_ours
        or entry.key == task.key
        or (entry.key not in edits.stored and task.key not in listed)
    }
    edits.unchanged = set(keys.values())
    if found.is_ours:
        edits.stored = {keys.get(task.id, key): task for key, task in edits.stored.items()}
        return edits
    edits.stored = {}
    for task in (one for one in tasks if one.key):
        key = keys.get(task.id) or task.key or ""
        is_entry = task.id in keys or is_from_list(task) or (key in listed and _is_prompt(task))
        is_gone = is_entry and not (task.id in keys and key in planned)
        is_reworded = task.id not in keys and key in planned and key not in edits.unchanged
        if is_reworded and _has_begun(task):
            is_gone = False  # It stays under its key, and the user decides whether to pay again.
        elif task.id not in keys and key in listed:
            key = f"{derived_key((task.spec and task.spec.prompt) or key)}-{task.seq}"
        if is_gone and _may_be_retired(task):
            edits.outdated.append(task.seq)
        edits.stored[key] = task
    _reorder(edits, planned)
    return edits


def _reorder(edits: Edits, planned: dict[str, NewTask]) -> None:
    stored = edits.stored
    keys_by_id = {task.id: key for key, task in stored.items()}
    waits_for: dict[str, list[str]] = {}
    for key, new in planned.items():
        # A task that has begun cannot wait for one that was put before it, so those after it do.
        unfinished = list(dict.fromkeys(one for parent in new.depends_on for one in waits_for[str(parent)]))
        planned[key] = replace(new, depends_on=list(dict.fromkeys([*new.depends_on, *unfinished])))
        task = stored.get(key)
        if task and task.state == State.DONE:
            waits_for[key] = unfinished
        elif task and _has_begun(task):
            waits_for[key] = [key, *unfinished]
        else:
            waits_for[key] = [key]
            if (
                task
                and task.state != State.CANCELLED
                and _has_moved(task, new, unfinished, stored, keys_by_id)
            ):
                edits.outdated.append(task.seq)


def _has_moved(
    task: Task, new: NewTask, unfinished: list[str], stored: Mapping[str, Task], keys_by_id: Mapping[str, str]
) -> bool:
    parents = (keys_by_id[parent] for parent in task.depends_on if parent in keys_by_id)
    before = {key for key in parents if stored[key].state != State.DONE}
    return before != set(unfinished) or (new.priority != task.priority and not task.claims)


def _is_prompt(task: Task) -> bool:
    return bool(task.spec and task.spec.prompt and not task.parent_id)


def _has_begun(task: Task) -> bool:
    """It has work that would land."""
    return bool(task.claims and (task.state.is_live or (task.state == State.DONE and task.branch)))


def _may_be_retired(task: Task) -> bool:
    is_finished = task.waiting in (Waiting.REPAIR, Waiting.BASE_FAILING)
    return task.state.has_failed or (task.state == State.QUEUED and not is_finished)
