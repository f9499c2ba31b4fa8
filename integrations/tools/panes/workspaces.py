"""Workspace files: checking, writing and launching them."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, WithJsonSchema

from orchestra.errors import Conflict, InvalidInput
from orchestra.home import write_private
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import Reply, RequestId, tool
from orchestra.integrations.tools.panes.lifecycle import store_and_start
from orchestra.org.authority import Right, outside_scope
from orchestra.store.engine import Transaction
from orchestra.workers.panes.control.launch import NewPane, Opening
from orchestra.workers.process.daemon import SERVER
from orchestra.workspace import flags, tabs, windows
from orchestra.workspace.places import Places
from orchestra.workspace.spec import InvalidWorkspace, PaneSpec, TabSpec, Text, Workspace, load, parse

_SHAPES = Field(description="{panes}, {groups} as in open_tab, or {windows: [{title, groups}]}")
# Anything is taken, so that what is wrong with it can be said as hyperpanes says it.
Spec = Annotated[Any, WithJsonSchema({"type": "object"}), _SHAPES]
_SUFFIXES = (".json", ".hyperpanes")


@tool("workspace", Right.READ)
def validate_workspace(call: Call, spec: Spec) -> Reply:
    """Check a workspace without opening it."""
    try:
        return {"valid": True, "summary": parse(spec).summary}
    except InvalidWorkspace as invalid:
        return {"valid": False, "errors": invalid.errors}


def _failure(invalid: InvalidWorkspace) -> Reply:
    return {"ok": False, "code": invalid.code, "error": str(invalid), "errors": invalid.errors}


@tool("workspace", Right.WRITE)
def build_workspace(call: Call, spec: Spec, path: str | None = None) -> Reply:
    """Check a workspace and give its command line. With `path`, also save it there."""
    try:
        workspace = parse(spec)
    except InvalidWorkspace as invalid:
        return _failure(invalid)
    reply: Reply = {"workspace": workspace.as_written(), "summary": workspace.summary}
    if path is not None:
        reply["writtenTo"] = str(_save(workspace, _writable(call, path)))
    if lost := flags.json_only(workspace):
        return {**reply, "cli": {"lossless": False, "jsonOnlyFields": lost}}
    return {**reply, "cli": {"command": flags.command(workspace), "lossless": True}}


def _writable(call: Call, name: str) -> Path:
    if not name.lower().endswith(_SUFFIXES):
        raise InvalidInput("A workspace file's name ends in .json or .hyperpanes.")
    path = Path(os.path.realpath(call.path("path", name)))
    if path.suffix.lower() not in _SUFFIXES:
        raise InvalidInput(f"{name} is a link to {path}, which is no workspace file. Give another path.")
    if not call.caller.authority.is_everywhere:
        # A pane's directory is the one it was opened in, wherever it says that it is now.
        own = Path(call.database.read(call.pane, None).cwd) if call.caller.pane_id else call.cwd.resolve()
        if not path.is_relative_to(own):
            raise outside_scope(f"{path}, which is not under {own},")
    if path.exists() and not _is_workspace(path):
        raise Conflict(f"{path} exists and is not a workspace, so it was left alone. Give another path.")
    return path


def _is_workspace(path: Path) -> bool:
    try:
        return path.is_file() and bool(load(path))
    except InvalidInput:
        return False


def _save(workspace: Workspace, path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    mode = path.stat().st_mode if path.exists() else None
    write_private(path, json.dumps(workspace.as_written(), indent=2, ensure_ascii=False) + "\n")
    if mode is not None:
        path.chmod(mode)
    return path


@tool("workspace", Right.SPAWN)
def launch_workspace(
    call: Call,
    spec: Annotated[dict[str, Any] | str | None, _SHAPES] = None,
    path: Text | None = None,
    launcher: Annotated[str | None, Field(description="Ignored")] = None,
    mode: Literal["file", "cli"] = "file",
    request_id: RequestId = None,
) -> Reply:
    """Open a workspace in new windows, whole or not at all. If you give both, `path` overrides `spec`."""
    if path is None and spec is None:
        raise InvalidInput("launch_workspace needs a spec or a path.")
    file = None if path is None else call.path("path", path)
    try:
        workspace = load(file) if file else parse(spec)
    except InvalidWorkspace as invalid:
        return _failure(invalid)
    as_flags = None if flags.json_only(workspace) else flags.command(workspace)
    command = flags.command_for(str(file)) if file else as_flags

    def store(tx: Transaction) -> tuple[list[Opening], Reply]:
        tabs.lock(tx, call.services.site)
        openings, window_ids = [], []
        for window in workspace.all_windows:
            bounds = window.bounds.model_dump(exclude_none=True) if window.bounds else None
            window_ids.append(windows.add(tx, call.services.site, window.title, bounds))
            for index, group in enumerate(window.groups):
                if group.panes:
                    openings.append(_store_tab(call, tx, window_ids[-1], group))
                    if index == window.active:
                        tabs.activate(tx, openings[-1].tab)
        made = {"windowIds": window_ids, "tabIds": [one.tab.id for one in openings]}
        return openings, {
            "launched": True,
            "mode": mode,
            "command": command,
            **made,
            "paneIds": _ids(openings),
        }

    reply = store_and_start(call, request_id, store)
    return {**reply, "pid": os.getpid() if call.services.is_server else SERVER.pid(call.home)}


@tool("workspace", Right.SPAWN)
def open_tab(
    call: Call,
    groups: Annotated[list[TabSpec], Field(min_length=1)],
    as_: Literal["tab", "panes"] = "tab",
    window_id: int | None = None,
    tab_id: str | None = None,
    request_id: RequestId = None,
) -> Reply:
    """Open a tab for each group, all or none. With as: "panes", their panes join an open tab."""
    if tab_id is not None and as_ == "tab":
        raise InvalidInput('tabId names a tab to join, so it goes with as: "panes".')
    wanted = parse(Workspace(groups=groups)).all_tabs

    def store(tx: Transaction) -> tuple[list[Opening], Reply]:
        if as_ == "panes":
            new = [_new_pane(pane) for group in wanted for pane in group.panes]
            openings = [call.launcher.store(tx, call.opener, new, window_id, tab_id)]
            ids = _ids(openings)
        else:
            window = Places(tx, call.services.site, call.caller).window(window_id)
            openings = [_store_tab(call, tx, window, group) for group in wanted]
            ids = [one.tab.id for one in openings]
            if call.caller.authority.reaches_window(window):
                tabs.activate(tx, openings[0].tab)
        return openings, {
            "windowId": openings[0].tab.window_id,
            "as": as_,
            "ids": ids,
            "paneIds": _ids(openings),
        }

    return store_and_start(call, request_id, store)


def _store_tab(call: Call, tx: Transaction, window_id: int, group: TabSpec) -> Opening:
    tab = tabs.add(tx, call.services.site, window_id, group.title, group.color, group.layout or "auto")
    opening = call.launcher.store_in(tx, call.opener, list(map(_new_pane, group.panes)), tab)
    ids = _ids([opening])
    at: dict[int | None, str] = dict(enumerate(ids))
    sizes = dict(zip(ids, group.sizes or (), strict=False))
    tabs.arrange(
        tx, tab, tabs.Arrangement(sizes, group.main_fraction, at.get(group.focused), at.get(group.zoomed))
    )
    return opening


def _new_pane(pane: PaneSpec) -> NewPane:
    return NewPane(**pane.model_dump(exclude_none=True))


def _ids(openings: Sequence[Opening]) -> list[str]:
    return [pane.id for opening in openings for pane in opening.panes]
