"""No process outlives its lease.

Each worker slot has a supervisor: a small process in a session of its own. It starts the task's commands
itself, so it can end them whatever becomes of the worker.

In the worker, `client` is the interface, `connection` one supervisor process, `streams` a command's output,
and `keyboard` its input.
In the supervisor, `loop` decides when processes end, `tree` knows which, and `spawn` starts them.
`record` names them in a file, for whoever finds that the supervisor was killed.
`protocol` is what the two sides say.
"""

from orchestra.lazy import TYPE_CHECKING, lazy_names
from orchestra.workers.process.supervisor.protocol import ExitStatus

if TYPE_CHECKING:
    from orchestra.workers.process.supervisor.client import Supervisor
else:
    # The supervisor process imports this package too, and needs nothing of the worker's side.
    __getattr__ = lazy_names(__name__, {"client": "Supervisor"})

__all__ = ["ExitStatus", "Supervisor"]
