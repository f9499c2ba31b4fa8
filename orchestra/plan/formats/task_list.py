"""What every format of task list is read into, and the rules that they share."""

import hashlib
import heapq
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

from orchestra.errors import listing

DONE = "done"
BLOCKED = "blocked"
ASIDE = "is put aside"
NO_BOX = "has no checkbox"
# In the context of each task that came from a list's file.
ABOUT_THE_LIST = "## The list"

_KEY_WORDS = 4
_TITLE_CHARACTERS = 100
_CONTEXT_CHARACTERS = 4000
_NESTED_MARK = re.compile(r"(?m)^([ \t]*(?:[-*+•–—]|[0-9]+[.)])[ \t]*)\[[^\w\]]?[xX]? ?\]")


class Mistake(Exception):
    """Its arguments are the line, or None, and the message."""


class Edit(NamedTuple):
    """A part of the list's text, and what takes its place."""

    start: int
    end: int
    text: str


@dataclass
class Entry:
    key: str
    line: int
    # The task's own words, by which it is known. Its context may change.
    text: str
    context: str = ""
    # Why it is not to be run.
    skipped: str | None = None
    after: list[str] = field(default_factory=list)
    # Its dependencies that are done, which `after` leaves out.
    ticked_after: list[str] = field(default_factory=list)
    priority: int = 0
    may_change_nothing: bool = False
    # What marks it as done.
    tick: Sequence[Edit] = ()

    @property
    def title(self) -> str:
        return self.text.partition("\n")[0][:_TITLE_CHARACTERS]


@dataclass(frozen=True)
class Group:
    """An open parent that is no task itself. It is done when its members are."""

    keys: Sequence[str]
    tick: Sequence[Edit]


@dataclass
class TaskList:
    entries: list[Entry]
    # The feature's name, where the tool has one.
    name: str | None = None
    # The files that say more about the work, whether they exist or not.
    siblings: Sequence[Path] = ()
    groups: Sequence[Group] = ()
    # The top level of the plan, and the line of each setting.
    settings: dict[str, Any] = field(default_factory=dict)
    setting_lines: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # What `--format` takes to read it in the same way again.
    format: str = ""
    # In our own lists, the user writes the keys and dependencies, and changes them only on purpose.
    is_ours: bool = False

    @property
    def open(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.skipped]

    def skip_checklists(self, entries: Iterable[Entry]) -> None:
        """Boxes without an id, away from the tasks, are criteria, as in a "Validation Checklist"."""
        if skipped := [entry for entry in entries if not entry.skipped]:
            for entry in skipped:
                entry.skipped = "has no id, and is not among the tasks"
        self.warn((one.line for one in skipped), "Skipped, for want of a task's id: {}.")

    def warn(self, lines: Iterable[int], message: str) -> None:
        if numbers := [str(line) for line in lines]:
            self.warnings.append(message.format(f"line{'s' * (len(numbers) > 1)} {listing(numbers, 5)}"))

    def ticked(self, text: str, finished: Collection[Entry]) -> str:
        """The list's text with these entries marked as done, and the parents that they complete."""
        keys = {entry.key for entry in finished}
        done = keys | {entry.key for entry in self.entries if entry.skipped == DONE}
        edits = [edit for entry in finished for edit in entry.tick]
        for group in self.groups:
            if done.issuperset(group.keys) and not keys.isdisjoint(group.keys):
                edits += group.tick
        parts, position = [], 0
        for edit in sorted(set(edits)):
            parts += [text[position : edit.start], edit.text]
            position = edit.end
        return "".join([*parts, text[position:]])


def identity(text: str) -> str:
    """A task's words, however they are wrapped and whichever of its steps are ticked."""
    return " ".join(_NESTED_MARK.sub(r"\1[ ]", unicodedata.normalize("NFC", text)).split())


