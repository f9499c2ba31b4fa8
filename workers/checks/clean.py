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
from orchestra.workers.checks.runner import DEFAULT_TIMEOUT, Runner
from orchestra.workers.environment import inherited
from orchestra.workers.git import Checkout, Repository
from orchestra.workers.runner.berth import Berth
from orchestra.workers.runner.folder import AttemptFolder
from orchestra.workers.runner.guardian import Guardian
from orchestra.workers.runner.guardian.protocol import NO_LEASE
from orchestra.workers.runner.guardian.streams import Sink
from orchestra.workers.sandbox.box import Sandbox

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
    inputs: Callable[[AttemptFolder], Mapping[str, str]] = lambda _: {},
    on_stop: OnStop = lambda _: None,
) -> Iterator[Runner]:
    """It has a slot, a port and a cache of its own, and nothing that it starts outlives it.

    `inputs` writes a task's files into its folder, and returns the task's variables.
    """
    clear_abandoned(home)
    with contextlib.ExitStack() as stack:
        folder = AttemptFolder.create(home.folder("scratch"), os.urandom(4).hex(), 1)
        stack.callback(_remove, folder)
        sandbox = None
        if spec.is_sandboxed:
            sandbox = Sandbox(home, folder.path, network=spec.network is not False)
            stack.callback(sandbox.close)
        folder.checkout = checkout = Checkout(repository, folder.path, spec.is_sandboxed)
        checkout.create(commit)
        berth = stack.enter_context(contextlib.closing(Berth(home)))
        guardian = stack.enter_context(Guardian())
        with folder.lock_processes() as lock:
            guardian.begin(NO_LEASE, lock)
        stack.callback(on_stop, None)
        on_stop(guardian.stop)
        variables = {
            **inputs(folder),
            **berth.variables(spec.directory or str(repository.root)),
            "ORCHESTRA_WORKTREE": str(checkout.path),
            # Without a token, the code under test would call Orchestra as a person.
            "ORCHESTRA_TOKEN": "none",
        }
        variables = compat.with_old_names(variables)
        spec = replace(spec, timeout=spec.timeout or DEFAULT_TIMEOUT)
        yield Runner(
            spec,
            guardian,
            checkout.path,
            checkout,
            sandbox,
            output,
            inherited(env, home),
            variables,
            folder.path,
        )


def set_up(runner: Runner) -> None:
    """After the copy, and for a check that follows at once."""
    runner.setup()
    if runner.checkout and (runner.spec.copy or runner.spec.setup):
        runner.checkout.begin_work()
        runner.checkout.hide_leftovers()


def clear_abandoned(home: Home) -> None:
    """Remove the clean checkouts of processes that were killed."""
    for folder in AttemptFolder.all_in(home.folder("scratch")):
        if folder.adopt():
            _remove(folder)


def _remove(folder: AttemptFolder) -> None:
    try:
        folder.remove()
    except (GitError, OSError) as error:
        log.warning("Cannot remove %s: %s", folder.path, error)
    finally:
        folder.let_go()
