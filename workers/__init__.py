"""Everything that runs a process."""

from orchestra.lazy import TYPE_CHECKING, lazy_names

if TYPE_CHECKING:
    from orchestra.workers.runner.functions import GiveUp
    from orchestra.workers.runner.worker import Worker
else:
    __getattr__ = lazy_names(__name__, {"runner.functions": "GiveUp", "runner.worker": "Worker"})

__all__ = ["GiveUp", "Worker"]
