"""What a task runs, and where. Each option is declared once, as a field of `Spec`.

Plans, `orchestra.toml`, `Worker`, the CLI's flags and subtasks' inheritance all derive from `OPTIONS`.
For type checkers, `WorkerOptions` and a pipeline's `Defaults` repeat the names. Tests keep them alike.
"""

# ruff: noqa: RUF009 (`_option` makes a dataclass field, and not a shared default)

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import Enum, Flag, auto
from pathlib import PurePosixPath
from typing import Any, Literal, get_args

from orchestra import limits
from orchestra.clock import to_ms
from orchestra.errors import InvalidInput
from orchestra.result_schema import checked

# One agent, or several in order of preference.
Agents = str | Sequence[str]
Isolation = Literal["worktree", "none"]
OnRetry = Literal["fresh", "continue"]
Permissions = Literal["none", "edit", "full"]

AGENT_TIMEOUT = 3600.0
KINDS = ("run", "prompt", "approval")
NO_TTY_FOR_AGENTS = "An agent runs headless, so it takes no tty. Remove that, or run it as a command."


class Type(Enum):
    """What an option holds."""

    COMMAND = auto()
    PROSE = auto()
    NAME = auto()
    PATH = auto()
    CHOICE = auto()
    BOOLEAN = auto()
    SECONDS = auto()
    DOLLARS = auto()
    TOKENS = auto()
    VARIABLES = auto()
    GLOBS = auto()
    COMMANDS = auto()
    COMMITS = auto()
    # A name, or several in order of preference.
    AGENTS = auto()
    # An agent's name, or whether to use the task's own.
    REVIEWER = auto()
    SCHEMA = auto()

    @property
    def is_list(self) -> bool:
        return self in (Type.GLOBS, Type.COMMANDS, Type.COMMITS)


class Where(Flag):
    """Where a user may write an option, besides in a `Spec`."""

    NOWHERE = 0
    TASK = auto()
    # The top of a plan, and orchestra.toml.
    TOP = auto()
    WORKER = auto()
    PLAN = TASK | TOP
    ANYWHERE = TASK | TOP | WORKER


# Precedence: each takes the nearer value and the default, neither of which is None.
def _override(own: Any, _default: Any) -> Any:
    return own


def _merge(own: Mapping[str, str], default: Mapping[str, str]) -> Mapping[str, str]:
    return {**default, **own}


def _true_wins(own: bool, default: bool) -> bool:
    return own or default


def _false_wins(own: bool, default: bool) -> bool:
    return own and default


@dataclass(frozen=True, slots=True)
class Option:
    type: Type
    help: str
    where: Where = Where.PLAN
    precedence: Callable[[Any, Any], Any] = _override
    # Subtasks take it from their parent.
    inherited: bool = False
    # When a plan is run again, another value means that the task has changed.
    compared: bool = True
    # What an agent's task gets if nobody says otherwise. It is applied by the worker, and never stored.
    agent_default: Any = None
    choices: tuple[str, ...] = ()
    # Choices that only Python may give.
    library_choices: tuple[str, ...] = ()
    # Of `orchestra worker`, with its metavar. One that begins with --no- sets False.
    flag: str = ""

    @property
    def flag_name(self) -> str:
        return self.flag.partition(" ")[0]

    @property
    def flag_sets(self) -> bool:
        return not self.flag.startswith("--no-")


def _option(holds: Type, help_text: str, where: Where = Where.PLAN, **rules: Any) -> Any:
    return field(default=None, metadata={"option": Option(holds, help_text, where, **rules)})


def _internal(holds: Type, help_text: str, **rules: Any) -> Any:
    """A field that Orchestra fills in."""
    return _option(holds, help_text, Where.NOWHERE, compared=False, **rules)