def derived_key(text: str, with_ticks: bool = False) -> str:
    """From the task's own words alone, so that no other line can change it."""
    words = " ".join(unicodedata.normalize("NFC", text).split()) if with_ticks else identity(text)
    slug = "-".join(re.findall(r"[^\W_]+", words.lower())[:_KEY_WORDS])[:30].strip("-") or "task"
    return f"{slug}-{hashlib.sha256(words.encode(errors='replace')).hexdigest()[:6]}"


def without_repeats(keys: Iterable[str]) -> Iterator[str]:
    """A list that a model wrote may use an id twice."""
    seen: dict[str, int] = defaultdict(int)
    for key in keys:
        seen[key] += 1
        yield key if seen[key] == 1 else f"{key}~{seen[key]}"


def number_repeats(entries: Collection[Entry]) -> None:
    for entry, key in zip(entries, without_repeats([entry.key for entry in entries]), strict=True):
        entry.key = key


def paragraphs(*parts: str | None) -> str:
    return "\n\n".join(filter(None, (part and part.strip() for part in parts)))


def shortened(context: str) -> str:
    """Every task pays for its context, and a list's notes may be a log of weeks."""
    cut = "\n[cut: the list has the rest]" if context[_CONTEXT_CHARACTERS:] else ""
    return context[:_CONTEXT_CHARACTERS] + cut


def in_order(entries: Sequence[Entry]) -> list[Entry]:
    """As given, except that each comes after those in its `after`."""
    positions = {entry.key: index for index, entry in enumerate(entries)}
    sorter = TopologicalSorter({at: [positions[key] for key in one.after] for at, one in enumerate(entries)})
    try:
        return [entries[index] for index in lowest_first(sorter)]
    except CycleError as error:
        cycle = [entries[index] for index in error.args[1][::-1]]
        path = " -> ".join(entry.key for entry in cycle[:50])
        raise Mistake(cycle[0].line, f"dependency cycle: {path}. Remove one dependency.") from None


def lowest_first(sorter: TopologicalSorter[int]) -> list[int]:
    sorter.prepare()
    order: list[int] = []
    ready: list[int] = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    return order


def chain(stages: Iterable[Sequence[Entry]], start: Sequence[Entry] = ()) -> Sequence[Entry]:
    """Put each stage after the one before it, and return the last."""
    for stage in stages:
        for entry in stage:
            entry.after += [one.key for one in start]
        start = stage
    return start


def pass_over_ticked(entries: Sequence[Entry]) -> None:
    """Where position is the order, a task after a ticked one still waits for the open ones above that."""
    waits_for: dict[str, list[str]] = {}
    done = {entry.key for entry in entries if entry.skipped == DONE}
    for entry in in_order(entries):
        entry.ticked_after = [key for key in dict.fromkeys(entry.after) if key in done]
        entry.after = list(dict.fromkeys(key for parent in entry.after for key in waits_for[parent]))
        waits_for[entry.key] = entry.after if entry.skipped else [entry.key]


def one_at_a_time(entries: Sequence[Entry]) -> None:
    chain([entry] for entry in entries)
    pass_over_ticked(entries)


def hold_back_blocked(entries: Sequence[Entry]) -> None:
    """Where the list states a graph, a done dependency is met, and one that is not to be run never is."""
    by_key = {entry.key: entry for entry in entries}
    for entry in entries:
        # With no dependency to explain it, what blocks a task is outside the list.
        if entry.skipped == BLOCKED and any(by_key[key].skipped != DONE for key in entry.after):
            entry.skipped = None
        keys = [] if entry.skipped else list(dict.fromkeys(entry.after))
        entry.ticked_after = [key for key in keys if by_key[key].skipped == DONE]
        entry.after = [key for key in keys if by_key[key].skipped != DONE]
    for entry in in_order(entries):
        if blocker := next((by_key[key] for key in entry.after if by_key[key].skipped), None):
            entry.skipped = f"waits for {blocker.key}, which is skipped"
