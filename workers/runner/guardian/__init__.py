"""No process outlives its lease.

Each worker slot has a guardian: a small process in a session of its own. It starts the task's commands
itself, so it can end them whatever becomes of the runner.

In the runner, `handle` is the interface, `link` one guardian process, `streams` a command's output, and
`lending` its keyboard.
In the guardian, `watch` decides when processes end, `tree` knows which, and `spawn` starts them.
`record` names them in a file, for whoever finds that the guardian was killed.
`protocol` is what the two sides say.
"""

from orchestra.lazy import TYPE_CHECKING, lazy_names
from orchestra.workers.runner.guardian.protocol import Ending

if TYPE_CHECKING:
    from orchestra.workers.runner.guardian.handle import Guardian
else:
    # The guardian process imports this package too, and needs nothing of the runner's side.
    __getattr__ = lazy_names(__name__, {"handle": "Guardian"})

__all__ = ["Ending", "Guardian"]
