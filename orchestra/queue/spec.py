"""What a task runs, and where. A task without a spec runs its worker's own command."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

Isolation = Literal["worktree", "none"]
OnRetry = Literal["continue", "fresh"]


@dataclass(frozen=True, slots=True)
class Spec:
    """Whatever is None is left to the worker."""

    run: str | None = None
    setup: str | None = None
    check: str | None = None
    copy: tuple[str, ...] | None = None
    env: Mapping[str, str] | None = None
    cwd: str | None = None
    timeout: float | None = None
    isolation: Isolation | None = None
    on_retry: OnRetry | None = None
    expect_change: bool | None = None
    tty: bool | None = None
    # Where it was submitted: the checkout or plain folder, the repository's identity, the pinned base.
    directory: str | None = None
    repository: str | None = None
    base: str | None = None

    def given(self) -> dict[str, Any]:
        return {name: value for name in _FIELDS if (value := getattr(self, name)) is not None}

    def over(self, defaults: "Spec") -> "Spec":
        env = {**(defaults.env or {}), **(self.env or {})} or None
        return replace(replace(defaults, **self.given()), env=env)

    def to_json(self) -> str:
        return json.dumps(self.given())

    @classmethod
    def from_json(cls, text: str) -> "Spec":
        # A later release may have added fields.
        known = {name: value for name, value in json.loads(text).items() if name in _FIELDS}
        if "copy" in known:
            known["copy"] = tuple(known["copy"])
        return cls(**known)


_FIELDS = tuple(field.name for field in fields(Spec))
