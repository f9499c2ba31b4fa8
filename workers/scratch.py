"""Worktrees that belong to no task, for trying a merge, a setup or a check. They hold nothing to save."""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from orchestra.errors import GitError, OrchestraError
from orchestra.home import Home
from orchestra.options import Spec
from orchestra.workers.environment import inherited
from orchestra.workers.git import Repository, Worktree
from orchestra.workers.git.clone import Clone
from orchestra.workers.runner.berth import Berth
from orchestra.workers.runner.endings import trouble
from orchestra.workers.runner.folder import AttemptFolder
from orchestra.workers.runner.guardian import Guardian
from orchestra.workers.runner.guardian.protocol import NO_LEASE
from orchestra.workers.runner.logs import AttemptLog
from orchestra.workers.runner.options import shell
from orchestra.workers.sandbox import bwrap
from orchestra.workers.sandbox.box import Sandbox

log = logging.getLogger("orchestra.scratch")

Step = Literal["setup", "check"]

DEFAULT_TIMEOUT = 3600.0
_TAIL_BYTES = 3000
_PLACE = ("ORCHESTRA_SLOT", "ORCHESTRA_PORT", "ORCHESTRA_WORKTREE", "ORCHESTRA_TOKEN")


class TrialFailed(OrchestraError):
    def __init__(self, step: Step, message: str, output: str) -> None:
        super().__init__(message)
        self.step, self.output = step, output


@contextlib.contextmanager
def scratch_tree(
    home: Home,
    repository: Repository,
    commit: str,
    kind: type[Worktree] = Worktree,
    merged: Sequence[str] = (),
) -> Iterator[tuple[AttemptFolder, Worktree]]:
    clear_abandoned(home)
    folder = AttemptFolder.create(home.folder("scratch"), os.urandom(4).hex(), 1)
    try:
        folder.worktree = kind(repository, folder.path)
        folder.worktree.create(commit, merged)
        yield folder, folder.worktree
    finally:
        _remove(folder)


def clear_abandoned(home: Home) -> None:
    """Remove the scratch trees of processes that were killed."""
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


class Trial:
    """Runs setups and checks on a commit, as a task would. Nothing that they start outlives it."""

    def __init__(
        self,
        tree: Worktree,
        guardian: Guardian,
        output: AttemptLog,
        env: dict[str, str],
        sandbox: Sandbox | None,
    ) -> None:
        self.tree = tree
        self._sandbox = sandbox
        self._guardian, self._output, self._env = guardian, output, env

    def run(self, step: Step, spec: Spec, variables: Mapping[str, str] | None = None) -> None:
        """Run the spec's setup or check, if it has one."""
        if not (line := spec.setup if step == "setup" else spec.check):
            return
        log.info("%s: %s", step, line)
        self._output.write(f"{step}: {line}\n".encode(errors="replace"))
        cwd, timeout = self.tree.path / (spec.cwd or ""), spec.timeout or DEFAULT_TIMEOUT
        own = {**(spec.env or {}), **(variables or {}), "PWD": str(cwd)}
        argv: Sequence[str] = shell(line)
        env: Mapping[str, str]
        if self._sandbox:
            own = {name: self._env[name] for name in _PLACE} | own
            argv, cwd, env = self._sandbox.enter(
                argv, cwd, self._sandbox.environment(self._env, own), self.tree
            )
        else:
            assert not spec.is_sandboxed, "Give `trial` this spec."
            env = self.tree.environment({**self._env, **own})
        ending = self._guardian.run(
            argv,
            cwd=cwd,
            env=env,
            output=self._output.write,
            timeout=timeout,
            keep_children=step == "setup",
        )
        if problem := trouble(ending, timeout, spec.is_sandboxed):
            raise TrialFailed(step, f"The {step} `{line}` {problem}.", self._output.tail(_TAIL_BYTES))


@contextlib.contextmanager
def trial(
    home: Home,
    repository: Repository,
    commit: str,
    env: Mapping[str, str],
    log_path: Path,
    like: Spec,
) -> Iterator[Trial]:
    """It has a sandbox if `like` asks for one."""
    if like.is_sandboxed:
        bwrap.require()
    with (
        scratch_tree(home, repository, commit, Clone if like.is_sandboxed else Worktree) as (folder, tree),
        contextlib.closing(Berth(home)) as berth,
        AttemptLog(log_path) as output,
        Guardian() as guardian,
    ):
        with folder.lock_processes() as lock:
            guardian.begin(NO_LEASE, lock)
        variables = {
            "ORCHESTRA_SLOT": str(berth.number),
            "ORCHESTRA_PORT": str(berth.free_port()),
            "ORCHESTRA_CACHE_DIR": str(berth.cache(str(repository.root))),
            "ORCHESTRA_RUNNER": str(berth.summons),
            "ORCHESTRA_WORKTREE": str(tree.path),
            # Without a token, the code under test would call Orchestra as a person.
            "ORCHESTRA_TOKEN": "none",
        }
        sandbox = Sandbox(home, folder.path, network=like.network is not False) if like.is_sandboxed else None
        yield Trial(tree, guardian, output, inherited(env, home) | variables, sandbox)