@dataclass(frozen=True, slots=True)
class Spec:
    """Whatever is None is left to the worker, whose own command runs a task without a spec.

    Paths and globs are relative to the repository's root.
    """

    # At most one of these three.
    run: str | None = _option(Type.COMMAND, "A shell line.")
    prompt: str | None = _option(Type.PROSE, "What an agent is to do.")
    approval: str | None = _option(Type.PROSE, "A question that a person must approve.")
    setup: str | None = _option(
        Type.COMMAND,
        "Runs first. What it leaves is never committed.",
        Where.ANYWHERE,
        inherited=True,
        flag="--setup CMD",
    )
    check: str | None = _option(
        Type.COMMAND, "Must pass for a task to be done.", Where.ANYWHERE, inherited=True, flag="--check CMD"
    )
    copy: tuple[str, ...] | None = _option(
        Type.GLOBS,
        "Copy from the checkout into each worktree.",
        Where.ANYWHERE,
        inherited=True,
        flag="--copy GLOB",
    )
    keep: tuple[str, ...] | None = _option(
        Type.GLOBS,
        "Ignored folders that stay in a checkout from task to task.",
        Where.ANYWHERE,
        inherited=True,
        flag="--keep FOLDER",
    )
    setup_inputs: tuple[str, ...] | None = _option(
        Type.GLOBS,
        "Run setup again only when one of these files changes.",
        Where.ANYWHERE,
        inherited=True,
        flag="--setup-input GLOB",
    )
    env: Mapping[str, str] | None = _option(
        Type.VARIABLES, "Environment variables.", Where.ANYWHERE, precedence=_merge, inherited=True
    )
    cwd: str | None = _option(Type.PATH, "The folder that it runs in.", inherited=True)
    timeout: float | None = _option(
        Type.SECONDS,
        "For each of setup, command and check.",
        Where.ANYWHERE,
        inherited=True,
        agent_default=AGENT_TIMEOUT,
        flag="--timeout TIME",
    )
    isolation: Isolation | None = _option(
        Type.CHOICE, "In a worktree, or in the user's folder.", inherited=True, choices=get_args(Isolation)
    )
    sandbox: bool | None = _option(
        Type.BOOLEAN,
        "Confine each task to a worktree and a scratch home.",
        Where.ANYWHERE,
        precedence=_true_wins,
        inherited=True,
        flag="--sandbox",
    )
    network: bool | None = _option(
        Type.BOOLEAN,
        "A sandbox, without a network.",
        Where.ANYWHERE,
        precedence=_false_wins,
        inherited=True,
        flag="--no-network",
    )
    # These two and `tty` depend on whether an agent or a command does the work, so they are not inherited.
    on_retry: OnRetry | None = _option(
        Type.CHOICE,
        "Start over, or from saved work.",
        Where.ANYWHERE,
        agent_default="continue",
        choices=get_args(OnRetry),
        flag="--on-retry",
    )
    expect_change: bool | None = _option(
        Type.BOOLEAN, "Fail an attempt that changes nothing.", agent_default=True
    )
    allow_files: tuple[str, ...] | None = _option(
        Type.GLOBS,
        "Paths that may be committed though huge, very many, or links that lead outside.",
        Where.ANYWHERE,
        inherited=True,
        flag="--allow-file GLOB",
    )
    protect: tuple[str, ...] | None = _option(
        Type.GLOBS,
        "Files that a task may add, but not change or delete.",
        Where.ANYWHERE,
        inherited=True,
        flag="--protect GLOB",
    )
    review: str | bool | None = _option(
        Type.REVIEWER,
        "An agent that must approve each change.",
        Where.ANYWHERE,
        inherited=True,
        flag="--review AGENT",
    )
    result_schema: Mapping[str, Any] | None = _option(Type.SCHEMA, "A JSON Schema that the result must fit.")
    tty: bool | None = _option(Type.BOOLEAN, "Give the command a terminal.", Where.ANYWHERE, flag="--tty")
    agent: Agents | None = _option(
        Type.AGENTS,
        "Give each task's payload to this agent as its prompt. Repeat it to give fallbacks.",
        Where.ANYWHERE,
        inherited=True,
        flag="--agent NAME",
    )
    model: str | None = _option(
        Type.NAME, "The first agent's model.", Where.ANYWHERE, inherited=True, flag="--model NAME"
    )
    allow: tuple[str, ...] | None = _option(
        Type.COMMANDS,
        "A command that the agent may run, besides git and the check.",
        Where.ANYWHERE,
        inherited=True,
        flag="--allow CMD",
    )
    permissions: Permissions | None = _option(
        Type.CHOICE,
        "The agent's. [default: edit]",
        Where.ANYWHERE,
        inherited=True,
        agent_default="edit",
        choices=("edit", "full"),
        library_choices=("none",),
        flag="--permissions",
    )
    # At the top of a plan, these two keys are the goal's budget instead.
    budget_usd: float | None = _option(Type.DOLLARS, "For all its attempts and subtasks.", Where.TASK)
    budget_tokens: int | None = _option(Type.TOKENS, "For all its attempts and subtasks.", Where.TASK)
    hide_github_token: bool | None = _option(
        Type.BOOLEAN,
        "Keep GITHUB_TOKEN and GH_TOKEN out of its environment.",
        Where.NOWHERE,
        precedence=_true_wins,
        inherited=True,
    )
    context: str | None = _internal(Type.PROSE, "What its agent should know. It may change without a rerun.")
    feedback: str | None = _internal(Type.PROSE, "From a redo: what a person said.")
    redo_from: tuple[str, ...] | None = _internal(
        Type.COMMITS, "From a redo: the start and the last commit of the work that was sent back."
    )
    redo_of: str | None = _internal(Type.NAME, "From a redo: the task that was sent back.")
    directory: str | None = _internal(Type.PATH, "The checkout or plain folder where it was submitted.")
    repository: str | None = _internal(Type.NAME, "The repository's identity.")
    # A plan's own `base` key is pinned to a commit first.
    base: str | None = _option(
        Type.NAME,
        "Where worktrees start. [default: the current branch]",
        Where.WORKER,
        inherited=True,
        compared=False,
        flag="--base REF",
    )
    integrate: bool | None = _option(
        Type.BOOLEAN, "Merge tasks into the goal's branch.", Where.TOP, inherited=True, compared=False
    )
    accept_red: bool | None = _option(
        Type.BOOLEAN, "Accept a check that fails as it does on the base.", inherited=True, compared=False
    )
    own_check: bool | None = _internal(
        Type.BOOLEAN,
        "Its check was written on a task, or by one, and not for the whole goal.",
        inherited=True,
    )
    project: str | None = _internal(
        Type.PATH, "The folder of the orchestra.toml that counts, unless that is the root.", inherited=True
    )

    @property
    def is_sandboxed(self) -> bool:
        return bool(self.sandbox) or self.network is False

    def given(self) -> dict[str, Any]:
        return {name: value for name in OPTIONS if (value := getattr(self, name)) is not None}

    def only(self, wanted: Callable[[Option], bool]) -> "Spec":
        return Spec(**{name: value for name, value in self.given().items() if wanted(OPTIONS[name])})

    def over(self, defaults: "Spec") -> "Spec":
        own, values = self.given(), defaults.given()
        # A task's own prompt replaces an inherited command, and the other way round.
        if own.keys() & KINDS:
            values = {name: value for name, value in values.items() if name not in KINDS}
        for name, value in own.items():
            values[name] = OPTIONS[name].precedence(value, values[name]) if name in values else value
        values["env"] = dict(values.get("env", ())) or None
        return Spec(**values)

    def for_agent(self) -> "Spec":
        """With an agent's defaults for what is still open."""
        # Its answer may be all that it is for.
        return self.over(Spec(expect_change=None if self.result_schema is None else False)).over(
            _AGENT_DEFAULTS
        )

    def under(self, folder: str | None) -> "Spec":
        """With its paths and globs, which were written relative to `folder`, relative to the root."""
        if not folder:
            return self
        moved: dict[str, Any] = {}
        for name, value in self.given().items():
            if OPTIONS[name].type is Type.GLOBS:
                moved[name] = tuple(str(PurePosixPath(folder, glob)) for glob in value)
            elif OPTIONS[name].type is Type.PATH and OPTIONS[name].where:
                moved[name] = str(PurePosixPath(folder, value))
        return replace(self, **moved)

    def to_flags(self) -> list[str]:
        """The flags that give `orchestra worker` these defaults."""
        flags = []
        for name, value in self.only(lambda option: bool(option.flag)).given().items():
            option = OPTIONS[name]
            if option.type is Type.BOOLEAN:
                flags += [option.flag_name] * (value == option.flag_sets)
            else:
                values = value if isinstance(value, tuple | list) else [value]
                flags += [
                    f"{option.flag_name}={json.dumps(one) if isinstance(one, bool) else one}"
                    for one in values
                ]
        return flags

    def to_json(self) -> str:
        return json.dumps(self.given(), default=dict)

    @classmethod
    def from_json(cls, text: str) -> "Spec":
        # A later release may have added fields.
        known: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in json.loads(text).items()
            if name in OPTIONS
        }
        return cls(**known)


