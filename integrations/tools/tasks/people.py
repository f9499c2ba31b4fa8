"""Where work meets people and managers: questions and approvals."""

from typing import Annotated, Literal

from pydantic import Field

from orchestra.errors import Forbidden, InvalidInput
from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import WAIT_MS, Milliseconds, Reply, tool
from orchestra.integrations.tools.tasks.control import resume_workers
from orchestra.org import inbox
from orchestra.org.authority import ROOT, Right
from orchestra.queue import approvals, graph, questions
from orchestra.queue.task import Task
from orchestra.store.engine import Transaction

_NO_ANSWER_YET = (
    "No answer yet. End your turn now, without guessing. Your work is saved, "
    "and you are started again with the answer."
)


@tool("org", Right.MESSAGE)
def ask_question(
    call: Call,
    question: str,
    to: Annotated[Literal["manager", "person"], Field(description="With no manager, a person")] = "manager",
    wait_ms: Milliseconds = WAIT_MS,
) -> Reply:
    """Ask a question that you cannot decide yourself. If no answer comes in time, end your turn; your task
    resumes once it is answered."""
    if not call.caller.task_id:
        raise InvalidInput("ask_question is for a running task. Use send_to_parent or send_message.")

    def ask(tx: Transaction) -> tuple[Task, questions.Question]:
        task = call.task(tx, None)
        asked = questions.ask(tx, task, question, for_person=to == "person")
        if to == "manager" and task.creator not in (None, ROOT) and asked.answer is None:
            body = f"Task {task.name} ({task.id}) asks: {question}\nReply with answer_question."
            inbox.notify(tx, task.creator or ROOT, body, f"question:{asked.seq}")
        return task, asked

    task, asked = call.database.write(ask)
    for _ in call.looks(graph.topic(task.queue), wait_ms):
        for one in call.database.read(questions.of_task, task.seq):
            if one.seq == asked.seq and one.answer is not None:
                call.database.write(questions.mark_heard, one)
                return {"answered": True, "answer": one.answer}
    return {"answered": False, "next": _NO_ANSWER_YET}


@tool("org", Right.MESSAGE)
def answer_question(call: Call, task_id: str, answer: str) -> Reply:
    """Answer the question that a task has asked. If the task stopped to wait, it resumes."""
    caller = call.caller

    def reply(tx: Transaction) -> Task:
        task = call.task(tx, task_id)
        if caller.task_id and task.creator != caller.subject:
            raise Forbidden("A task can answer only the questions of its own subtasks.")
        if (asked := questions.open_of(tx, task.seq)) and asked.for_person:
            caller.require_person("Answering this question")
        return questions.answer(tx, task, answer, caller.subject)

    return _moved(call, call.database.write(reply))


@tool(None, Right.WRITE)
def approve_task(call: Call, task_id: str, note: str | None = None) -> Reply:
    """Complete an approval task."""
    call.caller.require_person("Approving")
    return _moved(call, call.database.write(lambda tx: approvals.approve(tx, call.task(tx, task_id), note)))


@tool(None, Right.WRITE)
def reject_task(call: Call, task_id: str, reason: str | None = None) -> Reply:
    """Fail an approval task. Its dependents wait, and a retry asks again."""
    call.caller.require_person("Rejecting")
    task = call.database.write(lambda tx: approvals.reject(tx, call.task(tx, task_id), reason))
    return {"state": task.state, "task": views.task_view(task, 1000)}


def _moved(call: Call, task: Task) -> Reply:
    return {"state": task.state, "task": views.task_view(task, 1000), **resume_workers(call, [task.goal_id])}
