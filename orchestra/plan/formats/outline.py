"""The headings, notes and list items of a Markdown file, each with its place in the text.

It reads lines, and not CommonMark, by whose rules `-[ ] task` is prose, an indented list is code, and details
set two spaces under `1.` are a list of their own. Each of those would lose a task without a word.
"""

import re
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pydantic.alias_generators import to_camel

from orchestra.plan.formats import wording
from orchestra.plan.formats.task_list import ASIDE, DONE, Edit, Entry, Mistake, paragraphs, shortened
from orchestra.plan.model import Defaults

# A letter or a word is a mark only before a task's id, since "[P]" and "[1]" are also labels.
_WORD = rf"(?:\w|(?-x:{wording.STATUS}))(?=\]\s+\W*(?:T[0-9]|[0-9]+\.[0-9]))"
_BOX = rf"\[(?P<mark>\s*[xX]\s*|\s*|[^\w\s\]]\ufe0f?|{_WORD})\](?![(\[])"
_ITEM = re.compile(
    rf"""(?: (?: [-*+•–—] | (?P<number>[0-9]{{1,9}})[.)] ) (?: \s+ | $ | (?=\[.?\]) )
           | (?: [-•] | (?P<tight>[0-9]{{1,9}})[.)] ) (?=[^\W\d])
           | (?=\[[ xX]\]\s) )
        (?:{_BOX}\s*)? (?P<text>.*)""",
    re.VERBOSE,
)
_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")
_HEADING = re.compile(r"(#{1,6})(\s.*)?")
_RULE = re.compile(r"([-*_=])(\s*\1){2,}")
_FENCE = re.compile(r"`{3,}(?!.*`)|~{3,}")
_SETTING = re.compile(r"""([\w-]+)\s*:\s*(?:"([^"]*)"|'([^']*)'|(.+))""")
_STRAY_BOX = re.compile(r"(?:>[>\s]*[-*]\s|\|(?:[^|`]*\|)*\s*|(?:(?:[-*]|[0-9.]+)\s+)?)\[ \]\s")
_HIDDEN_BOX = re.compile(r"[\x1b\u200b-\u200f\u2060\ufeff]\S{0,8}?[-*] \[ \] ")
_DEEPEST = 50

TICKS = ("x", "X", "✓", "✔", "✅")


class Line(NamedTuple):
    """A line with text, without its indent. Fenced code is one."""

    number: int
    offset: int
    indent: int
    text: str
    follows_blank: bool = False


@dataclass(eq=False)
class Section:
    title: str = ""
    level: int = 0
    parent: "Section | None" = None
    line: int = 0
    prose: list[Line] = field(default_factory=list)
    items: list["Item"] = field(default_factory=list)

    @property
    def path(self) -> list["Section"]:
        return [*(self.parent.path if self.parent else ()), self]

    @property
    def is_finished(self) -> bool:
        """A column of a board, such as "Done ✓"."""
        return any(map(wording.FINISHED_HEADING.search, self.topics))

    @property
    def topics(self) -> list[str]:
        """Its title and those above it, without the file's."""
        return [one.title for one in self.path if one is self or one.level > 1]


