"""What a sandboxed task may call. The server runs outside its sandbox, so a tool is refused until listed.

A tool belongs here only if it starts no process, and opens no path that its caller chooses.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestra.errors import Forbidden
from orchestra.integrations.tools.core.call import Call
from orchestra.org.authority import Caller
from orchestra.queue.task import Task

_TOOLS = """
    whoami get_task list_tasks list_queues explain_task wait_tasks read_task_log enqueue_task submit_plan
    set_status ask_question answer_question read_messages ack_messages send_message send_to_parent
    get_status browse_tasks
"""
_REFUSED_ARGUMENTS = {
    "submit_plan": ("path", "cwd", "workers", "rerun", "fresh"),
    "enqueue_task": ("goalId",),
}


def may_call(caller: Caller, tool: str) -> bool:
    return not caller.authority.is_sandboxed or tool in _TOOLS.split()


def require(caller: Caller, tool: str, arguments: Mapping[str, Any]) -> None:
    if not may_call(caller, tool):
        raise Forbidden(f"{tool} is refused to a sandboxed task. It may call: {', '.join(_TOOLS.split())}.")
    for name in _REFUSED_ARGUMENTS.get(tool, ()) if caller.authority.is_sandboxed else ():
        if arguments.get(name):
            raise Forbidden(f"A sandboxed task cannot give {tool} `{name}`. Leave that out.")


def checkout_of(call: Call, parent: Task | None) -> Path:
    """The repository of a sandboxed task's subtasks. It comes from the worker, since the task may lie."""
    from orchestra.workers.git import Checkout
    from orchestra.workers.worker.recovery import attempts_root

    if parent is None:
        raise Forbidden("A sandboxed task cannot begin a goal. Leave out the plan's name, to add subtasks.")
    tree = Checkout.recover(attempts_root(call.home, call.database) / f"{parent.id8}-{parent.claims}")
    if tree is None:
        raise Forbidden("A sandboxed task can add subtasks only through its own worker's server.")
    return tree.repository.root
