"""What the tools that add tasks share: what a task may add."""

from collections.abc import Sequence

from orchestra.integrations.tools.core.call import Call
from orchestra.options import Spec
from orchestra.plan import subtasks
from orchestra.queue import queries
from orchestra.queue.task import NewTask
from orchestra.store.engine import Transaction


def admitted(
    call: Call, tx: Transaction, batch: Sequence[NewTask], defaults: Spec | None = None
) -> Sequence[NewTask]:
    """`defaults` are the repository's."""
    if not call.caller.task_id:
        return batch
    parent = queries.with_history(tx, call.task(tx, None))
    granted = subtasks.inherited_options(parent).over(defaults or Spec())
    return subtasks.admit(tx, parent, batch, call.settings.limits.subtask_depth, granted)


def payload_options(call: Call, tx: Transaction, queue: str) -> Spec | None:
    return subtasks.payload_options(call.task(tx, None), queue) if call.caller.task_id else None
