"""Kiro's `.kiro/specs/FEATURE/tasks.md`: numbered tasks from top to bottom, or in the waves that it lists."""

import json
import re
from collections import defaultdict
from itertools import groupby
from pathlib import Path

from orchestra.plan.formats.outline import TICKS, Box, Outline
from orchestra.plan.formats.task_list import (
    Entry,
    Group,
    TaskList,
    chain,
    derived_key,
    number_repeats,
    pass_over_ticked,
)

# A star before the number marks an optional task.
TASK = re.compile(
    r"\\?\*?\s*(?:\*\*)?(?P<id>[0-9]+(?:\.[0-9]+)+[a-z]?\b|[0-9]+[a-z]?(?=\\?\.\W))\\?\.?\**\s*"
)
_REFERENCE = re.compile(r"(?m)^\W*(?:_?(?:Validates: )?Requirements?\b|_\w+ ?: ?[0-9]).*")
_SIBLINGS = ("requirements.md", "bugfix.md", "design.md")


def is_its_path(path: Path) -> bool:
    return path.parts[-4:-2] == (".kiro", "specs")


def has_its_marks(outline: Outline) -> bool:
    refers = any(_REFERENCE.search(item.text()) for item in outline.boxed)
    return outline.most_boxes(TASK) and (refers or _waves_block(outline) is not None)


def read(outline: Outline, path: Path) -> TaskList:
    boxes = [box for box in outline.boxes(TICKS, is_apart=lambda x: bool(TASK.match(x.first))) if box.text]
    ids = {box: label["id"] for box in boxes if (label := TASK.match(box.text))}
    # Sub-tasks are flush left in some files, so the number gives the nesting.
    latest: dict[str, Box] = {}
    for box, number in ids.items():
        if parent := latest.get(number.rpartition(".")[0]):
            box.above = (*parent.above, parent)
        latest[number] = box
    notes = outline.general_notes(lambda section: "ependenc" not in section.title)
    entries = {box: _entry(outline, box, notes) for box in boxes}
    number_repeats(entries.values())
    under: dict[Box, list[Box]] = defaultdict(list)
    for box in boxes:
        for parent in box.above:
            under[parent].append(box)
    # With no details of its own, a parent is only a heading.
    headings = [box for box in boxes if box in under and "\n" not in _REFERENCE.sub("", box.text).strip()]
    for box in headings:
        del entries[box]
    for box in entries.keys() & under.keys():
        entries[box].may_change_nothing = True
        entries[
            box
        ].context += "\n\nIts sub-tasks run after it, as tasks of their own. Leave their work to them."
    found = TaskList(list(entries.values()), path.parent.name if is_its_path(path) else None)
    found.groups = [Group([entries[x].key for x in under[box] if x in entries], box.tick) for box in headings]
    found.siblings = [path.with_name(name) for name in _SIBLINGS]
    numbered = {box.item.section for box in ids}
    found.skip_checklists(one for box, one in entries.items() if ids and box.item.section not in numbered)
    ranks = _ranks(entries, under, ids, _waves(outline, found.warnings))
    ordered = sorted(entries, key=ranks.__getitem__)
    chain([entries[box] for box in stage] for _, stage in groupby(ordered, ranks.__getitem__))
    pass_over_ticked(found.entries)
    return found


def _entry(outline: Outline, box: Box, notes: str) -> Entry:
    label = TASK.match(box.text)
    text = (box.text[label.end() :] if label else box.text.removeprefix("* ")) or box.text
    return outline.entry(box, label["id"] if label else derived_key(text), text, notes)


def _waves_block(outline: Outline) -> str | None:
    blocks = (line.text for section in outline.sections for line in section.prose)
    return next((text for text in blocks if text[0] in "`~" and '"waves"' in text), None)


def _waves(outline: Outline, warnings: list[str]) -> dict[str, int]:
    """The wave of each task's number."""
    if (block := _waves_block(outline)) is None:
        return {}
    try:
        waves = json.loads(block.partition("\n")[2].rpartition("\n")[0], parse_float=str)["waves"]
        return {str(number): index for index, wave in enumerate(waves) for number in wave["tasks"]}
    except (ValueError, KeyError, TypeError, RecursionError):
        warnings.append("The list's dependency graph cannot be read, so its tasks run from top to bottom.")
        return {}


def _ranks(
    entries: dict[Box, Entry], under: dict[Box, list[Box]], ids: dict[Box, str], waves: dict[str, int]
) -> dict[Box, tuple[int, int]]:
    """Tasks of one rank run together. Waves often leave out checkpoints, which wait for all above them."""
    listed = {box: waves[number] for box, number in ids.items() if number in waves}
    ranks, latest = {}, -1
    for place, box in enumerate(entries, 1):
        if inside := [listed[one] for one in under.get(box, ()) if one in listed]:
            ranks[box] = min(inside), place - len(entries) - 1
        elif box in listed:
            ranks[box] = listed[box], 0
        else:
            ranks[box] = next((listed[one] for one in box.above[::-1] if one in listed), latest), place
        latest = max(latest, ranks[box][0])
    return ranks
