"""Task Master's `.taskmaster/tasks/tasks.json`: tasks and subtasks with their dependencies, under tags."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from orchestra import files
from orchestra.errors import listing
from orchestra.plan.formats.records import Document, Record, by_id
from orchestra.plan.formats.task_list import (
    BLOCKED,
    DONE,
    Entry,
    Group,
    Mistake,
    TaskList,
    hold_back_blocked,
    paragraphs,
    shortened,
    without_repeats,
)
from orchestra.plan.formats.wording import only_verifies

_DEFAULT_TAG = "master"
_SKIPPED = {"done": DONE, "completed": DONE, "review": "in review"} | {
    status: status for status in ("cancelled", "deferred", BLOCKED)
}
_PRIORITIES = {"critical": 2, "high": 1, "low": -1}
# What `update-subtask` appends to the details while the work goes on.
_LOG = re.compile(r"<info added on .*", re.DOTALL)


def has_its_marks(top: dict[str, Any]) -> bool:
    lists = [one.get("tasks") for one in (top, *top.values()) if isinstance(one, dict)]
    tasks = [task for one in lists if isinstance(one, list) for task in one if isinstance(task, dict)]
    return any("id" in task and "title" in task for task in tasks) and not any("key" in x for x in tasks)


def read(document: Document, path: Path, tag: str = "") -> TaskList:
    top = next(document.records(), Record(document, 0, {}))
    if not isinstance(top.values.get("tasks"), list):
        tag = _tag(top, path, tag)
        top = top.child(tag)
    tasks = by_id([(task.required("id"), task) for task in top.children("tasks")])
    subtasks = {key: _subtasks(key, task) for key, task in tasks.items()}
    found = TaskList([], None if tag in ("", _DEFAULT_TAG) else tag, format=f"taskmaster:{tag}".rstrip(":"))
    # What waiting for an id means.
    meant = {key: [key] for parent in subtasks.values() for key in parent}
    needs: list[tuple[Entry, Record, str | None, Record | None]] = []
    groups = []
    for key, task in tasks.items():
        own = _entry(key, task)
        parts = [_entry(name, one, own) for name, one in subtasks[key].items()]
        needs += [(part, subtasks[key][part.key], key, task) for part in parts]
        wanted = [part.key for part in parts if part.skipped != "cancelled"]
        if any(part.skipped not in (DONE, "cancelled") for part in parts):
            meant[key] = wanted
            groups += [Group(wanted, own.tick)] if own.skipped != DONE else []
        else:
            meant[key] = [key]
            own.may_change_nothing |= bool(wanted)
            needs.append((own, task, None, None))
    for entry, record, parent_key, parent in needs:
        names = list(map(str, record.array("dependencies")))
        if parent and parent_key:
            inherited = list(map(str, parent.array("dependencies")))
            names = [
                *(_sibling(one, entry.key, subtasks[parent_key], inherited) for one in names),
                *inherited,
            ]
        if entry.skipped in (None, BLOCKED) and (unknown := [name for name in names if name not in meant]):
            raise Mistake(
                entry.line,
                f"task {entry.key} depends on {unknown[0]}, which is not in the list. "
                "`task-master fix-dependencies` removes such a dependency.",
            )
        entry.after = [key for name in names if name != parent_key for key in meant.get(name, ())]
        found.entries.append(entry)
    hold_back_blocked(found.entries)
    found.groups = groups
    found.siblings = [path.parent.parent / "docs" / name for name in ("prd.txt", "prd.md")]
    return found


def _subtasks(parent: str, task: Record) -> dict[str, Record]:
    """Real files give several subtasks one id."""
    records = task.children("subtasks")
    keys = without_repeats(f"{parent}.{one.required('id').rpartition('.')[2]}" for one in records)
    return dict(zip(keys, records, strict=True))


def _tag(top: Record, path: Path, asked: str) -> str:
    """The one that is asked for, or else the one that Task Master is on."""
    tags = [name for name, value in top.values.items() if isinstance(value, dict) and "tasks" in value]
    state = path.parent.parent / "state.json"
    if not asked and state.parent.name == ".taskmaster" and state.is_file():
        asked = str(files.parse(files.read_text(state), str(state)).get("currentTag") or "")
    tag = asked or (tags[0] if len(tags) == 1 else _DEFAULT_TAG)
    if not tags:
        raise Mistake(
            None, 'Task Master\'s list is {"TAG": {"tasks": [...]}} or {"tasks": [...]}, and this is neither.'
        )
    if tag not in tags:
        raise Mistake(
            None, f"it has no tag {tag!r}, only {listing(tags)}. Give --format taskmaster:{tags[0]}."
        )
    return tag


def _entry(key: str, record: Record, parent: Entry | None = None) -> Entry:
    details = record.text("details")
    log = _LOG.search(details)
    text = paragraphs(
        record.required("title"),
        record.text("description"),
        details[: log.start()] if log else details,
        record.labelled("acceptanceCriteria", "Acceptance criteria"),
        record.labelled("testStrategy", "Test strategy"),
    )
    whole = f"It is a subtask of {parent.key}. The others run apart.\n\n{parent.text}" if parent else ""
    shelved = parent.skipped if parent and parent.skipped != DONE else None
    return Entry(
        key,
        record.line,
        text,
        paragraphs(whole, log and shortened(log[0])),
        _SKIPPED.get(record.word("status")) or shelved,
        priority=_PRIORITIES.get(record.word("priority"), parent.priority if parent else 0),
        may_change_nothing=only_verifies(text),
        tick=[record.set("status", "done")],
    )


def _sibling(name: str, key: str, siblings: Iterable[str], inherited: list[str]) -> str:
    """In a subtask, a bare number is a sibling's. Not a later one's, if the parent depends on it."""
    sibling, order = f"{key.rpartition('.')[0]}.{name}", list(siblings)
    if (
        sibling not in order
        or sibling == key
        or (name in inherited and order.index(sibling) > order.index(key))
    ):
        return name
    return sibling
