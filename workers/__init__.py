"""Everything that runs a process."""

from orchestra.lazy import TYPE_CHECKING, lazy_names

if TYPE_CHECKING:
    from orchestra.workers.deliver import Landed, NotLanded, land
    from orchestra.workers.pipeline.flow import Pipeline
    from orchestra.workers.pipeline.outcome import StepFailed, StepWaiting
    from orchestra.workers.pipeline.steps import Step
    from orchestra.workers.runner.functions import GiveUp
    from orchestra.workers.runner.worker import Worker
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "deliver": "Landed NotLanded land",
            "pipeline.flow": "Pipeline",
            "pipeline.outcome": "StepFailed StepWaiting",
            "pipeline.steps": "Step",
            "runner.functions": "GiveUp",
            "runner.worker": "Worker",
        },
    )

__all__ = ["GiveUp", "Landed", "NotLanded", "Pipeline", "Step", "StepFailed", "StepWaiting", "Worker", "land"]
