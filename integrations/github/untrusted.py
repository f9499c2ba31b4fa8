"""Escapes other people's text before it goes to an agent, or back to GitHub."""

import re
from collections.abc import Mapping
from pathlib import Path

from orchestra.workers.agents.request import ABOUT_FENCES as ABOUT_FENCES
from orchestra.workers.agents.request import fenced as fenced
from orchestra.workers.git.secrets import masked

LONGEST_TEXT = 16 << 10

_COMMENT = re.compile(r"<!--.*?(-->|\Z)", re.DOTALL)
# `[//]: # (text)` and similar forms, which define a link and show nothing.
_LINK_COMMENT = re.compile(r"(?m)^ {0,3}\[[^\]\n]+\]:[ \t]*(?:#|<>)(?:\s*[(\"'][^\n]*)?$")
_INVISIBLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e01ef]"
)
_REFERENCE = r"(?:[\w.-]+/[\w.-]+)?#\d+|GH-\d+|https?://\S+/(?:issues|pull)/\d+"
_CLOSING = re.compile(rf"(?i)\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?)(?=[\s:*_`\[<]*({_REFERENCE}))")
_HTML = re.compile(r"<(?=[A-Za-z/!?])|!(?=\[)|&(?=#?\w+;)")
_FENCE = re.compile(r" {0,3}(`{3,}(?=[^`]*$)|~{3,})(.*)")
# A bot obeys a line such as `/approve` or `/deploy` if our account may give it.
_COMMAND = re.compile(r"(?m)^[ \t]*/(?=[\w-]+(?:\s|$))")
# The tokens of GitHub and of the agents' providers, which an agent can find in login files, and private keys.
_CREDENTIAL = re.compile(
    r"(?s)\b(?:gh[pousr]_|github_pat_|sk-(?=[\w-]*\d)|AIza|ya29\.|eyJ)[\w.-]{19,}[\w-]"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|\Z)"
)
_JOINER = "\N{WORD JOINER}"


def as_rendered(markdown: str) -> str:
    """Remove what the person who approved the text could not see on the page."""
    text = markdown.replace("\r\n", "\n")

    def shown(comment: re.Match[str]) -> str:
        # One that never ends hides the rest only if it opens a block.
        if comment[1] or not text[: comment.start()].rpartition("\n")[2].strip(" \t>*+-.)0123456789"):
            return ""
        return comment[0]

    return visible(_LINK_COMMENT.sub("", _COMMENT.sub(shown, text))).strip()


def visible(text: str) -> str:
    return _INVISIBLE.sub("", text)


def cut(text: str, most_bytes: int = LONGEST_TEXT) -> str:
    data = text.encode()
    return text if len(data) <= most_bytes else data[:most_bytes].decode(errors="ignore") + "\n[cut here]"


def defused(text: str) -> str:
    """It reads the same, but notifies nobody, links no issue and closes none."""
    text = _CLOSING.sub(lambda word: word[0][0] + _JOINER + word[0][1:], visible(text))
    return re.sub(r"(?i)@(?=\w)|#(?=\d)|\bGH-(?=\d)", rf"\g<0>{_JOINER}", text)


def redacted(text: str, env: Mapping[str, str], folders: Mapping[Path, str]) -> str:
    """Without credentials, the secrets of an environment, or the paths of these folders."""
    text = _CREDENTIAL.sub("***", visible(text))
    for folder in sorted(folders, key=lambda folder: -len(folder.parts)):
        if folder.name:
            text = re.sub(rf"(?<![\w.-]){re.escape(str(folder))}(?![\w-])", folders[folder], text)
    return masked(text, env)


def prose(markdown: str) -> str:
    """An agent's Markdown, defused. It holds no HTML, image or command, and swallows nothing that follows.

    Mentions and commands are defused in code too, because bots read the raw text.
    """
    lines, open_fence, is_sure = [], "", True
    for line in _COMMAND.sub(rf"\g<0>{_JOINER}", defused(markdown)).strip().split("\n"):
        lines.append(line if open_fence and is_sure else _HTML.sub(rf"\g<0>{_JOINER}", line))
        if found := _FENCE.match(line):
            if not open_fence:
                # One that is indented may belong to a list, and end with it.
                open_fence, is_sure = found[1], is_sure and not line.startswith(" ")
            elif found[1].startswith(open_fence) and not found[2].strip(" \t"):
                open_fence = ""
    return "\n".join([*lines, open_fence] if open_fence else lines)


def quoted(text: str) -> str:
    """As a block of code, where no Markdown or HTML takes effect."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{defused(text).replace('<!--', f'<{_JOINER}!--')}\n{fence}"


def closed_by(messages: str) -> list[str]:
    """The issues that commit messages would close, once merged."""
    return list(dict.fromkeys(found[1] for found in _CLOSING.finditer(messages)))


def title(text: str, longest: int) -> str:
    return shorten(" ".join(defused(text).split()), longest)


def shorten(line: str, longest: int) -> str:
    return line if len(line) <= longest else line[: longest - 1] + "…"
