"""Whether this machine and this repository are ready for work. A new check joins `CHECKS`."""

import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from orchestra import config, events
from orchestra.core import Orchestra
from orchestra.errors import OrchestraError
from orchestra.home import Home
from orchestra.options import Spec
from orchestra.plan import DEFAULTS_FILE
from orchestra.plan.project import find_defaults
from orchestra.workers.agents.catalog import KNOWN
from orchestra.workers.agents.health import examine
from orchestra.workers.checks.clean import clean_checkout, set_up
from orchestra.workers.checks.runner import StepFailed
from orchestra.workers.daemon import PANE_HOST, SERVER
from orchestra.workers.git import Repository
from orchestra.workers.git.command import Git
from orchestra.workers.runner.casting import agent_named, default_agent
from orchestra.workers.runner.logs import AttemptLog
from orchestra.workers.sandbox import bwrap

OLDEST_GIT = (2, 34)
_TAIL_CHARACTERS = 3000


@dataclass(frozen=True)
class Place:
    home: Home
    cwd: Path
    env: Mapping[str, str]


@dataclass(frozen=True)
class Finding:
    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    fix: str | None = None
    output: str | None = None


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[Place], Iterable[Finding]]
    # For an error that `run` raises.
    fix: str
    # The checks that it cannot run without.
    needs: tuple[str, ...] = ()


def diagnose(place: Place) -> Iterator[Finding]:
    broken: set[str] = set()
    for check in CHECKS:
        if unmet := sorted(broken.intersection(check.needs)):
            broken.add(check.name)
            yield Finding(check.name, "warning", "Not checked.", f"Mend {' and '.join(unmet)} first.")
            continue
        try:
            yield from check.run(place)
        except (OrchestraError, OSError) as error:
            broken.add(check.name)
            yield Finding(check.name, "failed", str(error), check.fix)


def _git(place: Place) -> Iterator[Finding]:
    said = Git(place.cwd).line("--version")
    if tuple(map(int, re.findall(r"\d+", said)[:2])) < OLDEST_GIT:
        raise OrchestraError(f"{said} is too old.")
    yield Finding("git", "ok", said)


def _settings(place: Place) -> Iterator[Finding]:
    command, file = config.load(place.home).notify.command, place.home.settings_file
    yield Finding("settings", "ok", str(file) if file.exists() else f"The defaults: there is no {file}")
    if command and not isinstance(command, str) and not shutil.which(command[0], path=place.env.get("PATH")):
        fix = "Install it, or change it with `orchestra config set notify.command ...`."
        yield Finding("notify.command", "failed", f"{command[0]} is not on PATH.", fix)


def _database(place: Place) -> Iterator[Finding]:
    with Orchestra.open(place.home.database) as orchestra:
        orchestra.database.write(events.latest)
        yield Finding("database", "ok", orchestra.database.engine.label)


def _daemons(place: Place) -> Iterator[Finding]:
    for daemon in (SERVER, PANE_HOST):
        pid = daemon.pid(place.home)
        if pid is None:
            yield Finding(daemon.name, "ok", "Not running. It starts when it is needed.")
        elif _is_frozen(pid):
            yield Finding(daemon.name, "failed", f"Its process {pid} is stopped.", f"Run `kill -CONT {pid}`.")
        elif connection := daemon.reach(place.home):
            connection.close()
            yield Finding(daemon.name, "ok", f"Running, pid {pid}")
        else:
            log = place.home.run_file(f"{daemon.name}.log")
            fix = f"Read {log}, and run `orchestra server stop{' --all' if daemon is PANE_HOST else ''}`."
            yield Finding(daemon.name, "failed", f"Its process {pid} takes no connections.", fix)


