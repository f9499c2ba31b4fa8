"""Reading a Markdown list as its goal has read it so far.

One tick makes notes of a list's plain items, and another format gives other keys or another goal. Either
would leave tasks behind and pay for them again.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from orchestra import files, limits
from orchestra.errors import InvalidInput
from orchestra.home import checkout_around
from orchestra.plan import lists
from orchestra.plan.formats import detect
from orchestra.plan.formats.task_list import NO_BOX
from orchestra.queue import goals, queries
from orchestra.queue.task import Task
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import goals as goals_table


class Begun(NamedTuple):
    goal_id: str
    # None for a goal that was stored without it.
    format: str | None
    tasks: Sequence[Task]


class _Fit(NamedTuple):
    format: str | None
    # One for each task of the goal that the reading has, and one more if it has the same key.
    known: int
    new: int


def begun(tx: Transaction, file: Path, cwd: Path) -> Begun | None:
    """The newest goal of this checkout that a Markdown file began."""
    if file.suffix.lower() not in detect.SUFFIXES or not file.is_file():
        return None
    root = checkout_around(cwd) or cwd
    plan, stored = lists.stored_path(file, root), goals_table.c
    # A plan with a name of its own is stored without a path.
    for goal in goals.find(tx, stored.directory == limits.storable(str(root))):
        listed = lists.file_of(tx, goal.id) if goal.plan in (plan, "") else None
        if plan in (goal.plan, listed and listed.path) or (goal.plan is None and goal.name == file.stem):
            return Begun(goal.id, listed.format if listed else None, queries.of_goal(tx, goal.id))
    return None


def format_to_keep(goal: Begun, file: Path) -> str | None:
    """None if the format that would be detected serves as well."""
    text = files.read_text(file)
    if detect.names_its_format(text):
        return None

    def fit(format: str | None) -> _Fit:
        try:
            found = detect.read(text, file.name, file, format)
        except InvalidInput:
            found = None
        if found is None:
            return _Fit(None, 0, 0)
        pairs = [(entry, task) for entry, task in lists.match(found, goal.tasks) if entry.skipped != NO_BOX]
        known = len(pairs) + sum(entry.key == task.key for entry, task in pairs)
        return _Fit(found.format, known, len(found.open) - sum(not entry.skipped for entry, _ in pairs))

    best = detected = fit(None)
    if goal.format not in (None, detected.format) and (stored := fit(goal.format)).known:
        best = stored
    if goal.format in (None, *detect.OURS) and best.known < 2 * len(goal.tasks):
        for other in map(fit, ("markdown", "bullets")):
            # Taking the box off one task does not make tasks of all the notes.
            if other.known - best.known > max(0, other.new - best.new):
                best = other
    return best.format if best is not detected else None
