"""Running a task's command, or the worker's."""

import os

from orchestra.errors import Stopped
from orchestra.queue.task import Outcome
from orchestra.workers.checks.runner import KEPT_HINT, CheckoutRunner
from orchestra.workers.process.environment import shell
from orchestra.workers.process.supervisor.protocol import describe_exit
from orchestra.workers.worker.steps.state import AttemptState, Ended


def run_command(attempt: AttemptState, runner: CheckoutRunner) -> str:
    spec = attempt.spec
    argv = shell(spec.run) if spec.run else attempt.options.argv
    ending = runner.run(argv or [], attempt.output.write_command, timeout=spec.timeout, tty=bool(spec.tty))
    if ending.stopped:
        raise Stopped(ending.stopped)
    attempt.end_if_asking()
    if ending.error or ending.exit_code is None:
        raise Ended(Outcome.FAILED, f"The command could not start: {ending.error}")
    attempt.notes["exit_code"] = ending.exit_code
    if ending.exit_code == os.EX_TEMPFAIL:
        raise Ended(Outcome.DEFERRED)
    if ending.exit_code:
        if runner.has_kept:
            attempt.output.say(KEPT_HINT)
        raise Ended(Outcome.FAILED, f"The command {describe_exit(ending.exit_code, spec.is_sandboxed)}.")
    return ""  # Only an agent has a last message.
