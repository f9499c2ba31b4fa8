"""What is asked of an agent, and the invocation that carries it out."""

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from orchestra.home import write_private

# `edit`: change files in the working directory and run the allowed commands. `none`: no tools at all.
Permissions = Literal["none", "edit", "full"]

_SIMPLE_COMMAND = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[<>]&|[^;&|\n])+""", re.DOTALL)
ABOUT_FENCES = "In the blocks, a backslash was put before every at sign. It is no part of the text."
_REPORT_OPTION = re.compile(r""" +--[\w-]+=("?)\$ORCHESTRA_JUNIT_FILE\1(?!\S)""")


@dataclass(frozen=True)
class McpServer:
    """`variables` are names only: their values reach the server through the agent's environment."""

    argv: Sequence[str]
    variables: Sequence[str] = ()
    name: str = "orchestra"


@dataclass(frozen=True)
class Request:
    scratch: Path  # This run's own folder, outside the worktree.
    cwd: Path
    env: Mapping[str, str] = field(repr=False)  # What the agent will inherit.
    model: str | None = None
    permissions: Permissions = "edit"
    allow: Sequence[str] = ()  # Commands that it may run, with any further arguments.
    check: str | None = None
    git_folders: Sequence[Path] = ()  # Where a commit writes, outside the tree.
    other_folders: Sequence[Path] = ()  # Outside `cwd`, to read and write: its result file's, a cache.
    account: Path | None = None
    dollars: float | None = None  # Only Claude Code can stop itself at a sum.
    conversation: str | None = None  # To go on with.
    transcript: Path | None = None  # That conversation's.
    schema: Mapping[str, Any] | None = None  # Of its answer, for an agent that can keep to one by itself.
    mcp: McpServer | None = None
    sandboxed: bool = False  # It runs in our sandbox.
    interactive: bool = False  # Start its terminal interface, where the prompt is typed.

    @property
    def dollars_text(self) -> str | None:
        """For a command line. What little is left must not round to 0, which could read as no limit."""
        return None if self.dollars is None else f"{max(self.dollars, 0.0001):.4f}"

    @property
    def commands(self) -> list[str]:
        """What it may run under `edit`. Agents judge each part of `a && b` alone, so these are split too."""
        # Claude Code takes a command with a variable only word for word, so no argument could be added.
        lines = ["git", *self.allow, self.check or "", _REPORT_OPTION.sub("", self.check or "")]
        parts = (part.removesuffix(" *") for line in lines for part in simple_commands(line))
        return [part for part in dict.fromkeys(parts) if part]

    @property
    def forbidden_commands(self) -> list[str]:
        """Publishing is the worker's business, unless `allow` says otherwise."""
        return [] if any(command.startswith("git push") for command in self.commands) else ["git push"]

    @property
    def server(self) -> McpServer | None:
        return None if self.permissions == "none" else self.mcp


@dataclass(frozen=True)
class Invocation:
    """Call `write_files`, run `argv` in the request's `cwd`, write the prompt to its stdin and close that."""

    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)  # To add to the request's.
    files: Mapping[Path, str] = field(default_factory=dict, repr=False)
    links: Mapping[Path, Path] = field(default_factory=dict)
    folders: Sequence[Path] = ()
    unset: Sequence[str] = ()  # Variables to take out of the request's.

    def environment(self, inherited: Mapping[str, str]) -> dict[str, str]:
        return {**{name: value for name, value in inherited.items() if name not in self.unset}, **self.env}

    def write_files(self) -> None:
        for folder in (*self.folders, *(path.parent for path in (*self.files, *self.links))):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for path, text in self.files.items():
            write_private(path, text)
        for path, target in self.links.items():
            if not path.is_symlink() and not path.exists():
                path.symlink_to(target)


def simple_commands(line: str) -> list[str]:
    return [part for found in _SIMPLE_COMMAND.findall(line) if (part := found.strip())]


def fenced(name: str, text: str) -> str:
    """Wrap text in tags with a random name, so that the text cannot close them.

    Similar tags in it are escaped, and so are @-mentions, which would make an agent read a file.
    """
    tag, text = f"untrusted-{name}-{secrets.token_hex(6)}", escape_mentions(text)
    return f"<{tag}>\n{re.sub(r'(?i)<(?=[ /]*untrusted)', '&lt;', text)}\n</{tag}>"


def escape_mentions(text: str) -> str:
    """For text that is quoted to an agent. Even one without tools reads the file that an `@path` names."""
    return text.replace("@", "\\@")