@dataclass(eq=False)
class Item:
    line: Line
    match: re.Match[str]
    section: Section
    # Neighbours, with no heading or prose between them, have the same.
    run: int
    below: list[Line] = field(default_factory=list)
    children: list["Item"] = field(default_factory=list)

    @property
    def first(self) -> str:
        text = self.match["text"]
        return text.replace("~~", "") if self.is_struck else text

    @property
    def mark(self) -> str:
        return (self.match["mark"] or "").strip(" \t\xa0\ufe0f")

    @property
    def number(self) -> str | None:
        return self.match["number"] or self.match["tight"]

    @property
    def has_box(self) -> bool:
        return self.match["mark"] is not None

    @cached_property
    def is_struck(self) -> bool:
        text = self.match["text"]
        return "~~" in text and wording.is_struck("\n".join([text, *(line.text for line in self.below)]))

    def is_done(self, ticks: Collection[str]) -> bool:
        return self.is_struck or self.mark in ticks or wording.is_done_mark(self.mark)

    def with_descendants(self) -> Iterator["Item"]:
        yield self
        for child in self.children:
            yield from child.with_descendants()

    def text(self, without: Iterable["Item"] = ()) -> str:
        gone = {line.number for item in without for line in (item.line, *item.below)}
        return f"{self.first}\n{_joined(line for line in self.below if line.number not in gone)}".rstrip()

    def tick(self, mark: str) -> list[Edit]:
        """One without a box is struck out, since a single box would make all the others notes."""
        start, end = (self.line.offset + at for at in self.match.span("mark" if self.has_box else "text"))
        if self.has_box:
            return [Edit(start, end, mark)]
        return [Edit(start, end, f"~~{self.first}~~")] if self.first and "~~" not in self.first else []


@dataclass(eq=False)
class Box:
    """An item that is a task, with the steps that are part of it."""

    item: Item
    text: str
    is_done: bool
    tick: list[Edit]
    # The items that it is nested in, outermost first.
    above: Sequence["Box"] = ()


