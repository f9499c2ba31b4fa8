"""Everything that runs a process. Each part imports only those below it in this list.

pipeline, maintenance, onboarding   Python pipelines; retention and schedules; `init` and `doctor`
plans, landing, notify              compiling a plan; `land()` for Python programs; running `notify.command`
worker                              claims tasks and runs attempts; start at `worker/attempt.py`
integrate                           a goal's branch: the merge queue, replay and landing
checks                              runs copy, setup and check, and compares failures
panes                               terminals that outlive the server
sandbox, agents                     bubblewrap around a task; the agent CLIs
git, process                        repositories and checkouts; supervisors and daemons
"""

from orchestra.lazy import TYPE_CHECKING, lazy_names

if TYPE_CHECKING:
    from orchestra.workers.landing import Landed, NotLanded, land
    from orchestra.workers.pipeline.outcome import StepFailed, StepWaiting
    from orchestra.workers.pipeline.pipeline import Pipeline
    from orchestra.workers.pipeline.steps import Step
    from orchestra.workers.worker.work.function import GiveUp
    from orchestra.workers.worker.worker import Worker
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "landing": "Landed NotLanded land",
            "pipeline.pipeline": "Pipeline",
            "pipeline.outcome": "StepFailed StepWaiting",
            "pipeline.steps": "Step",
            "worker.work.function": "GiveUp",
            "worker.worker": "Worker",
        },
    )

__all__ = ["GiveUp", "Landed", "NotLanded", "Pipeline", "Step", "StepFailed", "StepWaiting", "Worker", "land"]
