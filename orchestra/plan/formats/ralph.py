"""Ralph's lists, one task at a time: `prd.json` by priority, and `fix_plan.md` from the top."""

from pathlib import Path
from typing import Any

from orchestra.plan.formats.outline import TICKS, Outline
from orchestra.plan.formats.records import Document, Record, by_id
from orchestra.plan.formats.task_list import (
    DONE,
    Entry,
    Mistake,
    TaskList,
    derived_key,
    in_order,
    number_repeats,
    one_at_a_time,
    paragraphs,
    shortened,
)
from orchestra.plan.formats.wording import only_verifies


def is_fix_plan(path: Path) -> bool:
    return path.name.lower().removeprefix("@") == "fix_plan.md"


def has_its_marks(outline: Outline, path: Path) -> bool:
    """Other loops have other names for the file."""
    is_titled = any(one.level == 1 and "fix plan" in one.title.lower() for one in outline.sections)
    return bool(outline.boxed) and (is_titled or path.name.upper() == "IMPLEMENTATION_PLAN.MD")


def read_fix_plan(outline: Outline, path: Path) -> TaskList:
    notes = outline.general_notes()
    boxes = (box for box in outline.boxes(TICKS) if box.text)
    entries = [outline.entry(box, derived_key(box.text), box.text, notes) for box in boxes]
    number_repeats(entries)
    one_at_a_time(entries)
    siblings = [path.with_name(name) for name in ("PROMPT.md", "AGENT.md", "@AGENT.md", "specs")]
    return TaskList(entries, siblings=siblings)


def is_prd(top: dict[str, Any]) -> bool:
    return "userStories" in top


def read_prd(document: Document, path: Path) -> TaskList:
    top = next(document.records(), Record(document, 0, {}))
    if not is_prd(top.values):
        raise Mistake(None, 'it has no "userStories", so it is no prd.json of Ralph\'s.')
    stories = by_id([(story.required("id"), story) for story in top.children("userStories")])
    about = paragraphs(top.labelled("project", "The project"), top.labelled("description", "The feature"))
    entries = [
        _entry(key, stories[key], about) for key in sorted(stories, key=lambda key: _rank(stories[key]))
    ]
    for entry in entries:
        # Some loops add such a field.
        names = (name for field in ("dependsOn", "dependencies") for name in stories[entry.key].array(field))
        entry.after = [name for name in map(str, names) if name in stories]
    entries = in_order(entries)
    one_at_a_time(entries)
    # The file is written anew for each feature, and only its branch tells them apart.
    name = top.text("branchName").rpartition("/")[2]
    return TaskList(entries, name or None, [path.with_name("progress.txt")])


def _rank(story: Record) -> float:
    try:
        return float(story.text("priority").lstrip("Pp") or "inf")
    except ValueError:
        raise Mistake(story.line, "its priority must be a number, where 1 is first.") from None


def _entry(key: str, story: Record, about: str) -> Entry:
    criteria = story.labelled("acceptanceCriteria", "Acceptance criteria")
    text = paragraphs(story.required("title"), story.text("description"), criteria)
    return Entry(
        key,
        story.line,
        text,
        paragraphs(about, shortened(story.labelled("notes", "Notes"))),
        DONE if story.word("passes") == "true" else None,
        may_change_nothing=only_verifies(text),
        tick=[story.set("passes", True)],
    )
