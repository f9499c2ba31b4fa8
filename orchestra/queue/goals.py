"""Goals: the tasks of one plan, in one repository. A task's `goal` may also be a plain label."""

from dataclasses import astuple, dataclass, replace

from sqlalchemy import ColumnElement, func, select, update

from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import goals


@dataclass(frozen=True, slots=True)
class Goal:
    id: str
    name: str
    number: int
    queue: str
    host: str
    directory: str
    repository: str | None
    base_branch: str | None
    base_commit: str | None
    # How many workers it gets back when a retry makes work ready.
    workers: int
    notes: str | None
    creator: str | None
    created_at: float
    # The path of a plan that has no name. Empty for any other, and None until a plan adopts an older goal.
    plan: str | None = None


def find(tx: Transaction, *conditions: ColumnElement[bool]) -> list[Goal]:
    """Newest first."""
    rows = tx.rows(
        select(goals).where(*conditions).order_by(goals.c.created_at.desc(), goals.c.number.desc())
    )
    found = [Goal(*row) for row in rows]
    return [replace(goal, created_at=goal.created_at / 1000) for goal in found]


def get(tx: Transaction, goal_id: str) -> Goal | None:
    return next(iter(find(tx, goals.c.id == goal_id)), None)


def named(tx: Transaction, name: str) -> list[Goal]:
    return find(tx, goals.c.name == name)


def of_group(tx: Transaction, kind: str, name: str) -> list[Goal]:
    return find(tx, (goals.c.queue if kind == "queue" else goals.c.id) == name)


def next_number(tx: Transaction, name: str) -> int:
    return int(tx.value(select(func.max(goals.c.number)).where(goals.c.name == name)) or 0) + 1


def add(tx: Transaction, goal: Goal) -> None:
    row = dict(zip(goals.c.keys(), astuple(goal), strict=True))
    tx.insert(goals, row | {"created_at": round(goal.created_at * 1000)})


def change(tx: Transaction, goal_id: str, /, **columns: str | int | None) -> None:
    tx.run(update(goals).where(goals.c.id == goal_id).values(**columns))
