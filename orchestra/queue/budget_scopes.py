"""The budget scopes that pay for a task: its own, and those of whatever created it."""

from sqlalchemy import ColumnElement, Select, select

from orchestra.queue import budgets
from orchestra.queue.task import Creator, Task
from orchestra.store.engine import Transaction
from orchestra.store.schema.org import tokens
from orchestra.store.schema.queue import tasks
from orchestra.store.sql import text


def _with_issuers(first: ColumnElement[bool]) -> Select[tuple[str]]:
    chain = select(tokens.c.id, tokens.c.parent).where(first).cte("issuers", recursive=True)
    above = select(tokens.c.id, tokens.c.parent).join(chain, tokens.c.id == chain.c.parent)
    return select(chain.union(above).c.id)


_BY_TOKEN = _with_issuers(tokens.c.id == text("named"))
_BY_HOLDER = _with_issuers(tokens.c.subject == text("named"))
_OF_TASK = select(tasks.c.goal, tasks.c.queue, tasks.c.payers).where(tasks.c.id == text("task_id"))


def of_token(tx: Transaction, token_id: str | None) -> list[str]:
    return [f"token:{one}" for one in tx.values(_BY_TOKEN, named=token_id)] if token_id else []


def of_creator(tx: Transaction, creator: Creator) -> list[str]:
    """What a new task inherits. It is stored, since the tasks above it may be purged."""
    if creator.payers is not None:
        return list(creator.payers)
    kind, _, name = (creator.subject or "").partition(":")
    found = of_token(tx, creator.token_id)
    if kind == "task":
        found += _lineage(tx, name)
    elif kind in ("token", "pane") and not found:
        found = [f"token:{one}" for one in tx.values(_BY_HOLDER, named=creator.subject)]
    return list(dict.fromkeys(found))


def of_task(tx: Transaction, task: Task, worker_token: str | None = None) -> list[str]:
    """Everything that a run of the task is charged to, the narrowest first."""
    return list(dict.fromkeys([*_lineage(tx, task.id), *of_token(tx, worker_token), budgets.DAY]))


def limit_dollars(tx: Transaction, queue: str, token_id: str | None, *others: str) -> bool:
    """Whether a limit in dollars is over all that a token runs in a queue, or is on one of the `others`."""
    return budgets.any_dollar_limit(tx, [f"queue:{queue}", *of_token(tx, token_id), *others, budgets.DAY])


def inherited(tx: Transaction, task_id: str) -> list[str]:
    row = tx.row(_OF_TASK, task_id=task_id)
    return row[2].split("\n") if row and row[2] else []


def depth(tx: Transaction, task_id: str) -> int:
    """How many tasks lie above a subtask."""
    return sum(scope.startswith("task:") for scope in inherited(tx, task_id))


def _lineage(tx: Transaction, task_id: str) -> list[str]:
    goal, queue, above = tx.row(_OF_TASK, task_id=task_id) or (None, None, None)
    own = {"task": task_id, "goal": goal, "queue": queue}
    return [f"{kind}:{name}" for kind, name in own.items() if name] + (above.split("\n") if above else [])
