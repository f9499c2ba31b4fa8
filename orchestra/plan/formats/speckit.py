"""spec-kit's `specs/NNN-feature/tasks.md`: phases in order, and in each, `[P]` neighbours side by side."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from orchestra.plan.formats.outline import TICKS, Box, Outline, Section
from orchestra.plan.formats.task_list import (
    Entry,
    TaskList,
    chain,
    derived_key,
    in_order,
    number_repeats,
    pass_over_ticked,
)

_ID = r"T[0-9]+(?:[a-z]|[.-][0-9a-z](?![0-9a-z]))?(?!\w)"
_TAG = r"[*`]*\[(?:P|US ?[0-9][^\]]{0,20})\][*`]*"
TASK = re.compile(rf"(?:{_TAG}\s*)*[*`\[]*(?P<id>{_ID})[*`\]:.]*(?:\s+[-–—](?=\s))?(?:\s*{_TAG})*\s*")
_IDS = rf"{_ID}(?:(?:[\s,&/+*`–—-]|and|to|through)+{_ID}){{0,60}}"
_NEEDS = re.compile(
    rf"\b(?:(depends?(?:\s+on)?|deps|dependenc(?:y|ies)|blocked\s+by)|after|requires)[\s:*`]+({_IDS})", re.I
)
_ONLY_NEEDS = re.compile(rf"\s?\((?:depends\s+on|after):?\s+{_IDS}\)", re.IGNORECASE)
# As in "T008 blocks T009", and in "T009 (the service) depends on T008".
_BLOCKS = re.compile(rf"({_IDS})[^\n;.]{{0,40}}?(?:\bblocks?\b|\bbefore\b|→|->)[^\n;.]{{0,40}}?(?=({_IDS}))")
_FOLLOWS = re.compile(rf"({_IDS})[^\n;.]{{0,40}}?\b(?:depends? on|after|requires?)\b[^\n;.]{{0,40}}?({_IDS})")
_RANGE = re.compile(rf"({_ID})(?:\s*(?:[-–—]|to|through)\s*({_ID}))?")
_FILE = re.compile(r"[\w./@\[\]-]*(?:\w\.[a-z]\w{0,7}|Dockerfile|Makefile)")
_STORY = re.compile(r"\b(?:US|Story)[\s-]?([0-9]+)", re.IGNORECASE)
_PHASE = re.compile(r"\bPhase\s+([0-9]+)", re.IGNORECASE)
_STANDS_ALONE = re.compile(r"foundation|no dependenc|independent of", re.IGNORECASE)
_DENIED = re.compile(
    r"(?:no dependenc\w+ on|independent of|independently of|parallel (?:with|to)|may integrate with)"
    r"(?:[\s,/*]|and|or|US[0-9]+|User Story [0-9]+|other (?:user )?stories)+",
    re.IGNORECASE,
)
_SIBLINGS = ("spec.md", "plan.md", "data-model.md", "contracts", "research.md", "quickstart.md")


@dataclass(eq=False)
class _Task:
    box: Box
    entry: Entry
    phase: Section
    is_parallel: bool


def is_its_path(path: Path) -> bool:
    return path.name == "tasks.md" and path.parent.parent.name == "specs" and ".kiro" not in path.parts


def has_its_marks(outline: Outline) -> bool:
    is_tagged = any(re.search(_TAG, item.first) for item in outline.boxed)
    return outline.most_boxes(TASK) and (is_tagged or any(_PHASE.search(x.title) for x in outline.sections))


def has_tasks_as_headings(outline: Outline) -> bool:
    """Models sometimes stray from the template, and then the boxes are only criteria."""
    titles = (re.sub(r"^[-*]? ?\[.\] ", "", section.title) for section in outline.sections)
    return any(map(TASK.match, titles)) and not any(TASK.match(item.first) for item in outline.boxed)


def read(outline: Outline, path: Path) -> TaskList:
    boxes = list(outline.boxes(TICKS, "X", is_apart=lambda item: bool(TASK.match(item.first))))
    every = [_task(outline, box) for box in boxes if box.text]
    found = TaskList([task.entry for task in every])
    number_repeats(found.entries)
    phases = {task.phase for task in every if TASK.match(task.box.text)} or {task.phase for task in every}
    found.skip_checklists(task.entry for task in every if task.phase not in phases)
    tasks = {task.entry.key: task for task in every if task.phase in phases}
    _add_stated_dependencies(list(tasks.values()), found.warnings)
    _add_noted_dependencies(outline, [task.entry for task in tasks.values()])
    _order_phases(outline, [tasks[one.key] for one in in_order([task.entry for task in tasks.values()])])
    pass_over_ticked(found.entries)
    if is_its_path(path):
        found.name = path.parent.name
    constitution = path.parent.parent.parent / ".specify/memory/constitution.md"
    found.siblings = [*(path.with_name(name) for name in _SIBLINGS), constitution]
    return found


def _task(outline: Outline, box: Box) -> _Task:
    label = TASK.match(box.text)
    text = _ONLY_NEEDS.sub("", box.text[label.end() :] if label else box.text).strip() or box.text
    sections = box.item.section.path
    named = [one for one in sections if re.match(r"\W*Phase\b", one.title, re.IGNORECASE)]
    phase = named[-1] if named else next((one for one in sections if one.level > 1), sections[-1])
    entry = outline.entry(box, label["id"] if label else derived_key(text), text)
    return _Task(box, entry, phase, "[P]" in box.item.first)


def _add_stated_dependencies(tasks: list[_Task], warnings: list[str]) -> None:
    keys = [task.entry.key for task in tasks]
    positions = {key: index for index, key in enumerate(keys)}
    for index, task in enumerate(tasks):
        for is_firm, names in _NEEDS.findall(task.box.text):
            for first, last in _RANGE.findall(names):
                if unknown := next((one for one in (first, last) if one and one not in positions), None):
                    if not task.entry.skipped:
                        warnings.append(f"{task.entry.key} waits for {unknown}, which is not in the list.")
                    continue
                named = range(positions[first], positions[last or first] + 1)
                # "Run it again after T020" is no reason to move a task down.
                task.entry.after += [keys[at] for at in named if at < index or (at > index and is_firm)]


def _about_order(outline: Outline) -> list[Section]:
    return [one for one in outline.sections if any("ependenc" in title.lower() for title in one.topics)]


def _add_noted_dependencies(outline: Outline, entries: list[Entry]) -> None:
    """Those of the section on dependencies. Being guesses from prose, they only part `[P]` neighbours."""
    positions = {entry.key: index for index, entry in enumerate(entries)}

    def named(names: str) -> list[int]:
        ends = ((positions.get(first), positions.get(last or first)) for first, last in _RANGE.findall(names))
        return [
            at for low, high in ends if low is not None and high is not None for at in range(low, high + 1)
        ]

    notes = "\n".join(map(outline.prose, _about_order(outline)))
    for earlier, later in [*_BLOCKS.findall(notes), *(pair[::-1] for pair in _FOLLOWS.findall(notes))]:
        for index in named(later):
            entries[index].after += [entries[at].key for at in named(earlier) if at < index]


def _order_phases(outline: Outline, tasks: list[_Task]) -> None:
    phases = [(phase, list(members)) for phase, members in groupby(tasks, lambda task: task.phase)]
    alone = _independent_stories(outline, phases)
    ends: Sequence[Entry] = ()
    foundation: Sequence[Entry] | None = None
    writers: dict[str, _Task] = {}
    story_ends: dict[str, Sequence[Entry]] = {}
    for phase, members in phases:
        is_story = _STORY.search(phase.title)
        is_beside = phase in alone and foundation is not None
        foundation = (ends if foundation is None else foundation) if is_story else None
        stages = list(_stages(members))
        last = chain(
            ([task.entry for task in stage] for stage in stages), foundation or () if is_beside else ends
        )
        ends = [*ends, *last] if is_beside else last
        for stage in stages:
            for task in stage:
                for number in _STORY.findall(task.box.text) if is_beside else ():
                    task.entry.after += [one.key for one in story_ends.get(number, ())]
                for file in _files(task.entry.text):
                    other, writers[file] = writers.get(file), task
                    if other and (other in stage or (is_beside and other.phase is not phase)):
                        task.entry.after.append(other.entry.key)
        if is_story:
            story_ends[is_story[1]] = last


def _stages(tasks: list[_Task]) -> Iterator[list[_Task]]:
    for (is_parallel, _), run in groupby(tasks, lambda task: (task.is_parallel, task.box.item.run)):
        neighbours = list(run)
        yield from [neighbours] if is_parallel else ([task] for task in neighbours)


def _files(text: str) -> set[str]:
    """Those that it works on: the paths after "in" or the like, or else its first path."""
    words = [word.strip("`*\"'(),;:").rstrip(".") for word in text.split()]
    paths, targets, is_target = [], set(), False
    for word in words:
        if len(word) < 300 and _FILE.fullmatch(word) and word not in _SIBLINGS and "contracts/" not in word:
            paths.append(word.removeprefix("./"))
            targets |= {paths[-1]} if is_target else set()
        elif word != "and" or not is_target:
            is_target = word.lower() in (
                "in",
                "into",
                "to",
                "at",
                "file",
                "files",
                "update",
                "modify",
                "extend",
            )
    return targets or set([path for path in paths if "/" in path][:1])


def _independent_stories(outline: Outline, phases: list[tuple[Section, list[_Task]]]) -> set[Section]:
    """Those that the list's notes free from the other stories, and nowhere tie to an earlier one."""
    stories = {found[1]: phase for phase, _ in phases if (found := _STORY.search(phase.title))}
    by_number = {found[1]: phase for phase in stories.values() if (found := _PHASE.search(phase.title))}
    by_task = {
        task.entry.key: phase for phase, tasks in phases for task in tasks if phase in stories.values()
    }
    order = list(stories.values())

    def named(text: str) -> set[Section]:
        said = _DENIED.sub("", text)
        return {
            names[name]
            for names, pattern in ((stories, _STORY), (by_number, _PHASE), (by_task, re.compile(_ID)))
            for name in pattern.findall(said)
            if name in names
        }

    free, tied = set(), set()
    for section in _about_order(outline):
        # What is nested in a bullet, or stands under a heading, is about the story that that names.
        for block in re.split(r"\n(?! )", outline.prose(section)):
            subjects = named(block.partition("\n")[0])
            subjects = subjects if len(subjects) == 1 else set()
            for statement in re.split(r"\n(?! +\w)", block):
                own = named(statement)
                is_about_others = re.search(r"(?i)\bstories\b", _DENIED.sub("", statement))
                if len(own) == 1 and _STANDS_ALONE.search(statement) and not is_about_others:
                    free |= own
                tied |= set(sorted(own | subjects | named(section.title), key=order.index)[1:])
    for phase in order:
        notes = re.sub(r"(?im)^\W*checkpoint.*", "", outline.prose(phase))
        tied |= {phase} if any(order.index(one) < order.index(phase) for one in named(notes)) else set()
    return free - tied
