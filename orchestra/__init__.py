"""Run fleets of coding agents from a durable job queue.

Names load on first use, so that the relay and the supervisor start without SQLAlchemy.
"""

from orchestra.errors import (
    Conflict,
    Forbidden,
    InvalidInput,
    NotFound,
    OrchestraError,
    StaleLease,
    StoreError,
)
from orchestra.lazy import TYPE_CHECKING, lazy_names
from orchestra.version import __version__

if TYPE_CHECKING:
    from orchestra.aio import AsyncClaim, AsyncOrchestra, AsyncQueue
    from orchestra.core import Orchestra
    from orchestra.events import Event
    from orchestra.options import Spec
    from orchestra.queue.budgets import Budget
    from orchestra.queue.queue import Claim, Queue
    from orchestra.queue.receipt import Receipt
    from orchestra.queue.task import Attempt, Counts, NewTask, State, Task
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "aio": "AsyncClaim AsyncOrchestra AsyncQueue",
            "core": "Orchestra",
            "events": "Event",
            "queue.budgets": "Budget",
            "queue.queue": "Claim Queue",
            "queue.receipt": "Receipt",
            "options": "Spec",
            "queue.task": "Attempt Counts NewTask State Task",
        },
    )

__all__ = [
    "AsyncClaim",
    "AsyncOrchestra",
    "AsyncQueue",
    "Attempt",
    "Budget",
    "Claim",
    "Conflict",
    "Counts",
    "Event",
    "Forbidden",
    "InvalidInput",
    "NewTask",
    "NotFound",
    "Orchestra",
    "OrchestraError",
    "Queue",
    "Receipt",
    "Spec",
    "StaleLease",
    "State",
    "StoreError",
    "Task",
    "__version__",
]
