"""When a run may have the environment of an earlier one, and when a setup need not be repeated."""

import contextlib
import hashlib
import json
import os
import time
from pathlib import Path

import psutil

from orchestra.home import Home
from orchestra.machine import boot_id
from orchestra.options import Spec
from orchestra.queue.task import Task
from orchestra.workers.checks.environment import has_installs
from orchestra.workers.git import Checkout, Repository, untrusted_files
from orchestra.workers.git.reuse import FOLDER, Reuse
from orchestra.workers.git.run_folder import RunFolder
from orchestra.workers.process.supervisor import Supervisor
from orchestra.workers.process.trees import is_alive

# What a setup may leave in a sandbox's home without needing it later.
_DOWNLOAD_CACHES = (".cache/pip/", ".cache/uv/", ".npm/")
_EXIT_SECONDS = 0.2


def keeps_environment(spec: Spec) -> bool:
    return bool(spec.keep or spec.setup_inputs)


def new_checkout(
    home: Home,
    repository: Repository,
    folder: RunFolder,
    spec: Spec,
    task: Task | None,
    is_fresh: bool,
    place: Path | None = None,
) -> Checkout:
    """With `is_fresh`, nothing of an earlier setup is used. What this one makes is kept all the same."""
    # A sandboxed task may be a stranger's, so what it leaves goes only to the rest of its own goal.
    owner = spec.is_sandboxed and (spec.network, task and (task.goal_id or task.id))
    variables = sorted((spec.env or {}).items())
    # A power cut can damage files that were never flushed, and a venv breaks when the home moves.
    machine = [os.getenv("PATH"), boot_id(), os.path.realpath(home.path / FOLDER)]
    purpose = [spec.setup, spec.cwd, spec.copy, spec.keep, variables, owner, machine]
    digest = hashlib.sha256(json.dumps(purpose).encode()).hexdigest()[:16] if keeps_environment(spec) else ""
    reuse = Reuse(home.folder(FOLDER), spec.keep or (), digest, is_fresh, place)
    folder.checkout = Checkout(repository, folder.path, spec.is_sandboxed, reuse)
    return folder.checkout


def obstacle_to_skipping(supervisor: Supervisor, redirected: Path, sandbox_home: Path | None) -> str | None:
    """What the setup that has just run did, that will be gone when its run ends."""
    if has_installs(redirected):
        return "installed into the active venv, and not into a folder that `keep` names"
    if sandbox_home:
        found = (os.path.relpath(path, sandbox_home) for path, _, _ in untrusted_files.walk(sandbox_home))
        if not all(path.startswith(_DOWNLOAD_CACHES) for path in found):
            return "wrote to the sandbox's home, which is not kept"
    return "left a process running" if has_services(supervisor) else None


def has_services(supervisor: Supervisor) -> bool:
    """While one runs, it could also swap a folder for a symlink as we copy or delete it."""
    deadline = time.monotonic() + _EXIT_SECONDS
    with contextlib.suppress(psutil.NoSuchProcess):
        while pid := supervisor.pid:
            if not any(map(is_alive, psutil.Process(pid).children(recursive=True))):
                return False
            if time.monotonic() > deadline:
                break
            time.sleep(0.01)
    return True
