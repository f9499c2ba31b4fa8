"""Whether this machine and this repository are ready for work. A new check joins `CHECKS`."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal

import psutil

from orchestra import config, events
from orchestra.config.sections import AgentEntry
from orchestra.core import Orchestra
from orchestra.errors import OrchestraError
from orchestra.home import Home
from orchestra.options import Spec, agent_names
from orchestra.plan import DEFAULTS_FILE
from orchestra.plan.project import find_defaults
from orchestra.workers import notify
from orchestra.workers.agents.health import about_cost, examine
from orchestra.workers.agents.registry import (
    KNOWN,
    PROGRAMS,
    STAND_IN,
    agent_named,
    on_path,
    preferred_agents,
)
from orchestra.workers.checks.clean import clean_checkout, set_up
from orchestra.workers.checks.runner import StepFailed
from orchestra.workers.git import Repository
from orchestra.workers.git.command import Git
from orchestra.workers.process import bwrap
from orchestra.workers.process.daemon import PANE_HOST, SERVER
from orchestra.workers.process.logs import AttemptLog
from orchestra.workers.worker.accounts import reviewers

OLDEST_GIT = (2, 34)
_TAIL_CHARACTERS = 3000
_SHELL_WORD = re.compile(
    r"""\#.*                                                # a comment
    | && | \|\| | << | [;&|()\n]                            # an operator
    | (?: \\[\s\S] | '[^']*' | "(?:\\[\s\S]|[^"\\])*" | `[^`]*`  # a word, of quoted parts
        | >& | <(?!<) | [^\s;&|()'"\\<] )+                  # and plain ones
    """,
    re.VERBOSE,
)
_BEFORE_PROGRAM = ("if", "then", "else", "elif", "while", "until", "do", "!", "{", "exec", "\\\n")
# After one of these, only running the line would tell what its words mean.
_CHANGE_LOOKUP = ("cd", ".", "source", "export", "eval", "alias", "case", "function")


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


def diagnose(place: Place, checks: Sequence[Check] = ()) -> Iterator[Finding]:
    broken: set[str] = set()
    for check in checks or CHECKS:
        if unmet := sorted(broken.intersection(check.needs)):
            broken.add(check.name)
            yield Finding(check.name, "warning", "Not checked.", f"Fix {' and '.join(unmet)} first.")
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
    if command:
        yield from _notify_command(place, command)


def _notify_command(place: Place, command: str | Sequence[str]) -> Iterator[Finding]:
    """Without running it, which would send an alert."""
    name, fix = "notify.command", "it with `orchestra config set notify.command ...`."
    is_line = isinstance(command, str)
    if isinstance(command, str) and (error := _shell_error(place, "-n", "-c", command)):
        yield Finding(name, "failed", f"The shell cannot read it: {error}", f"Change {fix}")
        return
    programs, has_choices = _programs_in(command) if isinstance(command, str) else ([command[0]], False)
    for program in dict.fromkeys(programs):
        if "/" in program:  # The command runs in the home.
            exists, problem = bool(shutil.which(place.home.path / program)), "is no executable file"
        else:
            is_builtin = is_line and not _shell_error(place, "-c", 'command -v -- "$0"', program)
            exists = is_builtin or bool(shutil.which(program, path=place.env.get("PATH")))
            problem = "is not on PATH"
        if not exists:
            detail = f"{program} {problem}."
            yield Finding(
                name, "warning" if has_choices else "failed", detail, f"Install it, or change {fix}"
            )


def _shell_error(place: Place, *arguments: str) -> str | None:
    done = subprocess.run(["/bin/sh", *arguments], env=place.env, capture_output=True)
    return (done.stderr.decode(errors="replace").strip() or "It failed.") if done.returncode else None


def _programs_in(line: str) -> tuple[list[str], bool]:
    """The programs of a shell line, as far as its text alone tells, and whether it may not need them all."""
    programs: list[str] = []
    words, is_first = _SHELL_WORD.findall(line), True
    for previous, word in pairwise(["", *words]):
        if word == "(" and not is_first and programs[-1:] == [previous]:
            programs.pop()  # It names a function.
        if word in ("(", "<<") or (is_first and (word in _CHANGE_LOOKUP or word.startswith("PATH="))):
            break
        if word in (";", "\n", "&", "&&", "|", "||"):
            is_first = True
        elif is_first and word not in _BEFORE_PROGRAM and not re.match(r"\w+=|#", word):
            is_first = False
            if not re.search(r"^-|[$`*?<>]", word):
                programs.append(os.path.expanduser("".join(shlex.split(word))))
    return programs, bool({"||", "if", "command", "which", "type"}.intersection(words))


def _database(place: Place) -> Iterator[Finding]:
    with Orchestra.open(place.home.database) as orchestra:
        orchestra.database.write(events.latest)
        yield Finding("database", "ok", orchestra.database.engine.label)
        if failing := orchestra.database.read(notify.failures, place.home):
            fix = "Fix notify.command in the settings. This clears when the next alert gets through."
            yield Finding("alerts", "failed", f"notify.command {failing.error}", fix)


def _daemons(place: Place) -> Iterator[Finding]:
    for daemon in (SERVER, PANE_HOST):
        pid = daemon.pid(place.home)
        if pid is None:
            yield Finding(daemon.name, "ok", "Not running. It starts when it is needed.")
        elif _is_frozen(pid):
            yield Finding(daemon.name, "failed", f"Its process {pid} is stopped.", f"Run `kill -CONT {pid}`.")
        elif connection := daemon.try_connect(place.home):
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
    """A problem is a failure for the agent that tasks would get, and a warning for any other."""
    settings = config.load(place.home)
    try:
        spec = _defaults(place)
    except OrchestraError:  # The repository's own check reports it.
        spec = Spec()
    named = [*agent_names(spec.agent or settings.agent), *reviewers(spec, settings, place.env)]
    preferred = preferred_agents(spec.agent, settings, place.env)
    if not (names := dict.fromkeys([*named, *on_path(place.env), *settings.agents])):
        fix = f"Install one, such as with `npm install -g {KNOWN[preferred[0]].package}`."
        yield Finding("agents", "warning", "None is on PATH, so only commands can run.", fix)
    for name, entry in settings.agents.items():
        if not (entry.acp or entry.command or name in (*PROGRAMS, STAND_IN, *named)):
            del names[name]
            fix = f"Give it `acp` or `command`, or remove agents.{name} from the settings."
            yield Finding(name, "failed", "It is no known agent, and has no command.", fix)
    found = [
        (agent, account, examine(agent, place.env, account))
        for agent in (agent_named(name, settings) for name in names)
        for account in _accounts(settings.agents.get(agent.name, AgentEntry()))
    ]
    ready = {agent.name for agent, _, health in found if not health.fix}
    for agent, account, health in found:
        called = f"{agent.name} ({account})" if account else agent.name
        has_fallback = not ready.isdisjoint({*preferred} - {agent.name})
        is_needed = agent.name == spec.review or (agent.name in preferred and not has_fallback)
        if health.fix:
            yield Finding(called, "failed" if is_needed else "warning", "Not ready.", health.fix)
        else:
            login = "logged in" if health.logged_in else "login not known"
            cost = about_cost(agent, settings)
            yield Finding(
                called, "ok", f"{health.version or health.path}, {login}" + (f". {cost}" if cost else "")
            )


def _accounts(entry: AgentEntry) -> list[Path | None]:
    return [Path(one) for one in entry.accounts] if entry.accounts else [None]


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
                f"Fix `{failed.step}` in {DEFAULTS_FILE}. A checkout has only committed files: name others "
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
    Check("settings", _settings, "Fix that line of the settings file."),
    Check("database", _database, "Fix it, or name another with --db or ORCHESTRA_DB."),
    Check("daemons", _daemons, "Point ORCHESTRA_HOME at a folder of your own."),
    Check("agents", _agents, f"Fix `agent` in {DEFAULTS_FILE}, or the settings.", needs=("settings",)),
    Check("repository", _repository, "Fix that, and run `orchestra doctor` again.", needs=("git",)),
    Check("sandbox", _sandbox, "Install bubblewrap."),
    Check("worktree", _worktree, "Fix that: each task needs a worktree.", needs=("repository",)),
]
