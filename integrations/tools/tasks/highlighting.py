"""Lines of code as runs of text, each with its kind of token. The page gives each kind a colour."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import groupby
from pathlib import PurePosixPath

from orchestra.workers.process.lexer import Lexer

# A text, its kind or "", and whether these are the words that changed.
Run = tuple[str, str, bool]
Spans = Sequence[tuple[int, int]]

# A long file is read in blocks, so that its end does not wait for all that comes before.
_BLOCK_LINES = 1000
# Longer lines are generated, and would cost a lexer far more than their colours are worth.
_LONGEST_LINE = 1000
_WORD = re.compile(r"\w+|\s+|.")
_MOST_WORDS = 200


class Highlighter:
    def __init__(self, lexer: Lexer, path: str, lines: Sequence[str]) -> None:
        self._lexer, self._name, self._lines = lexer, PurePosixPath(path).name, lines
        self._kinds: dict[int, list[tuple[str, int]]] = {}

    def runs(self, number: int, changed: Spans = ()) -> list[Run]:
        """Of a line, numbered from 1. The texts are slices of it, whatever a lexer makes of it."""
        text = self._lines[number - 1]
        if len(text) > _LONGEST_LINE:
            return [(text, "", False)]
        if number - 1 not in self._kinds:
            self._read_around(number - 1)
        kinds = [kind for kind, length in self._kinds[number - 1] for _ in range(length)]
        marks = [False] * len(text)
        for start, end in changed:
            marks[start:end] = [True] * (end - start)
        found, at = [], 0
        for (kind, is_changed), same in groupby(zip(kinds, marks, strict=True)):
            found.append((text[at : (at := at + len(list(same)))], kind, is_changed))
        return found

    def _read_around(self, index: int) -> None:
        block = index // _BLOCK_LINES
        if index >= self._start_of(block + 1):
            block += 1
        start, end = self._start_of(block), self._start_of(block + 1)
        lines = [line if len(line) <= _LONGEST_LINE else "" for line in self._lines[start:end]]
        kinds = self._lexer.kinds(self._name, "".join(f"{line}\n" for line in lines))
        self._kinds.update(enumerate(kinds or ([("", len(line))] for line in lines), start))

    def _start_of(self, block: int) -> int:
        """An unindented line after an empty one is preferred, as it is seldom in a string or comment."""
        limit, lines = block * _BLOCK_LINES, self._lines
        nearby = range(limit, limit - _BLOCK_LINES // 2, -1) if 0 < limit < len(lines) else ()
        return next((at for at in nearby if lines[at][:1].strip() and not lines[at - 1].strip()), limit)


def changed_words(old: str, new: str) -> tuple[Spans, Spans]:
    """Where two versions of a line differ. Nowhere, if they have too little in common for that to help."""
    if max(len(old), len(new)) > _LONGEST_LINE:
        return (), ()
    before, after = _WORD.findall(old), _WORD.findall(new)
    if max(len(before), len(after)) > _MOST_WORDS:
        return (), ()
    edits = [one for one in SequenceMatcher(None, before, after, False).get_opcodes() if one[0] != "equal"]
    removed = [(len("".join(before[:start])), len("".join(before[:end]))) for _, start, end, _, _ in edits]
    added = [(len("".join(after[:start])), len("".join(after[:end]))) for _, _, _, start, end in edits]
    differing = sum(end - start for start, end in removed + added)
    return (removed, added) if differing <= 0.6 * len(old.strip() + new.strip()) else ((), ())
