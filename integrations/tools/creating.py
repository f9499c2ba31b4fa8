"""What the tools that add tasks share: what a task may add."""

from collections.abc import Sequence

from orchestra.integrations.tools.call import Call
from orchestra.options import Spec
from orchestra.plan import subtasks
from orchestra.queue.task import NewTask
from orchestra.store.engine import Transaction


def admitted(
    call: Call, tx: Transaction, batch: Sequence[NewTask], defaults: Spec | None = None
) -> Sequence[NewTask]:
    """`defaults` are the repository's."""
    if not call.caller.task_id:
        return batch
    parent = call.task(tx, None)
    granted = subtasks.heritage(parent).over(defaults or Spec())
    return subtasks.admit(tx, parent, batch, call.settings.limits.subtask_depth, granted)
