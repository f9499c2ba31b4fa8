"""Which format a task list has, by its path and its content."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from orchestra.errors import InvalidInput, did_you_mean
from orchestra.plan.formats import beads, kiro, markdown, openspec, outline, ralph, speckit, taskmaster
from orchestra.plan.formats.outline import Outline
from orchestra.plan.formats.records import Document
from orchestra.plan.formats.task_list import ASIDE, Mistake, TaskList

# Our own TOML or JSON, which is no list.
PLAN = "plan"

_MARKDOWN: dict[str, Callable[[Outline, Path], TaskList]] = {
    "markdown": markdown.read,
    "bullets": markdown.read_bullets,
    "todo": markdown.read_todo,
    "speckit": speckit.read,
    "kiro": kiro.read,
    "openspec": openspec.read,
    "ralph-fixplan": ralph.read_fix_plan,
}
_JSON: dict[str, Callable[[Document, Path], TaskList]] = {
    "taskmaster": taskmaster.read,
    "ralph-prd": ralph.read_prd,
    "beads": beads.read,
}
FORMATS = (PLAN, *_MARKDOWN, *_JSON)
SUFFIXES = (".md", ".markdown")
OURS = ("markdown", "bullets", "todo")


def read(text: str, name: str, path: Path | None, asked: str | None = None) -> TaskList | None:
    """The list in a text, or None for a plan in TOML or JSON. Errors call it `name`."""
    with _called(name):
        return _read(text, path or Path("/", name), asked)


def read_markdown(text: str, name: str, path: Path | None) -> TaskList:
    with _called(name):
        return _read_markdown(outline.read(text), path or Path("/", name), "")


def names_its_format(text: str) -> bool:
    with suppress(Mistake):
        return "format" in outline.read(text).settings(is_strict=False)[0]
    return False


@contextmanager
def _called(name: str) -> Iterator[None]:
    try:
        yield
    except Mistake as mistake:
        line, message = mistake.args
        raise InvalidInput(f"{name}{f':{line}' if line else ''}: {message}") from None


def _read(text: str, path: Path, asked: str | None) -> TaskList | None:
    is_json = text.lstrip("\N{BYTE ORDER MARK} \t\r\n").startswith("{")
    chosen, _, tag = (asked or "").partition(":")
    chosen = chosen and _named(chosen, tag, is_json)
    if not chosen and path.suffix.lower() not in SUFFIXES:
        chosen = _json_format(text, path) if is_json or path.suffix.lower() == ".jsonl" else PLAN
    if chosen == PLAN:
        return None
    if chosen not in _JSON:
        return _read_markdown(outline.read(text), path, chosen)
    found = taskmaster.read(Document(text), path, tag) if tag else _JSON[chosen](Document(text), path)
    found.format = found.format or chosen
    return found


def _named(given: str, tag: str, is_json: bool) -> str:
    """However the tool's name is spelt."""
    names = {name.replace("-", ""): name for name in FORMATS}
    names["ralph"] = "ralph-prd" if is_json else "ralph-fixplan"
    if (name := names.get(re.sub(r"[\W_]", "", given.lower()))) is None:
        hint = did_you_mean(given, FORMATS)
        raise InvalidInput(f"There is no format {given!r}.{hint} The formats are {', '.join(FORMATS)}.")
    if tag and name != "taskmaster":
        raise InvalidInput(f"Only the format taskmaster takes a tag. Give --format {name}.")
    return name


def _json_format(text: str, path: Path) -> str:
    if path.suffix.lower() == ".jsonl":
        return "beads"
    try:
        top: dict[str, Any] = next(Document(text).records()).values
    except Mistake:
        return PLAN  # Its reader says more exactly what is wrong.
    if ralph.is_prd(top):
        return "ralph-prd"
    if taskmaster.has_its_marks(top) or ".taskmaster" in path.parts:
        return "taskmaster"
    return "beads" if beads.has_its_marks(top) else PLAN


