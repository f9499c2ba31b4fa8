"""How a worker was asked to run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypedDict

from orchestra.queue.spec import OnRetry, Spec


class WorkerOptions(TypedDict, total=False):
    """The keyword arguments of `Worker`. Times are seconds."""

    name: str | None
    count: int
    # By default, each task's own.
    lease: float | None
    # For each of setup, command and check.
    timeout: float | None
    forever: bool
    # Stay this long after the queue has nothing more.
    retry_window: float
    # In place of the backoff.
    retry_delay: float | None
    cwd: str | Path | None
    env: Mapping[str, str] | None
    worktree: bool
    base: str | None
    setup: str | None
    check: str | None
    copy: Sequence[str] | None
    on_retry: OnRetry | None
    tty: bool
    # The git remote through which runners on several machines share commits.
    remote: str | None
    # Where commands' output is shown, besides their logs.
    echo: BinaryIO | None
    stream: bool
    log_dir: str | Path | None


@dataclass(frozen=True, slots=True)
class CommandOptions:
    """What a worker's slots need in order to run commands."""

    argv: Sequence[str] | None
    # For what a task's own spec leaves open.
    defaults: Spec
    cwd: Path
    remote: str | None
    echo: BinaryIO | None
    prefix_lines: bool
    log_dir: Path | None
