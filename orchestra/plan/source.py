"""A plan or a defaults file as it was written, so that an error can point at its line."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import ValidationError

from orchestra import files
from orchestra.errors import InvalidInput
from orchestra.plan.model import Defaults, PlanTask
from orchestra.validation import describe

Model = TypeVar("Model", bound=Defaults)


@dataclass(frozen=True)
class Source:
    name: str
    table: dict[str, Any]
    text: str = ""

    @classmethod
    def from_text(cls, text: str, name: str) -> Self:
        return cls(name, files.parse(text, name), text)

    @classmethod
    def from_file(cls, path: Path, name: str | None = None) -> Self:
        return cls.from_text(files.read_text(path), name or str(path))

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
        headers = [found.start() for found in re.finditer(r"(?m)^[ \t]*\[\[\s*tasks?\s*\]\]", self.text)]
        if task is not None and len(headers) != len(self.tasks):
            return None
        bounds = [0, *headers, len(self.text)][0 if task is None else task + 1 :]
        assignment = re.compile(rf"""(?m)^[ \t]*["']?{re.escape(key or "")}["']?\s*[=:.]""")
        found = assignment.search(self.text, bounds[0], bounds[1])
        if found is None and task is None:
            return None
        return self.text.count("\n", 0, found.start() if found else bounds[0]) + 1
