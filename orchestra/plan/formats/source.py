"""A plan or a defaults file as it was written, so that an error can point at its line."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import ValidationError

from orchestra import files, limits
from orchestra.errors import InvalidInput, listing
from orchestra.home import checkout_around
from orchestra.plan.formats import detect, outline
from orchestra.plan.formats.task_list import ABOUT_THE_LIST, DONE, TaskList, paragraphs
from orchestra.plan.model import Defaults, PlanTask
from orchestra.validation import describe

Model = TypeVar("Model", bound=Defaults)

# These lists often put a failing test before its code, and each task has to pass the check.
_TESTS_FIRST = (
    "If a test of yours cannot pass until a later task is done, mark it as an expected failure. "
    "Remove such marks from the tests that your work makes pass."
)


@dataclass(frozen=True)
class Source:
    name: str
    table: dict[str, Any]
    text: str = ""
    # In a list, the line of each task by its index, and of each setting by its name.
    lines: Mapping[int | str, int] | None = None
    ticked_after: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # The file that it was read from.
    path: Path | None = None
    # The goal's name if the plan gives none. Without it, that is the file's.
    feature: str | None = None
    task_list: TaskList | None = None

    @classmethod
    def from_text(cls, text: str, name: str, format: str | None = None, path: Path | None = None) -> Self:
        """Text that is neither TOML nor JSON is Markdown, if it has a list."""
        found = detect.read(text, name, path, format)
        if found is None:
            try:
                return cls(name, files.parse(text, name), text, path=path)
            except InvalidInput:
                is_meant_as_data = (
                    format or Path(name).suffix.lower() in (".toml", ".json") or _toml_tasks(text)
                )
                if is_meant_as_data or text.lstrip().startswith("{") or not outline.has_list(text):
                    raise
            found = detect.read_markdown(text, name, path)
        _require_open(found, name)
        lines: dict[int | str, int] = {index: entry.line for index, entry in enumerate(found.open)}
        lines |= found.setting_lines.items()
        ticked_after = {entry.key: entry.ticked_after for entry in found.open if entry.ticked_after}
        table = {**found.settings, "task": _tasks_of(found, path)}
        return cls(name, table, text, lines, ticked_after, path, found.name, found)

    @classmethod
    def from_file(cls, path: Path, name: str | None = None, format: str | None = None) -> Self:
        text = files.read_text(path)
        return cls.from_text(text, name or str(path), format, path.absolute().parent.resolve() / path.name)

    @property
    def tasks(self) -> list[Any]:
        tasks = self.table.get("task", self.table.get("tasks"))
        return tasks if isinstance(tasks, list) else []

    def validate(self, model: type[Model]) -> Model:
        try:
            return model.model_validate(self.table)
        except ValidationError as invalid:
            # A misspelt key also leaves the right one missing. The misspelling is the cause.
            error = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
        path, index, known = error["loc"], None, model.keys()
        if path[0] in ("task", "tasks") and len(path) > 1:
            path, index, known = path[2:], int(path[1]), PlanTask.keys()
        elif error["type"] == "list_type":
            raise self.error("the tasks must be a list. In TOML, open each with [[task]].", None, "task")
        raise self.error(describe(error, path, known), index, str(path[0]) if path else None)

    def error(self, message: str, task: int | None = None, key: str | None = None) -> InvalidInput:
        """An error about one key of one task, or of the top level."""
        line = self._line(task, key)
        place = f"{self.name}:{line}" if line else self.name
        if task is not None:
            named = self.tasks[task].get("key") if isinstance(self.tasks[task], dict) else None
            place += f": task {named!r}" if named else f": task {task + 1}"
        return InvalidInput(f"{place}: {message}")

    def _line(self, task: int | None, key: str | None) -> int | None:
        if self.lines is not None:
            return self.lines.get((key or "") if task is None else task)
        is_json = self.text.lstrip().startswith("{")
        spans = _json_tasks(self.text) if is_json else _toml_tasks(self.text)
        if task is None:
            first, last = (spans[0][0], spans[-1][1]) if spans else (0, 0)
            places = [(0, first), (last, len(self.text))]
        elif len(spans) == len(self.tasks):
            places = [spans[task]]
        else:
            return None
        name = re.escape(key or "")
        assignment = re.compile(rf'"{name}"\s*:' if is_json else rf"""(?m)^[ \t]*["']?{name}["']?\s*[=.]""")
        starts = [
            found.start() for place in places if key and (found := assignment.search(self.text, *place))
        ]
        starts += [] if task is None else [spans[task][0]]
        return self.text.count("\n", 0, starts[0]) + 1 if starts else None


def _require_open(found: TaskList, name: str) -> None:
    if not found.entries:
        example = " Begin each with a dash: - Add a CSV export" if found.is_ours else ""
        raise InvalidInput(f"{name}: it has no list of tasks, read as {found.format}.{example}")
    if not found.open:
        left = [f"line {one.line} ({one.skipped})" for one in found.entries if one.skipped != DONE]
        skipped = f" or skipped: {listing(left, 5)}" if left else ""
        message = f"{name}: every task is ticked off{skipped}, so there is nothing to run."
        raise InvalidInput(" ".join([message, *found.warnings]))


def _tasks_of(found: TaskList, path: Path | None) -> list[dict[str, Any]]:
    pointers = _pointers(found, path) if path and path.is_file() else ""
    tasks = []
    for entry in found.open:
        task: dict[str, Any] = {
            "key": entry.key,
            "title": entry.title,
            "prompt": entry.text,
            "after": entry.after,
        }
        if context := paragraphs(entry.context, pointers):
            task["context"] = context
        if entry.priority:
            task["priority"] = entry.priority
        if entry.may_change_nothing and not found.settings.keys() & {"expect_change", "expectChange"}:
            task["expect_change"] = False
        tasks.append(task)
    return tasks


def _pointers(found: TaskList, path: Path) -> str:
    """Agents that each ticked their own line would conflict with their neighbours."""
    root = checkout_around(path.parent)

    def shown(file: Path) -> str:
        return limits.storable(str(file.relative_to(root) if root and file.is_relative_to(root) else file))

    siblings = [shown(one) for one in found.siblings if one.exists()]
    start = ", from the repository's root" if root else ""
    return paragraphs(
        ABOUT_THE_LIST,
        f"Your task is one of those in {shown(path)}. Do only yours, and do not tick it off there.",
        "" if found.is_ours else _TESTS_FIRST,
        f"Read what you need of these{start}: {', '.join(siblings)}" if siblings else "",
    )


def _toml_tasks(text: str) -> list[tuple[int, int]]:
    """Where each task begins and ends."""
    headers = [found.start() for found in re.finditer(r"(?m)^[ \t]*\[\[\s*tasks?\s*\]\]", text)]
    return list(pairwise([*headers, len(text)]))


def _json_tasks(text: str) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    decoder, comma = json.JSONDecoder(), re.compile(r"\s*,\s*")
    before = re.search(r'(?<!\\)"tasks?"\s*:\s*\[\s*(?=[^\]\s])', text)
    while before:
        spans.append((before.end(), decoder.raw_decode(text, before.end())[1]))
        before = comma.match(text, spans[-1][1])
    return spans