@dataclass
class Outline:
    front_matter: list[Line]
    sections: list[Section]
    # Otherwise, one box makes notes of the items without.
    takes_every_item: bool = False

    @cached_property
    def items(self) -> list[Item]:
        return [
            item for one in self.sections if not wording.LEGEND.fullmatch(one.title) for item in one.items
        ]

    @cached_property
    def boxed(self) -> list[Item]:
        items = () if self.takes_every_item else self.items
        return [one for item in items for one in item.with_descendants() if one.has_box]

    def stray_boxes(self) -> list[int]:
        """The lines of the open boxes in headings, tables and quotes, and of those that no legend needs."""
        lines = [one.line for one in self.sections if _STRAY_BOX.match(one.title)]
        for one in self.sections:
            lines += [line.number for line in one.prose if _STRAY_BOX.match(line.text)]
            if wording.LEGEND.fullmatch(one.title):
                lines += [item.line.number for item in one.items if item.has_box and not item.mark][1:]
        return sorted(lines)

    def hidden_boxes(self) -> list[int]:
        """The lines of open tasks that begin with a character which cannot be seen."""
        return [line.number for line in self._other_lines if _HIDDEN_BOX.match(line.text)]

    def conflict_marker(self) -> int | None:
        return next((line.number for line in self._other_lines if line.text.startswith("<<<<<<< ")), None)

    @cached_property
    def _other_lines(self) -> list[Line]:
        below = (line for item in self.items for line in item.below)
        return sorted([*below, *(line for one in self.sections for line in one.prose)])

    def most_boxes(self, pattern: re.Pattern[str]) -> bool:
        """Whether half of the boxes begin so, not counting the steps inside such a one."""
        counts = [0, 0]
        for box in self.boxes(TICKS, is_apart=lambda item: bool(pattern.match(item.first))):
            counts[bool(pattern.match(box.item.first))] += 1
        return counts[True] >= max(counts[False], 1)

    def settings(self, is_strict: bool) -> tuple[dict[str, str], dict[str, int]]:
        """Each with its line. Another tool's front matter is its own, apart from the names of our options."""
        values: dict[str, str] = {}
        lines: dict[str, int] = {}
        ours = {"format", *Defaults.keys()} - {"priority"}
        ours |= set(map(to_camel, ours))
        for line in self.front_matter:
            setting = _SETTING.fullmatch(line.text)
            if is_strict and (not setting or setting[1] in values or setting[1] in ("task", "tasks")):
                raise Mistake(
                    line.number, "give each setting once, as `check: pytest -q`, and end them with ---."
                )
            if setting and (is_strict or (setting[1] in ours and not line.indent)):
                values[setting[1]], lines[setting[1]] = setting[setting.lastindex or 0], line.number
        return values, lines

    def boxes(
        self, ticks: Collection[str], mark: str = "x", is_apart: Callable[[Item], bool] = lambda _: False
    ) -> Iterator[Box]:
        """The tasks: the items with a box, or all of them in a file that has none.

        A nested box is a step of its parent, unless it `is_apart`, or is open under a ticked parent.
        """

        def apart_in(item: Item, is_done: bool) -> Iterator[Item]:
            for child in item.children:
                if child.has_box and (is_apart(child) or (is_done and not child.is_done(ticks))):
                    yield child
                else:
                    yield from apart_in(child, is_done)

        def walk(item: Item, above: tuple[Box, ...]) -> Iterator[Box]:
            is_task = item.has_box or item.is_struck or not self.boxed
            is_done = item.is_done(ticks) or (item.section.is_finished and not item.has_box)
            apart = list(apart_in(item, is_done)) if is_task else item.children
            gone = {one for child in apart for one in child.with_descendants()}
            steps = (one for one in item.with_descendants() if one is item or one.has_box)
            tick = [
                edit for one in steps if one not in gone and not one.is_done(ticks) for edit in one.tick(mark)
            ]
            box = Box(item, item.text(apart), is_done, tick, above)
            if is_task:
                yield box
            for child in apart:
                yield from walk(child, (*above, box))

        for item in self.items:
            yield from walk(item, ())

    def entry(self, box: Box, key: str, text: str, notes: str = "") -> Entry:
        """With its headings, their prose, and the items that it is nested in as its context."""
        section = box.item.section
        parents = (f"It is a part of: {shortened(one.text)}" for one in box.above)
        is_aside = any(
            wording.is_put_aside(one.item.mark, one.item.first, section.topics) and not one.is_done
            for one in (*box.above, box)
        )
        return Entry(
            key,
            box.item.line.number,
            text,
            paragraphs(*(self._notes[one] for one in section.path), *parents, notes),
            DONE if box.is_done else ASIDE if is_aside else None,
            may_change_nothing=wording.only_verifies(text, section.title if section.level > 1 else ""),
            tick=box.tick,
        )

    def general_notes(self, is_wanted: Callable[[Section], bool] = lambda _: True) -> str:
        """The sections that have no tasks in or under them, and so are about all."""
        with_tasks = {up for item in self.boxed or self.items for up in item.section.path}
        found = (one for one in self.sections if one not in with_tasks and not one.is_finished)
        return shortened(
            paragraphs(*(self._notes[one] for one in found if self.prose(one) and is_wanted(one)))
        )

    def prose(self, section: Section) -> str:
        """All of a section's own text that is no task."""
        plain = (
            item
            for item in section.items
            if self.boxed and not any(x.has_box or x.is_struck for x in item.with_descendants())
        )
        return _joined(sorted([*section.prose, *(line for one in plain for line in (one.line, *one.below))]))

    @cached_property
    def _notes(self) -> dict[Section, str]:
        return {
            one: paragraphs(
                one.title and f"## {one.title}", "" if one.is_finished else shortened(self.prose(one))
            )
            for one in self.sections
        }


def has_list(text: str) -> bool:
    return any(re.match(r"\s*([-*+]|[0-9]+[.)])\s", line) for line in text.split("\n"))


def read(text: str) -> Outline:
    start = len(text) - len(text.removeprefix("\N{BYTE ORDER MARK}"))
    raw = [
        Line(number, found.start(), 0, found[1])
        for number, found in enumerate(_LINE.finditer(text, start), 1)
    ]
    front_matter, body = _split_front_matter(raw)
    sections = [Section()]
    _fill(_lines(body), sections)
    return Outline(front_matter, sections)


def _stripped(raw: Line) -> Line:
    margin = raw.text[: len(raw.text) - len(raw.text.lstrip())]
    return Line(raw.number, raw.offset + len(margin), len(margin.expandtabs(4)), raw.text.strip())


