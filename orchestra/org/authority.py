"""Authority is a list of scopes that must all agree. Handing it on only adds scopes, so it never grows."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from enum import StrEnum

from orchestra.errors import Forbidden
from orchestra.queue.task import Creator


class Right(StrEnum):
    READ = "read"
    # Change tasks and panes.
    WRITE = "write"
    # Start a process, or enqueue a task that names one.
    SPAWN = "spawn"


@dataclass(frozen=True, slots=True)
class Scope:
    """None places no limit."""

    queues: tuple[str, ...] | None = None
    pane_ids: tuple[str, ...] | None = None
    rights: tuple[str, ...] | None = None


@dataclass(frozen=True, slots=True)
class Authority:
    scopes: tuple[Scope, ...] = ()

    def within(self, scopes: Iterable[Scope]) -> "Authority":
        return Authority(tuple(dict.fromkeys((*self.scopes, *scopes))))

    def has(self, right: Right) -> bool:
        return all(scope.rights is None or right in scope.rights for scope in self.scopes)

    def reaches_queue(self, queue: str) -> bool:
        return all(scope.queues is None or queue in scope.queues for scope in self.scopes)

    def reaches_pane(self, pane_id: str) -> bool:
        return all(scope.pane_ids is None or pane_id in scope.pane_ids for scope in self.scopes)

    def to_json(self) -> str:
        return json.dumps([asdict(scope) for scope in self.scopes])

    @classmethod
    def from_json(cls, text: str | None) -> "Authority":
        return cls(
            tuple(
                Scope(
                    **{
                        name: tuple(value) if isinstance(value, list) else value
                        for name, value in one.items()
                    }
                )
                for one in json.loads(text or "[]")
            )
        )


@dataclass(frozen=True, slots=True)
class Caller:
    """What a token proves. `subject` is `root`, `pane:<id>` or `task:<id>`."""

    subject: str = "root"
    authority: Authority = Authority()
    # The stored token that it hangs from. What it creates ends when that one does.
    token_id: str | None = None

    @property
    def pane_id(self) -> str | None:
        return self._id_as("pane")

    @property
    def task_id(self) -> str | None:
        return self._id_as("task")

    @property
    def as_creator(self) -> Creator:
        return Creator(self.subject, self.authority.to_json() if self.authority.scopes else None)

    def require(self, right: Right, action: str) -> None:
        if not self.authority.has(right):
            raise Forbidden(
                f"{action} needs the '{right}' right, which your token lacks. Ask who gave it to you."
            )

    def require_queue(self, queue: str) -> None:
        if not self.authority.reaches_queue(queue):
            raise Forbidden(f"The queue {queue!r} is outside your token's scope. Ask who gave it to you.")

    def require_unscoped(self, action: str) -> None:
        if self.authority.scopes:
            raise Forbidden(f"{action} affects everyone, so it needs a token without a scope.")

    def _id_as(self, kind: str) -> str | None:
        found, _, name = self.subject.partition(":")
        return name if found == kind else None
