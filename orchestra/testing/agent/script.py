"""The stand-in's directives: finding them, and choosing those that apply."""

import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path

_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\."""
_BLOCK = re.compile(rf"((?>{_QUOTED}|.)*?)\]\]", re.DOTALL)
_DIRECTIVE = re.compile(rf"(?>{_QUOTED}|[^;\n])+")
_CONDITIONS: dict[str, Callable[[str, str], bool]] = {
    "on-attempt": lambda number, _: int(number) == int(os.environ.get("ORCHESTRA_ATTEMPT", 1)),
    "on-task": lambda key, _: key == os.environ.get("ORCHESTRA_TASK_KEY"),
    "on-account": lambda name, _: name == Path(os.environ.get("CLAUDE_CONFIG_DIR", "")).name,
    "on-prompt": lambda text, prompt: text in prompt,
}


def find_script(prompt: str, path: Path | None) -> str | None:
    """Only the first block counts, since a brief may go on to quote other tasks."""
    for rest in prompt.split("[[agent:")[1:]:
        if block := _BLOCK.match(rest):
            return block[1]
    return path.read_text(encoding="utf-8-sig") if path else None


def directives(script: str, prompt: str) -> list[list[str]]:
    chosen = []
    for line in _DIRECTIVE.findall(re.sub(r"(?m)^\s*#.*", "", script)):
        words, applies = shlex.split(line), True
        while len(words) > 2 and words[0] in _CONDITIONS:
            applies &= _CONDITIONS[words[0]](words[1], prompt)
            words = words[2:]
        if words and applies:
            chosen.append(words)
    return chosen