OPTIONS: Mapping[str, Option] = {one.name: one.metadata["option"] for one in fields(Spec)}
_AGENT_DEFAULTS = Spec(**{name: option.agent_default for name, option in OPTIONS.items()})


def agent_names(agents: Agents | None) -> tuple[str, ...]:
    return (agents,) if isinstance(agents, str) else tuple(dict.fromkeys(agents or ()))


def options_in(where: Where) -> dict[str, Option]:
    """Those that may be written in any of these places."""
    return {name: option for name, option in OPTIONS.items() if option.where & where}


def worker_spec(keywords: Mapping[str, Any]) -> Spec:
    """The task options among a worker's keywords, checked. An empty list or an unset flag says nothing."""
    values: dict[str, Any] = {}
    for name, option in options_in(Where.WORKER).items():
        if (value := keywords.get(name)) is None:
            continue
        if option.type is Type.BOOLEAN:
            value = option.flag_sets if bool(value) == option.flag_sets else None
        elif option.type.is_list and not isinstance(value, str):
            value = tuple(value) or None
        elif option.type is Type.AGENTS and isinstance(value, tuple | list):
            value = value[0] if len(value) == 1 else tuple(value) or None
        elif option.type is Type.REVIEWER and value in ("true", "false"):
            value = value == "true"
        if value is not None:
            _check_value(name, option, value)
            values[name] = value
    return Spec(**values)