def _split_front_matter(raw: list[Line]) -> tuple[list[Line], list[Line]]:
    """It stands between two lines of `---`."""
    lines = (line for line in map(_stripped, raw) if line.text)
    opening, first = next(lines, None), next(lines, None)
    if not (opening and first and opening.text == "---" and _SETTING.match(first.text)):
        return [], raw
    found = [first]
    for line in lines:
        if line.text == "---":
            return found, raw[line.number :]
        found += [] if line.text.startswith("#") else [line]
    Outline(found, []).settings(is_strict=True)
    raise Mistake(opening.number, "these settings never end. Close them with a line of ---.")


def _lines(raw: list[Line]) -> Iterator[Line]:
    """Those with text, and without comments."""
    rest = iter(raw)
    follows_blank = False
    for line in map(_stripped, rest):
        if fence := _FENCE.match(line.text):
            code = _until(rest, rf"^\s*{fence[0]}+\s*$", line, "code block", fence[0])
            line = line._replace(text="\n".join(one.text for one in (line, *code)))
        elif line.text.startswith("<!--"):
            last = line if "-->" in line.text else _until(rest, "-->", line, "comment", "-->")[-1]
            text = last.text.partition("-->")[2].strip()
            if not text:
                continue
            line = line._replace(offset=last.offset + len(last.text.rstrip()) - len(text), text=text)
        if line.text:
            yield line._replace(follows_blank=follows_blank)
        follows_blank = not line.text


def _until(rest: Iterator[Line], end: str, opened: Line, what: str, closer: str) -> list[Line]:
    taken = []
    for line in rest:
        taken.append(line)
        if re.search(end, line.text):
            return taken
    raise Mistake(
        opened.number, f"this {what} never ends, and would hide the tasks below. Close it with {closer}."
    )


def _fill(lines: Iterable[Line], sections: list[Section], depth: int = 0) -> list[Item]:
    """Sort lines into the last section and new ones, and return their items."""
    items: list[Item] = []
    current: Item | None = None
    run = 0
    for line in lines:
        section = sections[-1]
        if current and line.indent >= current.line.indent + 2:
            current.below.append(line)
            continue
        if heading := _HEADING.fullmatch(line.text):
            _begin(sections, (heading[2] or "").strip().rstrip("#").strip(), len(heading[1]), line)
        elif _RULE.fullmatch(line.text):
            if _is_underlined(section.prose, line):
                _begin(sections, section.prose.pop().text, 1 if line.text[0] == "=" else 2, line)
        elif match := _ITEM.fullmatch(line.text):
            if depth > _DEEPEST:
                raise Mistake(line.number, f"this list is nested over {_DEEPEST} levels deep. Flatten it.")
            items.append(current := Item(line, match, section, run))
            section.items.append(current)
            continue
        elif current and (not line.follows_blank or _FENCE.match(line.text)):
            current.below.append(line._replace(follows_blank=False))
            continue
        else:
            section.prose.append(line)
        current, run = None, run + 1
    for item in items:
        item.children = _fill(item.below, [Section()], depth + 1)
        for one in item.with_descendants() if depth == 0 else ():
            one.section, one.run = item.section, item.run
    return items


def _is_underlined(prose: list[Line], rule: Line) -> bool:
    """A rule right below a sentence only parts two sections."""
    is_below = bool(prose) and prose[-1].number == rule.number - 1
    return is_below and rule.text[0] in "=-" and not re.search(r"\*\*|[.!]$", prose[-1].text)


def _begin(sections: list[Section], title: str, level: int, line: Line) -> None:
    parent = next(one for one in reversed(sections[-1].path) if one.level < level)
    sections.append(Section(title, level, parent, line.number))


def _joined(lines: Iterable[Line]) -> str:
    return textwrap.dedent("\n".join("\n" * one.follows_blank + " " * one.indent + one.text for one in lines))
