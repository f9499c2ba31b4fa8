"""The stored schedules. A tick moves its schedule on in the transaction that enqueues its work."""

from dataclasses import asdict, dataclass, replace
from typing import Literal

from sqlalchemy import ColumnElement, delete, select, update

from orchestra import events, limits
from orchestra.errors import Conflict
from orchestra.queue import queries
from orchestra.queue.task import Waiting
from orchestra.schedules.timing import Timing
from orchestra.store.engine import Transaction
from orchestra.store.schema.schedules import schedules
from orchestra.store.sql import NOW, constant, text

Overlap = Literal["skip", "allow"]
TickOutcome = Literal["enqueued", "skipped", "failed"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Schedule:
    """A row of the table, which explains the fields. It has a payload or a plan."""

    id: str
    name: str
    cron: str | None
    zone: str | None
    every_ms: int | None
    overlap: Overlap
    queue: str
    payload: str | None = None
    plan: str | None = None
    directory: str | None = None
    site: str | None = None
    workers: int = 0
    creator: str
    token_id: str | None
    next_at: int = 0
    last_at: int | None = None
    last_outcome: TickOutcome | None = None
    last_error: str | None = None
    made: str | None = None
    unstaffed: int = 0
    lands: int | None = None

    @property
    def timing(self) -> Timing:
        return Timing(self.cron, self.zone, self.every_ms)


_ALL = select(schedules).order_by(schedules.c.name)
_WANTS_ATTENTION = _ALL.where(
    (schedules.c.next_at <= NOW) | (schedules.c.unstaffed == constant(1)),
    schedules.c.site.is_(None) | (schedules.c.site == text("here")),
)


def _from_row(row: tuple[object, ...]) -> Schedule:
    return Schedule(**dict(zip(schedules.c.keys(), row, strict=True)))  # type: ignore[arg-type]


def find(tx: Transaction, *conditions: ColumnElement[bool]) -> list[Schedule]:
    return list(map(_from_row, tx.rows(_ALL.where(*conditions) if conditions else _ALL)))


def named(tx: Transaction, name: str) -> Schedule | None:
    return next(iter(find(tx, schedules.c.name == name)), None)


def wanting_attention(tx: Transaction, site: str) -> list[Schedule]:
    """Those that this home can tick, and that are due or whose goal still lacks its workers."""
    return list(map(_from_row, tx.rows(_WANTS_ATTENTION, here=site)))


def add(tx: Transaction, schedule: Schedule) -> Schedule:
    tx.lock(f"schedule:{schedule.name}")
    if named(tx, schedule.name):
        raise Conflict(f"There is a schedule {schedule.name!r} already. Remove it, or choose another name.")
    now = tx.now()
    schedule = replace(schedule, next_at=schedule.timing.following(now, now))
    tx.insert(schedules, asdict(schedule))
    events.log(tx, "schedule-added", queue=schedule.queue, detail=schedule.name)
    return schedule


def remove(tx: Transaction, schedule: Schedule) -> None:
    tx.lock(f"schedule:{schedule.name}")
    tx.run(delete(schedules).where(schedules.c.id == schedule.id))
    events.log(tx, "schedule-removed", queue=schedule.queue, detail=schedule.name)


def take_tick(tx: Transaction, seen: Schedule) -> Schedule | None:
    """The schedule moved on to its next tick, for `record`. None if this tick is no longer there to take."""
    tx.lock(f"schedule:{seen.name}")
    now = tx.now()
    for due in find(tx, schedules.c.id == seen.id, schedules.c.next_at == seen.next_at):
        if due.next_at <= now:
            return replace(due, next_at=due.timing.following(due.next_at, now), last_at=now)
    return None


def is_still_at_work(tx: Transaction, schedule: Schedule) -> bool:
    """Whether what it last made is unfinished. Tasks behind a failure do not count, or one would end it."""
    if schedule.made is None:
        return False
    made = queries.of_goal(tx, schedule.made) if schedule.plan else queries.by_ids(tx, [schedule.made])
    return any(task.state.is_live and task.waiting != Waiting.DEPENDENCY_FAILED for task in made)


def record(tx: Transaction, schedule: Schedule, outcome: TickOutcome, error: str | None = None) -> Schedule:
    error = error and limits.storable(error)[: limits.ERROR_CHARACTERS]
    schedule = replace(schedule, last_outcome=outcome, last_error=error)
    tx.run(update(schedules).where(schedules.c.id == schedule.id).values(asdict(schedule)))
    detail = f"{schedule.name}: {error}" if error else schedule.name
    events.log(tx, f"schedule-{outcome}", queue=schedule.queue, detail=detail)
    return schedule


def note_workers(tx: Transaction, seen: Schedule, error: str | None) -> Schedule:
    """Its goal has had its workers, or cannot have them. A later tick is left as it is."""
    tx.lock(f"schedule:{seen.name}")
    for same in find(tx, schedules.c.id == seen.id, schedules.c.next_at == seen.next_at):
        if error:
            return record(tx, replace(same, unstaffed=0), "failed", error)
        tx.run(update(schedules).where(schedules.c.id == same.id).values(unstaffed=0))
    return seen
