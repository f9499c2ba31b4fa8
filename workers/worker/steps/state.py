"""What the steps of one attempt share."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from orchestra.home import Home
from orchestra.options import Spec
from orchestra.queue import questions
from orchestra.queue.claimed import AttemptResult, ClaimedTask, result_on_stop
from orchestra.queue.finished import Finished, Repair
from orchestra.queue.history import Notes
from orchestra.queue.task import Outcome, Task
from orchestra.store.database import Database
from orchestra.workers.checks.runner import DEFAULT_TIMEOUT, CheckoutRunner, StepFailed
from orchestra.workers.git import Repository, Resume
from orchestra.workers.git.run_folder import RunFolder
from orchestra.workers.integrate.goal_branch import GoalBranch
from orchestra.workers.process.slot_resources import SlotResources
from orchestra.workers.process.supervisor import Supervisor
from orchestra.workers.worker.options import CommandOptions
from orchestra.workers.worker.output import Output


class Ended(Exception):
    """A step raises this to skip the steps after it."""

    def __init__(self, outcome: Outcome, error: str | None = None, **more: Any) -> None:
        self.result = AttemptResult(outcome, error, **more)


@dataclass
class AttemptState:
    claimed: ClaimedTask
    options: CommandOptions
    home: Home
    database: Database
    supervisor: Supervisor
    resources: SlotResources
    folder: RunFolder
    output: Output
    # The worker's environment, and the token with which the task calls Orchestra.
    inherited: Mapping[str, str]
    token: str

    # What is stored with the attempt, however it ends.
    notes: Notes = field(default_factory=lambda: Notes())
    # The outcome that an error of git or of the disk has in the current step.
    failing_as: Outcome = Outcome.SETUP_FAILED
    # Ends the attempt's processes and its sandbox.
    cleanup: ExitStack = field(default_factory=ExitStack)

    # From `begin` on. The spec comes from the database, so nothing that the task does can change its check.
    spec: Spec = field(default_factory=Spec)
    variables: Mapping[str, str] = field(default_factory=dict)

    # From `find_start` on. A task without a checkout has none of these, and only a goal's task has a branch.
    repository: Repository | None = None
    identity: str = ""
    branch: GoalBranch | None = None
    # The commit that the task's change is measured from, and any earlier work on top of it.
    start: str = ""
    resume: Resume | None = None
    # The paths that have conflict markers when the work begins.
    conflicts: list[str] = field(default_factory=list)
    # Work that waits to join the goal's branch: an earlier attempt's, and from `commit` on this one's.
    finished: Finished | None = None
    # If that work needs a repair: why, and what has come onto the branch since it began.
    repair: Repair | None = None
    meanwhile: str = ""

    # From `check_out`, `set_up`, `do_work` and `commit` on.
    runner: CheckoutRunner | None = None
    is_set_up: bool = False
    result: str = ""
    head: str = ""

    @property
    def task(self) -> Task:
        return self.claimed.task

    @property
    def is_agents(self) -> bool:
        return self.spec.prompt is not None

    def end_if_asking(self) -> None:
        if asked := self.claimed.read(questions.unheard, self.task):
            raise Ended(Outcome.QUESTION, f"It asked: {asked.question}")

    def result_of(self, failed: StepFailed, outcome: Outcome) -> AttemptResult:
        if failed.ending.stopped:
            return result_on_stop(failed.ending.stopped, self.spec.timeout or DEFAULT_TIMEOUT)
        self.notes["exit_code"] = failed.ending.exit_code
        return AttemptResult(outcome, f"The {failed.step} {failed.how}.")


# A command or an agent. It returns its last message, or raises Ended.
Work = Callable[[AttemptState, CheckoutRunner], str]
