"""Short lines that a task or a pane shows about itself, each under a key."""

from dataclasses import dataclass

from sqlalchemy import delete, select

from orchestra.errors import Conflict
from orchestra.store.engine import Transaction
from orchestra.store.schema.budgets import statuses
from orchestra.store.schema.queue import IS_TIMED, attempts, state_is, tasks
from orchestra.store.sql import constant, text

PROGRESS = "progress"
MOST_KEYS = 16


@dataclass(frozen=True, slots=True)
class Status:
    key: str
    text: str
    percent: int | None
    at: float

    def __str__(self) -> str:
        return self.text if self.percent is None else f"{self.percent}% {self.text}"


_COLUMNS = statuses.c["key", "text", "percent", "at"]
_OF_SUBJECT = select(*_COLUMNS).where(statuses.c.subject == text("holder")).order_by(statuses.c.key)
_OF_RUNNING = select(tasks.c.id, *_COLUMNS).where(
    IS_TIMED,
    state_is("claimed"),
    attempts.c.task == tasks.c.seq,
    attempts.c.number == tasks.c.claims,
    statuses.c.subject == constant("task:") + tasks.c.id,
    statuses.c.key == constant(PROGRESS),
    statuses.c.at >= attempts.c.started_at,
)


def put(tx: Transaction, subject: str, key: str, line: str, percent: int | None = None) -> None:
    """An empty line without a percentage removes the key."""
    tx.lock(f"statuses:{subject}")
    tx.run(delete(statuses).where(statuses.c.subject == subject, statuses.c.key == key))
    if line or percent is not None:
        if len(of_subject(tx, subject)) >= MOST_KEYS:
            raise Conflict(f"There may be {MOST_KEYS} statuses at once. Remove one with an empty text.")
        tx.insert(
            statuses, {"subject": subject, "key": key, "text": line, "percent": percent, "at": tx.now()}
        )


def of_subject(tx: Transaction, subject: str) -> list[Status]:
    return [
        Status(key, line, percent, at / 1000)
        for key, line, percent, at in tx.rows(_OF_SUBJECT, holder=subject)
    ]


def progress_of_running(tx: Transaction) -> dict[str, str]:
    """By task id, what each running attempt last reported."""
    return {task_id: str(Status(*status)) for task_id, *status in tx.rows(_OF_RUNNING)}
