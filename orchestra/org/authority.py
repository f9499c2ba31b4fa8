"""Authority is a list of scopes that must all agree. Handing it on only adds scopes, so it never grows."""

import json
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from enum import StrEnum

from orchestra.errors import Forbidden
from orchestra.queue.task import Creator

ROOT = "root"


class Right(StrEnum):
    READ = "read"
    # Change tasks, panes and tabs.
    WRITE = "write"
    MESSAGE = "message"
    # Start a process, or enqueue a task that names one.
    SPAWN = "spawn"
    # Type into panes.
    INPUT = "input"
    MINT = "mint"


@dataclass(frozen=True, slots=True)
class Place:
    """Where a pane is, in the workspace and in the organisation."""

    pane_id: str
    tab_id: str
    window_id: int
    # Itself and every subject above it.
    lineage: Collection[str] = ()
    is_agent: bool = True


@dataclass(frozen=True, slots=True)
class Scope:
    """One that lists any window, tab, pane, subtree or queue reaches those alone; any other, all."""

    window_ids: tuple[int, ...] = ()
    tab_ids: tuple[str, ...] = ()
    pane_ids: tuple[str, ...] = ()
    # Subjects, with whatever is under them at the time of a call.
    subtrees: tuple[str, ...] = ()
    queues: tuple[str, ...] = ()
    # None is all of them.
    rights: tuple[str, ...] | None = None
    agents_only: bool = False
    # Its holder runs in a sandbox, and so must every task that it creates.
    sandboxed: bool = False
    offline: bool = False

    @property
    def is_everywhere(self) -> bool:
        return not (self.window_ids or self.tab_ids or self.pane_ids or self.subtrees or self.queues)

    def reaches_tab(self, tab_id: str | None, window_id: int) -> bool:
        return self.is_everywhere or tab_id in self.tab_ids or window_id in self.window_ids

    def reaches_under(self, lineage: Collection[str]) -> bool:
        return any(root in lineage for root in self.subtrees)

    def reaches_pane(self, place: Place) -> bool:
        is_listed = place.pane_id in self.pane_ids or self.reaches_tab(place.tab_id, place.window_id)
        return (is_listed or self.reaches_under(place.lineage)) and (place.is_agent or not self.agents_only)


@dataclass(frozen=True, slots=True)
class Authority:
    scopes: tuple[Scope, ...] = ()

    def within(self, scopes: Iterable[Scope]) -> "Authority":
        return Authority(tuple(dict.fromkeys((*self.scopes, *scopes))))

    @property
    def is_everywhere(self) -> bool:
        return all(scope.is_everywhere for scope in self.scopes)

    @property
    def is_sandboxed(self) -> bool:
        return any(scope.sandboxed for scope in self.scopes)

    @property
    def is_offline(self) -> bool:
        return any(scope.offline for scope in self.scopes)

    def has(self, right: Right) -> bool:
        return all(scope.rights is None or right in scope.rights for scope in self.scopes)

    def reaches_queue(self, queue: str) -> bool:
        return all(scope.is_everywhere or queue in scope.queues for scope in self.scopes)

    def reaches_window(self, window_id: int) -> bool:
        return self.reaches_tab(None, window_id)

    def reaches_tab(self, tab_id: str | None, window_id: int) -> bool:
        return all(scope.reaches_tab(tab_id, window_id) for scope in self.scopes)

    def reaches_pane(self, place: Place) -> bool:
        return all(scope.reaches_pane(place) for scope in self.scopes)

    def to_json(self) -> str:
        return json.dumps([asdict(scope) for scope in self.scopes])

    @classmethod
    def from_json(cls, text: str | None) -> "Authority":
        scopes = []
        for stored in json.loads(text or "[]"):
            for name, value in stored.items():
                stored[name] = tuple(value) if isinstance(value, list) else value
            scopes.append(Scope(**stored))
        return cls(tuple(scopes))


@dataclass(frozen=True, slots=True)
class Caller:
    """What a token proves.

    `subject` is `root` (a person), `bridge:<name>`, `pane:<id>`, `task:<id>` or `token:<id>`.
    """

    subject: str = ROOT
    # What it hands on to whatever it creates.
    authority: Authority = Authority()
    # The stored token that it hangs from. What it creates ends when that one does.
    token_id: str | None = None
    # Limits on this call alone, from the settings or the bridge's flags.
    narrowing: tuple[Scope, ...] = ()

    @property
    def effective(self) -> Authority:
        return self.authority.within(self.narrowing) if self.narrowing else self.authority

    @property
    def is_person(self) -> bool:
        return self.subject == ROOT

    @property
    def pane_id(self) -> str | None:
        return id_in(self.subject, "pane")

    @property
    def task_id(self) -> str | None:
        return id_in(self.subject, "task")

    @property
    def as_creator(self) -> Creator:
        authority = self.authority.to_json() if self.authority.scopes else None
        return Creator(self.subject, authority, token_id=self.token_id)

    def reaches_pane(self, place: Place) -> bool:
        return place.pane_id == self.pane_id or self.effective.reaches_pane(place)

    def require(self, right: Right, action: str) -> None:
        if not self.authority.has(right):
            raise Forbidden(
                f"{action} needs the '{right}' right, which your token lacks. Ask who gave it to you."
            )
        if not self.effective.has(right):
            raise Forbidden(f"{action} is refused: this bridge is --read-only, or control.writes is false.")

    def require_queue(self, queue: str) -> None:
        if not self.authority.reaches_queue(queue):
            raise outside_scope(f"The queue {queue!r}")

    def require_unscoped(self, action: str) -> None:
        if not self.authority.is_everywhere:
            raise Forbidden(f"{action} affects everyone, so it needs a token without a scope.")

    def require_person(self, action: str) -> None:
        if not self.is_person:
            raise Forbidden(f"{action} is for a person to do, from a terminal outside Orchestra's panes.")


def id_in(subject: str, kind: str) -> str | None:
    found, _, name = subject.partition(":")
    return name if found == kind else None


def outside_scope(what: str) -> Forbidden:
    return Forbidden(f"{what} is outside your token's scope. Ask who gave it to you for a wider one.")
