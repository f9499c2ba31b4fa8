"""What a running task asks. If its attempt ends before it hears the answer, the task waits for that."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Select, null, select, update

from orchestra import events, limits
from orchestra.errors import Conflict
from orchestra.queue import graph, queries
from orchestra.queue.task import Task, Waiting
from orchestra.store.engine import Transaction
from orchestra.store.schema.budgets import questions
from orchestra.store.schema.queue import IS_LIVE, state_is, tasks
from orchestra.store.sql import NOW, constant, number, text

TEXT_BYTES = 16_000


@dataclass(frozen=True, slots=True)
class Question:
    seq: int
    task_seq: int
    attempt: int
    asked_at: float
    for_person: bool
    heard: bool
    answered_by: str | None
    question: str
    answer: str | None


_OF_TASK = select(questions).where(questions.c.task == number("seq")).order_by(questions.c.seq)
_OPEN = (
    select(questions)
    .join(tasks, tasks.c.seq == questions.c.task)
    .where(questions.c.answer.is_(None), questions.c.attempt == tasks.c.claims)
    .where(state_is("claimed") | (IS_LIVE & (tasks.c.hold == constant(Waiting.QUESTION.value))))
    .order_by(questions.c.seq)
)
_OPEN_OF_TASK = _OPEN.where(questions.c.task == number("seq"))
_THIS = tasks.c.seq == number("seq")
_LOG = {
    kind: events.record(kind, text("detail"))(select(tasks).where(_THIS).subquery())
    for kind in ("asked", "answered")
}
_HOLD = update(tasks).where(_THIS, state_is("queued")).values(hold=constant(Waiting.QUESTION.value))
_LIFT = (
    update(tasks)
    .where(_THIS, tasks.c.hold == constant(Waiting.QUESTION.value))
    .values(hold=null(), updated_at=NOW)
)


def _load(tx: Transaction, query: Select[Any], **parameters: int) -> list[Question]:
    return [
        Question(seq, task, attempt, at / 1000, bool(for_person), bool(heard), *rest)
        for seq, task, attempt, at, for_person, heard, *rest in tx.rows(query, **parameters)
    ]


def of_task(tx: Transaction, seq: int) -> list[Question]:
    return _load(tx, _OF_TASK, seq=seq)


def all_open(tx: Transaction) -> list[Question]:
    return _load(tx, _OPEN)


def open_of(tx: Transaction, seq: int) -> Question | None:
    return next(iter(_load(tx, _OPEN_OF_TASK, seq=seq)), None)


def unheard(tx: Transaction, task: Task) -> Question | None:
    """What the task's present attempt asked and got no answer to."""
    return next((one for one in of_task(tx, task.seq) if one.attempt == task.claims and not one.heard), None)


def ask(tx: Transaction, task: Task, question: str, for_person: bool) -> Question:
    """Asking the same again gives the same question, with its answer if there is one."""
    limits.check_prose("The question", question, TEXT_BYTES)
    tx.lock(f"questions:{task.seq}")
    for earlier in reversed(of_task(tx, task.seq)):
        is_current = earlier.attempt == task.claims
        if earlier.question == question and (is_current or earlier.answer is not None):
            return earlier
        if is_current and not earlier.heard:
            raise Conflict(
                f"One question at a time. To keep waiting for the first, ask again: {earlier.question}"
            )
    row = {"task": task.seq, "attempt": task.claims, "asked_at": tx.now(), "question": question}
    tx.insert(questions, {**row, "for_person": int(for_person), "heard": 0})
    tx.run(_LOG["asked"], seq=task.seq, detail=question)
    tx.notify(graph.topic(task.queue))
    return of_task(tx, task.seq)[-1]


def mark_heard(tx: Transaction, question: Question) -> None:
    tx.run(update(questions).where(questions.c.seq == question.seq).values(heard=1))


def hold_if_open(tx: Transaction, task: Task) -> None:
    """For a task that has just been put back."""
    tx.lock(f"questions:{task.seq}")
    if (asked := unheard(tx, task)) and asked.answer is None:
        tx.run(_HOLD, seq=task.seq)


def answer(tx: Transaction, task: Task, reply: str, by: str) -> Task:
    limits.check_prose("The answer", reply, TEXT_BYTES)
    tx.lock(f"questions:{task.seq}")
    if (asked := open_of(tx, task.seq)) is None:
        hint = f"`orchestra {'approve' if task.waiting == Waiting.APPROVAL else 'why'} {task.id8}`"
        raise Conflict(f"Task {task.name} has no open question. Try {hint}.")
    tx.run(update(questions).where(questions.c.seq == asked.seq).values(answer=reply, answered_by=by))
    tx.run(_LIFT, seq=task.seq)
    tx.run(_LOG["answered"], seq=task.seq, detail=by)
    tx.notify(graph.topic(task.queue))
    return queries.get(tx, task.id)
