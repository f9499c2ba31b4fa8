"""What a task runs, and where. A task without a spec runs its worker's own command."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, get_args

from orchestra import limits
from orchestra.clock import to_ms
from orchestra.errors import InvalidInput

Isolation = Literal["worktree", "none"]
OnRetry = Literal["continue", "fresh"]
Permissions = Literal["none", "edit", "full"]

AGENT_TIMEOUT = 3600.0


@dataclass(frozen=True, slots=True)
class Spec:
    """Whatever is None is left to the worker."""

    # At most one of these three: a shell line, an agent's task, a question for a person to approve.
    run: str | None = None
    prompt: str | None = None
    approval: str | None = None
    setup: str | None = None
    check: str | None = None
    copy: tuple[str, ...] | None = None
    env: Mapping[str, str] | None = None
    cwd: str | None = None
    timeout: float | None = None
    isolation: Isolation | None = None
    # Whoever asks for a sandbox, or for one without a network, cannot be overruled.
    sandbox: bool | None = None
    network: bool | None = None
    on_retry: OnRetry | None = None
    expect_change: bool | None = None
    # Globs of the paths that may be committed though they are huge, very many, or links that lead outside.
    allow_files: tuple[str, ...] | None = None
    tty: bool | None = None
    agent: str | None = None
    model: str | None = None
    # The commands that the agent may run, besides git and the check.
    allow: tuple[str, ...] | None = None
    permissions: Permissions | None = None
    # For all its attempts and subtasks together.
    budget_usd: float | None = None
    budget_tokens: int | None = None
    # Keeps GITHUB_TOKEN and GH_TOKEN out of its environment, and out of its subtasks'.
    hide_github_token: bool | None = None
    # From a redo: what a person said, and the start and the last commit of the work that they said it of.
    feedback: str | None = None
    redo_from: tuple[str, ...] | None = None
    # Where it was submitted: the checkout or plain folder, the repository's identity, the pinned base.
    directory: str | None = None
    repository: str | None = None
    base: str | None = None

    @property
    def is_sandboxed(self) -> bool:
        return bool(self.sandbox) or self.network is False

    def given(self) -> dict[str, Any]:
        return {name: value for name in _FIELDS if (value := getattr(self, name)) is not None}

    def over(self, defaults: "Spec") -> "Spec":
        env = {**(defaults.env or {}), **(self.env or {})} or None
        given = self.given()
        # A task's own prompt replaces an inherited command, and the other way round.
        kinds = dict.fromkeys(KINDS) if given.keys() & KINDS else {}
        if defaults.sandbox:
            given["sandbox"] = True
        if defaults.network is False:
            given["network"] = False
        return replace(defaults, **{**kinds, **given, "env": env})

    def for_agent(self) -> "Spec":
        """With an agent's defaults for what is still open."""
        return self.over(
            Spec(timeout=AGENT_TIMEOUT, on_retry="continue", expect_change=True, permissions="edit")
        )

    def to_json(self) -> str:
        return json.dumps(self.given(), default=dict)

    @classmethod
    def from_json(cls, text: str) -> "Spec":
        # A later release may have added fields.
        known = {name: value for name, value in json.loads(text).items() if name in _FIELDS}
        for name in known.keys() & _LISTS:
            known[name] = tuple(known[name])
        return cls(**known)


_FIELDS = tuple(field.name for field in fields(Spec))
_CHOICES = {
    "isolation": get_args(Isolation),
    "on_retry": get_args(OnRetry),
    "permissions": get_args(Permissions),
}
_LISTS = {"copy": "globs", "allow_files": "globs", "allow": "commands", "redo_from": "commits"}
KINDS = ("run", "prompt", "approval")
NO_TTY_FOR_AGENTS = "An agent runs headless, so it takes no tty. Remove that, or run it as a command."


def check_spec(spec: Spec) -> Spec:
    """Refuse at the enqueue what would otherwise fail in a worker, long after."""
    if not isinstance(spec, Spec):
        raise InvalidInput(f"spec must be a Spec, not {type(spec).__name__}: Spec(run='make').")
    if len(kinds := [name for name in KINDS if getattr(spec, name) is not None]) > 1:
        raise InvalidInput(f"A spec has one of run, prompt and approval, not {' and '.join(kinds)}.")
    if spec.tty and spec.prompt:
        raise InvalidInput(NO_TTY_FOR_AGENTS)
    for name, value in spec.given().items():
        if name in ("run", "setup", "check"):
            limits.check_text(f"The spec's {name}", value, limits.COMMAND_BYTES)
        elif name in ("prompt", "approval", "feedback"):
            if not limits.check_text(f"The spec's {name}", value, limits.PAYLOAD_BYTES).strip():
                raise InvalidInput(f"The spec's {name} is empty. Put it in words.")
        elif name == "timeout":
            to_ms("The spec's timeout", value)
        elif wanted := _unmet(name, value):
            raise InvalidInput(f"The spec's {name} must be {wanted}.")
    return spec


def _unmet(name: str, value: object) -> str | None:
    """What the field must be, if the value is not that."""
    if name in _CHOICES:
        fits, wanted = value in _CHOICES[name], " or ".join(map(repr, _CHOICES[name]))
    elif name in _LISTS:
        fits = isinstance(value, tuple | list) and all(map(_is_text, value))
        wanted = f"a list of {_LISTS[name]}"
    elif name in ("budget_usd", "budget_tokens"):
        fits, wanted = isinstance(value, int | float), "a number"
    elif name == "env":
        fits = isinstance(value, Mapping) and all(map(_is_text, (*value, *value.values())))
        wanted = "a mapping of text to text"
    elif name in ("expect_change", "tty", "hide_github_token", "sandbox", "network"):
        fits, wanted = isinstance(value, bool), "True or False"
    else:
        fits, wanted = _is_text(value), "text"
    return None if fits else wanted


def _is_text(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value
