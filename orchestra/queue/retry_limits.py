"""The outcomes that do not count towards `max_attempts`, and the limit of each. A retry resets the counts."""

from sqlalchemy import func, select

from orchestra.queue.task import Outcome
from orchestra.store.engine import Transaction
from orchestra.store.schema.branches import finished_work
from orchestra.store.schema.queue import attempts, tasks
from orchestra.store.sql import constant, number, text

# For an agent's attempts, and for repairs. Reaching a limit fails the task.
RETRY_LIMITS: dict[Outcome, int | None] = {
    Outcome.SETUP_FAILED: 3,
    Outcome.CRASH: 3,
    Outcome.EXPIRED: 3,
    Outcome.NO_LOGIN: 3,
    Outcome.NO_CREDIT: 3,
    Outcome.REJECTED: 3,
    Outcome.NEEDS_REPAIR: 5,
    Outcome.NO_NETWORK: 10,
    Outcome.QUESTION: 10,
    Outcome.USAGE_LIMIT: 20,
    Outcome.BUDGET: 20,
    Outcome.NO_REVIEWER: 20,
    # Each is a whole paid run, so a task gets as many as it has attempts.
    Outcome.BASE_FAILING: None,
}

# In place of its own limit, for an outcome after which another agent can take over.
MOST_HANDOVERS = 50

_TASK = tasks.c.seq == number("seq")
_ENDED_SO = (
    _TASK,
    attempts.c.task == tasks.c.seq,
    attempts.c.number > func.coalesce(tasks.c.retried_after, constant(0)),
    attempts.c.outcome == text("ending"),
)
_TIMES = select(func.count()).where(*_ENDED_SO)
_AGENTS = select(attempts.c.agent).where(*_ENDED_SO)
_IS_FINISHED = select(finished_work.c.task).where(
    finished_work.c.task == number("seq"), finished_work.c.repair.is_(None)
)
# Taking up finished work again pays no agent, so a night of crashes should not fail it.
_EXPIRED_WHEN_FINISHED = 20
_ALLOWANCE = select(tasks.c.allowance).where(_TASK)


def times(tx: Transaction, seq: int, outcome: Outcome) -> int:
    """How often the task has had this outcome since it was last retried."""
    return int(tx.value(_TIMES, seq=seq, ending=outcome.value))


def crashed(tx: Transaction, seq: int) -> list[str]:
    """The agent of each crash since the task was last retried."""
    return list(tx.values(_AGENTS, seq=seq, ending=Outcome.CRASH.value))


def limit(tx: Transaction, seq: int, outcome: Outcome) -> int:
    if outcome == Outcome.EXPIRED and tx.value(_IS_FINISHED, seq=seq):
        return _EXPIRED_WHEN_FINISHED
    return RETRY_LIMITS[outcome] or int(tx.value(_ALLOWANCE, seq=seq) or 1)
