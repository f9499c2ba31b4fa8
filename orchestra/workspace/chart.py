"""The organisation: who is under whom, and so who reaches which pane.

A pane is under its parent, a task under its creator, and a minted token under its minter.
"""

import os
from functools import cached_property

from orchestra.errors import Forbidden, InvalidInput, NotFound, did_you_mean
from orchestra.org import tokens
from orchestra.org.authority import ROOT, Caller, Place, id_in, outside_scope
from orchestra.queue import queries
from orchestra.store.engine import Transaction
from orchestra.workspace import panes, tabs
from orchestra.workspace.panes import Pane

_AGENT_PROGRAMS = ("claude", "codex", "gemini")


def address(subject: str) -> str:
    """How tools name a subject: a pane by its id alone, as hyperpanes does."""
    return subject.removeprefix("pane:")


def is_agent(pane: Pane) -> bool:
    program = os.path.basename(next(iter((pane.command or "").split()), ""))
    return "role" in pane.meta or "agentType" in pane.meta or program in _AGENT_PROGRAMS


class Chart:
    """One site's organisation, as one transaction sees it."""

    def __init__(self, tx: Transaction, site: str) -> None:
        self._tx = tx
        self._site = site
        self._panes: dict[str, Pane | None] = {}

    @cached_property
    def open_panes(self) -> list[Pane]:
        found = panes.open_panes(self._tx, self._site)
        self._panes.update({pane.id: pane for pane in found})
        return found

    @cached_property
    def tabs(self) -> dict[str, tabs.Tab]:
        return {tab.id: tab for tab in tabs.all_tabs(self._tx, self._site)}

    def pane(self, pane_id: str | None) -> Pane | None:
        """Closed ones too: their output can be read, and those under them stay under their parent."""
        if pane_id and pane_id not in self._panes:
            self._panes[pane_id] = panes.get(self._tx, self._site, pane_id)
        return self._panes.get(pane_id or "")

    def parent(self, subject: str) -> str | None:
        """None at the top. The root is nobody's parent: a person does not read an inbox."""
        found = None
        if pane := self.pane(id_in(subject, "pane")):
            found = pane.parent
        elif task_id := id_in(subject, "task"):
            found = next((task.creator for task in queries.by_ids(self._tx, [task_id])), None)
        elif token_id := id_in(subject, "token"):
            found = tokens.issuer(self._tx, token_id)
        return None if found == ROOT else found

    def lineage(self, subject: str | None) -> set[str]:
        """A subject, all above it, and the tokens that were handed to any of those."""
        found: set[str] = set()
        handed: set[str] = set()
        while subject and subject not in found:
            found.add(subject)
            if (pane := self.pane(id_in(subject, "pane"))) and pane.handed_token:
                handed.add(pane.handed_token)
            subject = self.parent(subject)
        return found | handed

    def descendants(self, subject: str) -> list[Pane]:
        others = (pane for pane in self.open_panes if pane.subject != subject)
        return [pane for pane in others if subject in self.lineage(pane.subject)]

    def in_tree_order(self, members: list[Pane]) -> list[tuple[Pane, int]]:
        """Each with its depth, right after its parent. A cycle is cut where it is first met."""
        subjects = {pane.subject for pane in members}
        tops_first = sorted(members, key=lambda pane: pane.parent in subjects)
        waiting = [(pane, 0) for pane in reversed(tops_first)]
        ordered: dict[str, tuple[Pane, int]] = {}
        while waiting:
            pane, depth = waiting.pop()
            if pane.id not in ordered:
                ordered[pane.id] = pane, depth
                waiting += [(child, depth + 1) for child in reversed(members) if child.parent == pane.subject]
        return list(ordered.values())

    def place(self, pane: Pane) -> Place:
        window_id = tab.window_id if (tab := self.tabs.get(pane.tab_id)) else 0
        return Place(pane.id, pane.tab_id, window_id, self.lineage(pane.subject), is_agent(pane))

    def reaches(self, caller: Caller, pane: Pane) -> bool:
        return not caller.effective.scopes or caller.reaches_pane(self.place(pane))

    def visible(self, caller: Caller) -> list[Pane]:
        return [pane for pane in self.open_panes if self.reaches(caller, pane)]

    def find(self, caller: Caller, name: str, *, closed_too: bool = False) -> Pane:
        """A pane that the caller reaches, by id or unique label."""
        if pane := self.pane(name):
            if not self.reaches(caller, pane):
                raise outside_scope(f"The pane {name}")
            if pane.closed_at is not None and not closed_too:
                raise NotFound(f"The pane {name} was closed. Only its output can still be read.")
            return pane
        visible = self.visible(caller)
        found = [pane for pane in visible if pane.label == name]
        if len(found) > 1:
            ids = ", ".join(pane.id for pane in found[:10])
            raise InvalidInput(f"The label {name!r} is ambiguous. Give one of the ids: {ids}.")
        if not found:
            hint = did_you_mean(name, {pane.label for pane in visible}) or " list_panes shows them."
            raise NotFound(f"There is no pane {name!r}.{hint}")
        return found[0]

    def named_parent(self, caller: Caller, name: str) -> str | None:
        """The subject that a `meta.parent` stands for. None if it is only a word."""
        if name == address(caller.subject):
            return caller.subject
        return self.find(caller, name).subject if self.pane(name) else None

    def check_move(self, caller: Caller, pane: Pane, new_parent: str) -> None:
        """Scopes follow the chart, so a move in it must neither widen one's own nor escape another's."""
        if caller.authority.is_everywhere:
            return
        old = self.pane(id_in(pane.parent, "pane"))
        if pane.parent != caller.subject and not (old and self.reaches(caller, old)):
            raise Forbidden(f"Only someone who reaches the present parent of {pane.id} can give it another.")
        before, after = self.lineage(pane.subject), self.lineage(new_parent)
        if any(one.reaches_under(after) and not one.reaches_under(before) for one in caller.authority.scopes):
            raise Forbidden(f"That would bring {pane.id}, and all that is under it, into your own subtree.")