def _read_markdown(document: Outline, path: Path, chosen: str) -> TaskList:
    settings, lines = document.settings(is_strict=False)
    chosen = chosen or (settings.get("format") and _named(settings["format"], "", False)) or ""
    if chosen and chosen not in _MARKDOWN:
        raise Mistake(
            lines["format"], f"{chosen} is no format of Markdown. Give one of {', '.join(_MARKDOWN)}."
        )
    if hidden := document.hidden_boxes():
        raise Mistake(hidden[0], "an invisible character stands before this task's dash. Remove it.")
    if line := document.conflict_marker():
        raise Mistake(line, "this is the marker of a merge conflict. Resolve the conflict.")
    is_ours, stray = chosen in OURS, document.stray_boxes()
    if not is_ours and speckit.has_tasks_as_headings(document):
        raise Mistake(
            None,
            "its tasks are headings, so it does not say which are done. Write each as `- [ ] T001 ...`, with "
            "its details indented below. Or give --format markdown to run its list items.",
        )
    if stray and not (is_ours or document.boxed):
        raise Mistake(
            stray[0],
            "its checkboxes are no list items. Write each task as `- [ ] ...`, with its details indented "
            "below. Or give --format markdown to run its list items.",
        )
    readings = []
    for name in [chosen] if chosen else _candidates(document, path):
        readings.append(found := _MARKDOWN[name](document, path))
        found.format = name
        if not found.is_ours:
            found.settings, found.setting_lines = settings, lines
        found.settings.pop("format", None)
    if any(_graph(one) != _graph(readings[0]) for one in readings):
        choices = "; ".join(f"{one.format} {_described(one)}" for one in readings)
        raise Mistake(
            None,
            f"its format is not clear, and the readings differ: {choices}. Nothing was run. "
            f"Choose one, as in --format {readings[-1].format}.",
        )
    found = readings[0]
    found.warn(stray, "A box in a heading, table, quote or legend is no task: {}.")
    found.warn(
        (entry.line for entry in found.entries if entry.skipped == ASIDE),
        "Skipped, since its words or its heading put the work aside: {}.",
    )
    return found


def _candidates(document: Outline, path: Path) -> list[str]:
    """One, if the path or the content settles it."""
    if path.parent.name == "checklists" and (path.parent.parent / "spec.md").exists():
        raise Mistake(None, "a checklist of spec-kit's is about the spec. Run the feature's tasks.md.")
    has_ids = document.most_boxes(speckit.TASK)
    tools = {"speckit": speckit, "kiro": kiro, "openspec": openspec}
    by_content = [name for name, tool in tools.items() if tool.has_its_marks(document)]
    by_path = [name for name, tool in tools.items() if tool.is_its_path(path) and document.boxed]
    if by_path == ["speckit"] and not has_ids:  # Any project may have a folder named specs.
        by_path = []
    if by_path:
        return by_path if not by_content or by_path[0] in by_content else [*by_path, *by_content]
    if markdown.says_after(document):
        return ["todo" if markdown.is_todo_path(path) else "markdown"]
    if ralph.is_fix_plan(path) and not document.boxed:
        raise Mistake(
            None,
            "it has no checkboxes, so its list items may all be notes. Put [ ] before each task. Or give "
            "--format ralph-fixplan to run every item.",
        )
    if ralph.is_fix_plan(path) or (not by_content and ralph.has_its_marks(document, path)):
        return ["ralph-fixplan"]
    if by_content or markdown.is_todo_path(path):
        return by_content[:1] or ["todo"]
    if has_ids:
        return ["markdown", "speckit"]
    return ["markdown", "kiro"] if document.most_boxes(kiro.TASK) else ["markdown"]


def _graph(found: TaskList) -> dict[int, set[int | None]]:
    lines = {entry.key: entry.line for entry in found.open}
    return {entry.line: {lines.get(key) for key in entry.after} for entry in found.open}


def _described(found: TaskList) -> str:
    order = "in order" if any(entry.after for entry in found.open) else "side by side"
    return f"runs {len(found.open)} {order}"