def check_spec(spec: Spec) -> Spec:
    """Refuse at the enqueue what would otherwise fail in a worker, long after."""
    if not isinstance(spec, Spec):
        raise InvalidInput(f"spec must be a Spec, not {type(spec).__name__}: Spec(run='make').")
    if len(kinds := [name for name in KINDS if getattr(spec, name) is not None]) > 1:
        raise InvalidInput(f"A spec has one of run, prompt and approval, not {' and '.join(kinds)}.")
    if spec.tty and spec.prompt:
        raise InvalidInput(NO_TTY_FOR_AGENTS)
    for name, value in spec.given().items():
        _check_value(f"The spec's {name}", OPTIONS[name], value)
    return spec


def _check_value(called: str, option: Option, value: Any) -> None:
    if option.type is Type.COMMAND:
        limits.check_text(called, value, limits.COMMAND_BYTES)
    elif option.type is Type.PROSE:
        limits.check_prose(called, value, limits.PAYLOAD_BYTES)
    elif option.type is Type.SECONDS:
        to_ms(called, value)
    elif option.type is Type.SCHEMA and isinstance(value, Mapping):
        checked(value)
    elif option.type.is_list and isinstance(value, str):
        raise InvalidInput(f"{called} must be a list of {option.type.name.lower()}. Write [{value!r}].")
    elif wanted := _unmet(option, value):
        raise InvalidInput(f"{called} must be {wanted}.")


def _unmet(option: Option, value: object) -> str | None:
    """What the option must be, if the value is not that."""
    if option.type is Type.CHOICE:
        choices = (*option.library_choices, *option.choices)
        fits, wanted = value in choices, f"{' or '.join(map(repr, choices))}, not {value!r}"
    elif option.type.is_list:
        fits = isinstance(value, tuple | list) and all(map(_is_text, value))
        wanted = f"a list of {option.type.name.lower()}"
    elif option.type is Type.AGENTS:
        names = value if isinstance(value, tuple | list) else [value]
        fits, wanted = bool(names) and all(map(_is_text, names)), "a name, or a list of names"
    elif option.type is Type.REVIEWER:
        fits, wanted = isinstance(value, bool) or _is_text(value), "an agent's name, True or False"
    elif option.type is Type.SCHEMA:
        fits, wanted = False, "a JSON Schema, as a mapping"
    elif option.type in (Type.DOLLARS, Type.TOKENS):
        fits, wanted = isinstance(value, int | float), "a number"
    elif option.type is Type.VARIABLES:
        fits = isinstance(value, Mapping) and all(map(_is_text, (*value, *value.values())))
        wanted = "a mapping of text to text"
    elif option.type is Type.BOOLEAN:
        fits, wanted = isinstance(value, bool), "True or False"
    else:
        fits, wanted = _is_text(value), "text"
    return None if fits else wanted


def _is_text(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value
