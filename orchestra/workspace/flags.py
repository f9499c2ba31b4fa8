"""A workspace as hyperpanes' command-line flags, in both directions."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from orchestra.errors import InvalidInput, did_you_mean
from orchestra.workspace.spec import Part, Workspace

_PANE_FLAGS = {"-l": "label", "--color": "color", "--cwd": "cwd", "--shell": "shell", "--font": "fontSize"}
_LONG_FORMS = {"--command": "-c", "--label": "-l"}
_WITH_VALUE = ("-c", "--name", "--layout", "--as", *_PANE_FLAGS)
_ALONE = ("--window", "--tab", "--attach", "--into-current", "--new-window")
_JSON_ONLY = ("bounds", "active", "sizes", "mainFraction", "focused", "zoomed", "subtitle", "meta", "args")
_LAUNCH = ("orchestra", "workspace", "launch")


def json_only(workspace: Workspace) -> list[str]:
    """What the workspace holds that no flag can say."""
    panes = [pane for tab in workspace.all_tabs for pane in tab.panes]
    parts: list[Part] = [*workspace.all_windows, *workspace.all_tabs, *panes]
    used = {name for part in parts for name in part.model_dump(by_alias=True, exclude_none=True)}
    lost = [name for name in _JSON_ONLY if name in used]
    lost += ["tab color"] * any(tab.color for tab in workspace.all_tabs)
    return lost + ["pane without a command"] * any(not pane.command for pane in panes)


def command(workspace: Workspace) -> str:
    """The shell line that launches a workspace which has nothing `json_only`."""
    return shlex.join([*_LAUNCH, *_words(workspace)])


def command_for(path: str) -> str:
    return shlex.join([*_LAUNCH, path])


def _words(workspace: Workspace) -> Iterator[str]:
    first = workspace.all_windows[0]
    is_plain = len(workspace.all_tabs) == 1 and first.title == first.tabs[0].title
    for window in workspace.all_windows:
        yield from () if is_plain else ("--window", *_flag("--name", window.title))
        for tab in window.tabs:
            yield from () if is_plain else ("--tab",)
            yield from (*_flag("--name", tab.title), *_flag("--layout", tab.layout))
            for pane in tab.panes:
                written = pane.model_dump(by_alias=True)
                for flag, name in {"-c": "command", **_PANE_FLAGS}.items():
                    yield from _flag(flag, written[name])


def _flag(flag: str, value: object) -> tuple[str, ...]:
    return () if value is None else (flag, str(value))


@dataclass
class Request:
    """What a command line asks for: a file or a spec, and where to open it."""

    path: str | None = None
    windows: list[dict[str, Any]] = field(default_factory=list)
    # `tab` or `panes` to join the current window, and None for new windows.
    attach_as: str | None = None


def parse(words: Sequence[str]) -> Request:
    request = Request()
    defaults: dict[str, Any] = {}
    # The open window, tab and pane. Before any separator, --name is for both the window and its tab.
    window: dict[str, Any] = {"groups": []}
    tab: dict[str, Any] = {"panes": []}
    pane: dict[str, Any] | None = None
    named = [window, tab]
    for flag, value in _pairs(words):
        if flag == "--window":
            window, tab, pane = {"groups": []}, {"panes": []}, None
            named = [window]
        elif flag == "--tab":
            tab, pane = {"panes": []}, None
            named = [tab]
        elif flag == "--name":
            for part in named:
                part["title"] = value
        elif flag == "--layout":
            tab["layout"] = value
        elif flag == "-c":
            if not window["groups"]:
                request.windows.append(window)
            if not tab["panes"]:
                window["groups"].append(tab)
            tab["panes"].append(pane := {**defaults, "command": value})
        elif flag in _PANE_FLAGS:
            if pane is None and (request.windows or flag not in ("--cwd", "--shell")):
                raise InvalidInput(f"{flag} describes a pane, so it goes after that pane's -c COMMAND.")
            given = int(value) if flag == "--font" and value.isdecimal() else value
            (defaults if pane is None else pane)[_PANE_FLAGS[flag]] = given
        elif flag in ("--attach", "--into-current", "--new-window", "--as"):
            usual = {"--attach": request.attach_as or "tab", "--into-current": "panes", "--new-window": None}
            request.attach_as = usual.get(flag, value)
        elif request.path is None:
            request.path = value
        else:
            raise InvalidInput(f"{value!r} would be a second file. Quote a command that has spaces.")
    if (request.path is None) == (not request.windows):
        raise InvalidInput("Give either a workspace file, or panes as -c COMMAND.")
    return request


def _pairs(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each flag with its value. A file's name has no flag."""
    rest = iter(words)
    for word in rest:
        name, is_joined, joined = word.partition("=") if word.startswith("--") else (word, "", "")
        flag = _LONG_FORMS.get(name, name)
        if flag in _WITH_VALUE:
            if (value := joined if is_joined else next(rest, None)) is None:
                raise InvalidInput(f"{name} needs a value.")
            yield flag, value
        elif word in _ALONE:
            yield word, ""
        elif word.startswith("-"):
            raise InvalidInput(
                f"Unknown flag {word!r}.{did_you_mean(word, (*_WITH_VALUE, *_ALONE, *_LONG_FORMS))}"
            )
        else:
            yield "", word
