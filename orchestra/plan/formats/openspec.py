"""OpenSpec's `openspec/changes/CHANGE/tasks.md`: numbered groups of tasks, from top to bottom."""

import re
from pathlib import Path

from orchestra.plan.formats.outline import Outline
from orchestra.plan.formats.task_list import Mistake, TaskList, derived_key, number_repeats, one_at_a_time

TASK = re.compile(r"\**(?P<id>[0-9]+[a-z]?(?:\.[0-9]+[a-z]?)+)\b\.?\**\s*")


def is_its_path(path: Path) -> bool:
    return ("openspec", "changes") in (path.parts[-4:-2], path.parts[-5:-3])


def has_its_marks(outline: Outline) -> bool:
    """Each task has the number of a heading above it."""
    return outline.most_boxes(TASK) and all(
        any(re.match(rf"{label['id'].partition('.')[0]}\b", one.title) for one in item.section.path)
        for item in outline.boxed
        if (label := TASK.match(item.first))
    )


def read(outline: Outline, path: Path) -> TaskList:
    if path.parts[-5:-2] == ("openspec", "changes", "archive"):
        raise Mistake(None, "this change is archived, so it is finished. To run it, move it out of archive/.")
    notes, entries = outline.general_notes(), {}
    for box in outline.boxes(("x", "X")):
        label = TASK.match(box.text)
        if text := (box.text[label.end() :] if label else box.text):
            entries[box] = outline.entry(box, label["id"] if label else derived_key(text), text, notes)
    siblings = [path.with_name(name) for name in ("proposal.md", "design.md")]
    siblings += sorted(path.parent.glob("specs/*/spec.md")) if is_its_path(path) else []
    found = TaskList(list(entries.values()), path.parent.name if is_its_path(path) else None, siblings)
    number_repeats(found.entries)
    groups = {box.item.section for box in entries if TASK.match(box.text)}
    if groups:
        groups |= {one for one in outline.sections if any(title[:1].isdigit() for title in one.topics)}
        found.skip_checklists(entry for box, entry in entries.items() if box.item.section not in groups)
    one_at_a_time(found.entries)
    return found
