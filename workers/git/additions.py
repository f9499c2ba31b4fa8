"""Resolves a conflict in which both sides only added lines, by keeping both.

Git's `merge=union` will not do. It also keeps both versions of a changed line, and it drops a line that two
appended functions both end with.
"""

import re
from collections import Counter
from difflib import SequenceMatcher

MARKER_SIZE = 61
_CONFLICT = re.compile(
    rf"^<{{{MARKER_SIZE}}} .*?\n(.*?)^\|{{{MARKER_SIZE}}} .*?\n(.*?)^={{{MARKER_SIZE}}}\r?\n(.*?)"
    rf"^>{{{MARKER_SIZE}}} .*?\n",
    re.DOTALL | re.MULTILINE,
)
# A line that means the same wherever it stands among its like: an import, a bullet, a heading, a requirement.
_ITEM = re.compile(
    r"\s*(import |from \S+ import |use |#include|require|[-*+] |#{2,6} )|[\w.\[\]-]+([=~<>]=\S+)\s*$"
    r"""|\s*(["'])[^"']+\3,\s*$"""
)
# The name that an unindented line defines or pins. Of two such lines, the later would silently win.
_DEFINITION = re.compile(
    r"^(?:(?:async |export |pub )*(?:def|class|function|fn|func) (\w\w+|[^\W_])|([\w.-]+) ?[=~<>]?=)",
    re.MULTILINE,
)


def keep_both(merged: str) -> str | None:
    """The output of `git merge-file --diff3` without its conflicts. None if one needs a choice."""
    settled = [_resolve(*found) for found in _CONFLICT.findall(merged)]
    return None if None in settled else _CONFLICT.sub(lambda _: settled.pop(0) or "", merged)


def _resolve(ours: str, base: str, theirs: str) -> str | None:
    """With a base, they added beside an earlier task's addition that our side lacks, as after a drop.

    Were that a conflict, so would be the addition beside theirs, and so on through every later task.
    """
    if theirs.startswith(base):
        first, second = ours, theirs.removeprefix(base)
    elif theirs.endswith(base):
        first, second = theirs.removesuffix(base), ours
    else:
        return None
    if _clash(first, second) or (base and not _are_independent(base, first, second)):
        return None
    return _join(first, second)


def _are_independent(*texts: str) -> bool:
    """Whole items or definitions, side by side. A heading is neither, since what follows belongs to it."""
    blocks = [block.strip("\r\n") for text in texts for block in _blocks(text) if block.strip()]
    is_level = len(set(map(_indent, blocks))) == 1
    return is_level and all(_key(block) and not block.startswith("##") for block in blocks)


def _clash(ours: str, theirs: str) -> bool:
    """Whether keeping both defines a name more often than either side does."""
    first, second, both = (
        Counter("".join(name) for name in _DEFINITION.findall(text))
        for text in (ours, theirs, _join(ours, theirs))
    )
    return not both <= first | second


def _join(ours: str, theirs: str) -> str:
    """Ours and then theirs, with what both added kept once."""
    first, second = _blocks(ours), _blocks(theirs)
    keys = [[_key(block) or object() for block in side] for side in (first, second)]
    matcher = SequenceMatcher(None, keys[0], keys[1], autojunk=False)
    joined = []
    for kind, start, stop, other_start, other_stop in matcher.get_opcodes():
        joined += first[start:stop]
        if kind != "equal":
            joined += [block for block in second[other_start:other_stop] if _key(block) not in keys[0]]
    # The blank lines that end our side are one gap with those that begin the next block.
    gaps = {at for at, block in enumerate(joined[1:]) if not (joined[at].strip() or _first_line(block))}
    return "".join(block for at, block in enumerate(joined) if at not in gaps)


def _first_line(block: str) -> str:
    return block.partition("\n")[0].strip()


def _key(block: str) -> str | None:
    """What makes it the same addition as another. A lone statement has none, since it may be needed twice."""
    text = block.strip("\r\n")
    is_definition = len({_indent(line) for line in text.splitlines() if line.strip()}) > 1
    return text if is_definition or _ITEM.match(text) else None


def _blocks(text: str) -> list[str]:
    """Split at the outermost paragraphs and items. Each block has the blank lines before it."""
    lines = re.findall(r"[^\n]*\n", text)
    outermost = min((_indent(line) for line in lines if line.strip()), default=0)
    blocks: list[str] = []
    blanks = ""
    for line in lines:
        if not line.strip():
            blanks += line
            continue
        follows_item = bool(blocks and _ITEM.match(blocks[-1].strip("\r\n")))
        if not blocks or (_indent(line) == outermost and (blanks or (follows_item and _ITEM.match(line)))):
            blocks.append("")
        blocks[-1] += blanks + line
        blanks = ""
    return [*blocks, blanks] if blanks else blocks


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
