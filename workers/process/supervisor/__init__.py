"""The supervisor makes sure that no process outlives its task's lease.

Each worker slot has one: a small process in a session of its own. It starts the task's commands itself,
so it can end them whatever happens to the worker.

In the worker: `client` (start here), `connection`, and `streams` and `keyboard` for a command's I/O.
In the supervisor: `loop` decides when processes end, `children` which ones, and `spawn` starts them.
Shared: `protocol` has the messages, and `record` lists the processes in case the supervisor is killed.
"""

from orchestra.lazy import TYPE_CHECKING, lazy_names
from orchestra.workers.process.supervisor.protocol import ExitStatus

if TYPE_CHECKING:
    from orchestra.workers.process.supervisor.client import Supervisor
else:
    # The supervisor process imports this package too, and needs nothing of the worker's side.
    __getattr__ = lazy_names(__name__, {"client": "Supervisor"})

__all__ = ["ExitStatus", "Supervisor"]