def _is_frozen(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    except psutil.Error:
        return False


def _defaults(place: Place) -> Spec:
    repository = Repository.find(place.cwd)
    return find_defaults(place.cwd, repository.root if repository else None).spec()


def _repository(place: Place) -> Iterator[Finding]:
    _defaults(place)
    if repository := Repository.find(place.cwd):
        repository.resolve("HEAD")
        yield Finding("repository", "ok", str(repository.root))
    else:
        fix = "Run `orchestra doctor` in a repository, to try its setup and check."
        yield Finding("repository", "warning", f"{place.cwd} is not in a git repository.", fix)


def _agents(place: Place) -> Iterator[Finding]:
    """Trouble is a failure for an agent that tasks would get, and a warning for any other."""
    settings = config.load(place.home)
    try:
        named = _defaults(place).agent or settings.agent
    except OrchestraError:  # The repository's own check reports it.
        named = settings.agent
    chosen = named or default_agent(settings, place.env)
    on_path = [name for name, one in KNOWN.items() if shutil.which(one.program, path=place.env.get("PATH"))]
    if not (names := dict.fromkeys([*filter(None, [named]), *on_path, *settings.agents])):
        fix = f"Install one, such as with `npm install -g {KNOWN[chosen].package}`."
        yield Finding("agents", "warning", "None is on PATH, so only commands can run.", fix)
    for name in names:
        entry = settings.agents.get(name)
        for account in [Path(one) for one in entry.accounts] if entry and entry.accounts else [None]:
            health = examine(agent_named(name, settings), place.env, account)
            called = f"{name} ({account})" if account else name
            if health.fix:
                yield Finding(called, "failed" if name == chosen else "warning", "Not ready.", health.fix)
            else:
                login = "logged in" if health.logged_in else "login not known"
                yield Finding(called, "ok", f"{health.version or health.path}, {login}")


def _sandbox(place: Place) -> Iterator[Finding]:
    """Being without one is a failure only where the repository asks for it."""
    try:
        is_wanted = _defaults(place).is_sandboxed
    except OrchestraError:  # The repository's own check reports it.
        is_wanted = False
    if problem := bwrap.problem():
        fix = "Until then, a task that asks for a sandbox does not run."
        yield Finding("sandbox", "failed" if is_wanted else "warning", problem, fix)
    else:
        use = f"{DEFAULTS_FILE} turns it on" if is_wanted else "turn it on with `sandbox = true` or --sandbox"
        yield Finding("sandbox", "ok", f"It works: {use}")


def _worktree(place: Place) -> Iterator[Finding]:
    if (repository := Repository.find(place.cwd)) is None:
        return
    spec, commit = _defaults(place), repository.resolve("HEAD")
    log = place.home.folder() / "doctor.log"
    with (
        AttemptLog(log) as output,
        clean_checkout(place.home, repository, commit, spec, place.env, output.write) as runner,
    ):
        yield Finding("worktree", "ok", f"Made one at {commit[:8]}")
        if spec.copy:
            yield _copied(spec.copy, unmatched=runner.copy())
        try:
            set_up(runner)
            if spec.setup:
                yield Finding("setup", "ok", spec.setup)
            if spec.check:
                runner.check(spec.check)
                yield Finding("check", "ok", spec.check)
        except StepFailed as failed:
            fix = (
                f"Mend `{failed.step}` in {DEFAULTS_FILE}. A checkout has only committed files: name others "
                f"in `copy`, and install packages in `setup`. All of the output is in {log}."
            )
            yield Finding(failed.step, "failed", str(failed), fix, failed.tail(_TAIL_CHARACTERS))
            return
    if not spec.check:
        fix = f"Set `check` in {DEFAULTS_FILE}. `orchestra init` proposes one."
        yield Finding("check", "warning", "There is none, so finished tasks are unverified.", fix)


def _copied(globs: tuple[str, ...], unmatched: list[str]) -> Finding:
    if unmatched:
        fix = f"Make those files, or take them out of `copy` in {DEFAULTS_FILE}."
        return Finding("copy", "warning", f"Nothing matches {', '.join(unmatched)}.", fix)
    return Finding("copy", "ok", ", ".join(globs))


CHECKS = [
    Check("git", _git, f"Install git {OLDEST_GIT[0]}.{OLDEST_GIT[1]} or newer."),
    Check("settings", _settings, "Mend that line of the settings file."),
    Check("database", _database, "Mend it, or name another with --db or ORCHESTRA_DB."),
    Check("daemons", _daemons, "Point ORCHESTRA_HOME at a folder of your own."),
    Check("agents", _agents, f"Mend `agent` in {DEFAULTS_FILE}, or the settings.", needs=("settings",)),
    Check("repository", _repository, "Mend that, and run `orchestra doctor` again.", needs=("git",)),
    Check("sandbox", _sandbox, "Install bubblewrap."),
    Check("worktree", _worktree, "Mend that: each task needs a worktree.", needs=("repository",)),
]
