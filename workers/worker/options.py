"""How a worker was asked to run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, TypedDict

from orchestra import limits
from orchestra.clock import to_ms
from orchestra.errors import InvalidInput, did_you_mean
from orchestra.options import NO_TTY_FOR_AGENTS, Agents, OnRetry, Permissions, Spec, agent_names, worker_spec
from orchestra.plan.project import find_defaults, project_folder, sandbox_demand
from orchestra.queue.task import Task
from orchestra.workers.process.environment import shell

MAX_SLOTS = 256


class WorkerOptions(TypedDict, total=False):
    """The keyword arguments of `Worker`. Times are seconds.

    Those that are task options are declared in `Spec`, and are named here only for type checkers.
    """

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
    # Claim nothing with less free disk space than this, such as "10G". By default, the settings'.
    min_free: str | None
    cwd: str | Path | None
    env: Mapping[str, str] | None
    worktree: bool
    # A sandbox brings a worktree with it, and so does `network=False`, which asks for one.
    sandbox: bool
    network: bool
    base: str | None
    setup: str | None
    check: str | None
    copy: Sequence[str] | None
    keep: Sequence[str] | None
    setup_inputs: Sequence[str] | None
    allow_files: Sequence[str] | None
    protect: Sequence[str] | None
    review: str | bool | None
    on_retry: OnRetry | None
    tty: bool
    # Runs the tasks that have no command or prompt of their own, with the payload as the prompt.
    agent: Agents | None
    model: str | None
    allow: Sequence[str] | None
    permissions: Permissions | None
    # The agent's configuration folders, in the order of use. By default, the settings'.
    accounts: Sequence[str] | None
    # The git remote through which workers on several machines share commits.
    remote: str | None
    # Where commands' output is shown, besides their logs.
    echo: BinaryIO | None
    stream: bool
    log_dir: str | Path | None
    # Is given each result that fits its task's `result_schema`, and raises ValueError to send it back.
    validate: Callable[[Task, str], object] | None


@dataclass(frozen=True, slots=True)
class CommandOptions:
    """What a worker's slots need in order to run commands."""

    argv: Sequence[str] | None
    # For what a task's own spec leaves open.
    defaults: Spec
    # For a task that took an orchestra.toml's defaults when it was submitted, perhaps another project's.
    plan_defaults: Spec
    cwd: Path
    remote: str | None
    echo: BinaryIO | None
    prefix_lines: bool
    log_dir: Path | None
    stream: bool
    # The first of its agents, whose accounts these are.
    agent: str | None
    accounts: Sequence[str]
    validate: Callable[[Task, str], object] | None = None


def check_options(options: WorkerOptions) -> None:
    for name in options.keys() - WorkerOptions.__optional_keys__:
        raise InvalidInput(
            f"Worker has no option {name!r}.{did_you_mean(name, WorkerOptions.__optional_keys__)}"
        )
    if not 1 <= limits.check_integer("count", options.get("count", 1)) <= MAX_SLOTS:
        raise InvalidInput(f"count must be from 1 to {MAX_SLOTS}.")
    limits.check_name("A worker's name", options.get("name") or "worker")
    for name, seconds in (("lease", options.get("lease")), ("timeout", options.get("timeout"))):
        if seconds is not None:
            to_ms(name, seconds, positive=True)
    to_ms("retry_window", options.get("retry_window", 0))
    to_ms("retry_delay", options.get("retry_delay") or 0)
    limits.parse_size(options.get("min_free") or 0)
    if isinstance(accounts := options.get("accounts"), str):
        raise InvalidInput(f"accounts is a list of folders. Write [{accounts!r}].")
    if options.get("base") and not _has_worktrees(options):
        raise InvalidInput("A base is where worktrees start from. Ask for worktrees too, or leave it out.")


def command_options(command: Sequence[str] | str | None, options: WorkerOptions) -> CommandOptions:
    cwd = Path(options.get("cwd") or ".").resolve()
    if not cwd.is_dir():
        raise InvalidInput(f"The worker's directory {cwd} does not exist.")
    if command and options.get("agent"):
        raise InvalidInput("A worker has an agent or a command, not both.")
    if options.get("tty") and options.get("agent"):
        raise InvalidInput(NO_TTY_FOR_AGENTS)
    log_dir = options.get("log_dir")
    defaults = plan_defaults = worker_spec(options).under(project_folder(cwd))
    if command and (defaults.protect or defaults.review) and not _has_worktrees(options):
        raise InvalidInput("protect and review apply to a task's commit. Ask for worktrees too.")
    if defaults.is_sandboxed:
        from orchestra.workers.process import bwrap

        bwrap.require()
    if _has_worktrees(options):
        of_repository = worktree_defaults(cwd, defaults.base, options.get("remote"))
        plan_defaults = defaults.over(sandbox_demand(of_repository))
        defaults = replace(defaults.over(of_repository), base=of_repository.base)
    if remote := options.get("remote"):
        _check_remote(cwd, remote, defaults.base)
    return CommandOptions(
        argv=(shell(command) if isinstance(command, str) else list(command)) if command else None,
        defaults=defaults,
        plan_defaults=plan_defaults,
        cwd=cwd,
        remote=remote,
        echo=options.get("echo"),
        prefix_lines=bool(options.get("stream") or log_dir or options.get("count", 1) > 1),
        log_dir=cwd / log_dir if log_dir else None,
        stream=bool(options.get("stream")),
        agent=next(iter(agent_names(options.get("agent"))), None),
        accounts=tuple(options.get("accounts") or ()),
        validate=options.get("validate"),
    )


def worktree_defaults(cwd: Path, base: str | None, remote: str | None = None) -> Spec:
    """For a worker that gives each task a worktree of the repository at `cwd`.

    Its base is checked now and resolved again for each task, so that tasks follow a moving branch.
    """
    from orchestra.workers.git import Repository

    repository = Repository.find(cwd)
    if repository is None:
        raise InvalidInput(f"Worktrees and sandboxes need a git repository, and {cwd} is not in one.")
    base = base or repository.current_branch() or repository.resolve("HEAD")
    if remote is None:
        repository.resolve(base)
    place = Spec(isolation="worktree", directory=str(repository.root), base=base)
    return replace(
        place.over(find_defaults(cwd, repository.root).spec()), run=None, prompt=None, approval=None
    )


def _has_worktrees(options: WorkerOptions) -> bool:
    return bool(options.get("worktree") or options.get("sandbox") or not options.get("network", True))


def _check_remote(cwd: Path, remote: str, base: str | None) -> None:
    """Now, because later a mistake here would spend the attempts of every task in the queue."""
    from orchestra.workers.git import Repository

    repository = Repository.find(cwd)
    if repository is None:
        raise InvalidInput(f"A remote needs a git repository, and {cwd} is not in one. Start in a clone.")
    repository.require_remote(remote)
    if base:
        repository.resolve_shared(remote, base)
