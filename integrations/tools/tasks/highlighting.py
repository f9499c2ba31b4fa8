"""Lines of code as runs of text, each with its kind of token. The page gives each kind a colour."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import groupby
from pathlib import PurePosixPath

from pygments.token import Token

# A text, its kind or "", and whether these are the words that changed.
Run = tuple[str, str, bool]
Spans = Sequence[tuple[int, int]]

# The first that fits counts.
_KINDS = (
    (Token.Comment.Preproc, "keyword"),
    (Token.Comment, "comment"),
    (Token.Keyword.Constant, "constant"),
    (Token.Keyword, "keyword"),
    (Token.Operator.Word, "keyword"),
    (Token.String, "string"),
    (Token.Number, "constant"),
    (Token.Name.Builtin, "constant"),
    (Token.Name.Constant, "constant"),
    (Token.Name.Attribute, "constant"),
    (Token.Name.Function, "name"),
    (Token.Name.Class, "name"),
    (Token.Name.Decorator, "name"),
    (Token.Name.Exception, "name"),
    (Token.Name.Tag, "tag"),
    (Token.Generic.Heading, "constant"),
    (Token.Generic.Subheading, "constant"),
)
# A long file is read in blocks, so that its end does not wait for all that comes before.
_BLOCK_LINES = 1000
# Longer lines are generated, and would cost a lexer far more than their colours are worth.
_LONGEST_LINE = 1000
_WORD = re.compile(r"\w+|\s+|.")
_MOST_WORDS = 200


class Highlighter:
    def __init__(self, path: str, lines: Sequence[str]) -> None:
        self._name, self._lines = PurePosixPath(path).name, lines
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
        text = "".join(f"{line if len(line) <= _LONGEST_LINE else ''}\n" for line in self._lines[start:end])
        self._kinds.update(enumerate(_lex(self._name, text), start))

    def _start_of(self, block: int) -> int:
        """An unindented line after an empty one is preferred, as it is seldom in a string or comment."""
        limit, lines = block * _BLOCK_LINES, self._lines
        nearby = range(limit, limit - _BLOCK_LINES // 2, -1) if 0 < limit < len(lines) else ()
        return next((at for at in nearby if lines[at][:1].strip() and not lines[at - 1].strip()), limit)


@lru_cache(maxsize=32)
def _lex(name: str, text: str) -> list[list[tuple[str, int]]]:
    """For each line, its kinds with their lengths."""
    from pygments.lexers import find_lexer_class_for_filename

    lexer = find_lexer_class_for_filename(name)
    tokens = lexer().get_tokens_unprocessed(text) if lexer else ()
    kinds = [kind for _, token, value in tokens for kind in [_kind_of(token)] * len(value)]
    if len(kinds) != len(text):
        kinds = [""] * len(text)
    found, at = [], 0
    for line in text.split("\n")[:-1]:
        found.append([(kind, len(list(same))) for kind, same in groupby(kinds[at : at + len(line)])])
        at += len(line) + 1
    return found


@lru_cache
def _kind_of(token: tuple[str, ...]) -> str:
    return next((kind for family, kind in _KINDS if token[: len(family)] == family), "")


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
