"""A plan or a defaults file as it was written, so that an error can point at its line."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import ValidationError

from orchestra import files
from orchestra.errors import InvalidInput
from orchestra.plan.formats import markdown
from orchestra.plan.model import Defaults, PlanTask
from orchestra.validation import describe

Model = TypeVar("Model", bound=Defaults)


@dataclass(frozen=True)
class Source:
    name: str
    table: dict[str, Any]
    text: str = ""
    # In Markdown, the line of each task by its index, and of each setting by its name.
    lines: Mapping[int | str, int] | None = None
    ticked_after: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # The file that it was read from.
    path: Path | None = None

    @classmethod
    def from_text(cls, text: str, name: str) -> Self:
        """Markdown if it is named so, or if it has a list and is neither TOML nor JSON."""
        suffix = Path(name).suffix.lower()
        if suffix not in (".md", ".markdown"):
            try:
                return cls(name, files.parse(text, name), text)
            except InvalidInput:
                is_meant_as_data = suffix in (".toml", ".json") or _toml_tasks(text)
                if is_meant_as_data or text.lstrip().startswith("{") or not markdown.has_list(text):
                    raise
        plan = markdown.parse(text, name)
        return cls(name, plan.table, text, plan.lines, plan.ticked_after)

    @classmethod
    def from_file(cls, path: Path, name: str | None = None) -> Self:
        return replace(cls.from_text(files.read_text(path), name or str(path)), path=path.absolute())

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
