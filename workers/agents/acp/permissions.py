"""Whether an ACP agent may make a tool call, by its task's `permissions` and `allow`."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestra.workers.agents.fields import Fields
from orchestra.workers.agents.request import McpServer, Permissions, simple_commands

WRITING = ("edit", "delete", "move")
# Each agent names a server's tools in its own way, and none gives them a kind.
_OUR_TOOL = re.compile(
    rf"(mcp[_.]+)?{McpServer.name}(__?|[./:] ?)\w+(: .*)?|\w+ \({McpServer.name} MCP Server\).*", re.DOTALL
)
# Quoted text, and a redirection that writes no file.
_HARMLESS = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|\d?>&\d\b|\d?> ?/dev/null(?!\S)""", re.DOTALL)
# The usual way to pass a commit message: a here-document in which nothing is expanded.
_QUOTED_MESSAGE = re.compile(r'''"\$\(cat <<'(\w+)'\n(?:(?!\1\n).*\n)*\1\n\s*\)"''')
_SHELLS = ("sh", "bash", "zsh")
# Each agent has its own names for the arguments that hold a file or a folder.
_PATH_ARGUMENT = re.compile(r"(?i).*(paths?|dir|directory)|cwd|source|destination")
# Other settings can make git run any program.
_HARMLESS_GIT_SETTING = re.compile(r"(user|color|commit|advice)\.|core\.(editor=true|pager=cat)$")


@dataclass(frozen=True)
class Rules:
    permissions: Permissions
    # Where it may read and write. The first is its working directory.
    folders: Sequence[str]
    # What it may run word for word, what it may run with any further arguments, and what it may not.
    lines: Sequence[str]
    commands: Sequence[str]
    forbidden: Sequence[str]

    def allow(self, call: Fields) -> bool:
        if self.permissions != "edit":
            return self.permissions == "full"
        kind, paths = call["kind"].text, _paths(call)
        if kind == "execute":
            return self._may_run(command_of(call)) and all(map(self._inside, _named_paths(call["rawInput"])))
        if kind in WRITING:
            return bool(paths) and all(map(self._may_write, paths))
        if server := call["_meta"]["gemini-cli"]["mcp"]["server_name"].text:
            return server == McpServer.name
        if kind in ("read", "search"):
            return bool(paths or kind == "search") and all(map(self._inside, paths))
        names = (call["name"].text, call["title"].text)
        return kind == "think" or (kind in ("other", "") and any(map(_OUR_TOOL.fullmatch, names)))

    def _inside(self, path: str) -> Path | None:
        """The way to it from the folder that holds it, with symlinks followed."""
        real = Path(os.path.realpath(os.path.join(self.folders[0], os.path.expanduser(path))))
        folders = (Path(os.path.realpath(folder)) for folder in self.folders)
        return next((real.relative_to(one) for one in folders if real.is_relative_to(one)), None)

    def _may_write(self, path: str) -> bool:
        return (inside := self._inside(path)) is not None and ".git" not in map(str.lower, inside.parts)

    def _may_run(self, line: str) -> bool:
        if line in self.lines:
            return True
        parts = simple_commands(_QUOTED_MESSAGE.sub("message", line))
        return bool(parts) and all(part in self.lines or self._is_allowed(part) for part in parts)

    def _is_allowed(self, part: str) -> bool:
        try:
            words = shlex.split(part)
        except ValueError:
            return False
        if _does_more(part):
            return False
        if len(words) == 2 and words[0] == "cd":
            return self._may_enter(words[1])
        if words[:1] == ["git"] and words[1:2] != ["--version"]:
            words = self._without_git_options(words)
            if words[1:] and words[1].startswith("-"):  # Only `allow` can grant the other options.
                return any(f"{part} ".startswith(f"{one} ") for one in self.commands if one != "git")
        plain = " ".join(words)
        is_named = any(f"{text} ".startswith(f"{one} ") for one in self.commands for text in (part, plain))
        return is_named and not any(f"{plain} ".startswith(f"{one} ") for one in self.forbidden)

    def _may_enter(self, folder: str) -> bool:
        return not re.search(r"[$*?]|^-", folder) and self._inside(folder) is not None

    def _without_git_options(self, words: list[str]) -> list[str]:
        """Less the harmless ones before its subcommand, which would hide a `push`."""
        match words:
            case [git, "--no-pager" | "-P" | "--no-optional-locks", *rest]:
                return self._without_git_options([git, *rest])
            case [git, "-C", folder, *rest] if self._may_enter(folder):
                return self._without_git_options([git, *rest])
            case [git, "-c", setting, *rest] if _HARMLESS_GIT_SETTING.match(setting):
                return self._without_git_options([git, *rest])
        return words


def command_of(call: Fields) -> str:
    given = call["rawInput"]["command"] or call["rawInput"]["cmd"]
    words = [word.text for word in given.items]
    if len(words) == 3 and Path(words[0]).name in _SHELLS and words[1] in ("-c", "-lc"):
        return words[2]
    # Gemini CLI gives the command only as the title.
    return (given.text or shlex.join(words) or call["title"].text).strip()


def _does_more(part: str) -> bool:
    """Whether a simple command also runs another, or redirects to a file."""
    expanded = (text for text in _HARMLESS.findall(part) if text.startswith('"'))
    substitutes = any(re.search(r"`|\$[({]", re.sub(r"(?s)\\.", "", text)) for text in expanded)
    # Quotes mean something else in a comment and after a dollar sign, where they could hide a command.
    return substitutes or "$'" in part or bool(re.search(r"[`<>()#]|\$\{", _HARMLESS.sub("", part)))


def _paths(call: Fields) -> list[str]:
    listed = [one["path"].text for one in (*call["locations"].items, *call["content"].items)]
    return [*_named_paths(call["rawInput"]), *filter(None, listed)]


def _named_paths(arguments: Fields) -> Iterator[str]:
    """Also those in a list of files, as a patch has."""
    for name in arguments.value if isinstance(arguments.value, dict) else ():
        for one in arguments[name].items or [arguments[name]]:
            if one.text and _PATH_ARGUMENT.fullmatch(name):
                yield one.text
            yield from _named_paths(one)
