"""A clean checkout that belongs to no attempt, for checking a commit. It holds nothing to save."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from orchestra import compat
from orchestra.errors import GitError
from orchestra.home import Home
from orchestra.options import Spec
from orchestra.queue.task import Task
from orchestra.workers.checks.keeping import new_checkout
from orchestra.workers.checks.runner import DEFAULT_TIMEOUT, CheckoutRunner
from orchestra.workers.git import Repository
from orchestra.workers.git.run_folder import RunFolder
from orchestra.workers.process.environment import inherited
from orchestra.workers.process.slot_resources import SlotResources
from orchestra.workers.process.supervisor import Supervisor
from orchestra.workers.process.supervisor.protocol import NO_LEASE
from orchestra.workers.process.supervisor.streams import Sink

log = logging.getLogger("orchestra.checks")

# Given a function that ends the run, and None once it has ended.
OnStop = Callable[[Callable[[str], None] | None], None]


@contextlib.contextmanager
def clean_checkout(
    home: Home,
    repository: Repository,
    commit: str,
    spec: Spec,
    env: Mapping[str, str],
    output: Sink,
    inputs: Callable[[RunFolder], Mapping[str, str]] = lambda _: {},
    on_stop: OnStop = lambda _: None,
    task: Task | None = None,
    is_fresh: bool = True,
) -> Iterator[CheckoutRunner]:
    """It has a slot, a port and a cache of its own, and nothing that it starts outlives it.

    `inputs` writes a task's files into its folder, and returns the task's variables.
    """
    clear_abandoned(home)
    with contextlib.ExitStack() as stack:
        folder = RunFolder.create(home.folder("scratch"), os.urandom(4).hex(), 1)
        stack.callback(_remove, folder)
        sandbox = None
        if spec.is_sandboxed:
            from orchestra.workers.sandbox.sandbox import Sandbox

            sandbox = Sandbox(home, folder.path, network=spec.network is not False)
            stack.callback(sandbox.close)
        checkout = new_checkout(home, repository, folder, spec, task, is_fresh)
        resources = stack.enter_context(contextlib.closing(SlotResources(home)))
        supervisor = stack.enter_context(Supervisor())  # It starts while git checks out.
        checkout.create(commit)
        with folder.lock_processes() as lock:
            supervisor.begin(NO_LEASE, lock)
        stack.callback(on_stop, None)
        on_stop(supervisor.stop)
        variables = {
            **inputs(folder),
            **resources.variables(spec.directory or str(repository.root)),
            "ORCHESTRA_WORKTREE": str(checkout.path),
            # Without a token, the code under test would call Orchestra as a person.
            "ORCHESTRA_TOKEN": "none",
        }
        variables = compat.with_old_names(variables)
        spec = replace(spec, timeout=spec.timeout or DEFAULT_TIMEOUT)
        runner = CheckoutRunner(
            spec,
            supervisor,
            checkout.path,
            checkout,
            sandbox,
            output,
            inherited(env, home),
            variables,
            folder.path,
        )
        yield runner
        checkout.passes_environment = not runner.has_failed


def set_up(runner: CheckoutRunner) -> None:
    """After the copy, and for a check that follows at once."""
    runner.setup()
    if runner.checkout and (runner.spec.copy or runner.spec.setup or runner.spec.keep):
        runner.checkout.begin_work()
        runner.checkout.hide_setup_files()


def clear_abandoned(home: Home) -> None:
    """Remove the clean checkouts of processes that were killed."""
    for folder in RunFolder.all_in(home.folder("scratch")):
        if folder.adopt():
            _remove(folder)


def _remove(folder: RunFolder) -> None:
    try:
        folder.remove()
    except (GitError, OSError) as error:
        log.warning("Cannot remove %s: %s", folder.path, error)
    finally:
        folder.unlock()
