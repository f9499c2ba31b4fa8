"""Projects. Everyone may list them, and only a caller without a scope may change them."""

import os
import re
from pathlib import Path

from orchestra.errors import InvalidInput
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import Reply, RequestId, tool
from orchestra.integrations.tools.panes.lifecycle import Label
from orchestra.integrations.tools.panes.tabs import Title
from orchestra.org.authority import Right
from orchestra.store.engine import Transaction
from orchestra.workers.git.command import Git
from orchestra.workspace import projects
from orchestra.workspace.projects import Project
from orchestra.workspace.spec import Text


def _view(project: Project) -> Reply:
    shown = {name: getattr(project, name) for name in ("id", "path", "name", "color")}
    return {**shown, "lastOpenedAt": project.last_opened_at}


@tool("workspace", Right.READ)
def list_projects(call: Call) -> Reply:
    """List the remembered directories, most recently opened first. open_pane takes one as `project`."""
    return {"projects": list(map(_view, call.database.read(projects.all_projects, call.services.site)))}


@tool("workspace", Right.WRITE)
def add_project(call: Call, dir: Text, request_id: RequestId = None) -> Reply:
    """Remember a directory as a project. Adding it again changes nothing."""
    call.caller.require_unscoped("Adding a project")
    path = call.path("dir", dir)
    if not dir or not os.path.isdir(path):
        raise InvalidInput(f"{dir!r} is not a directory. Give one that exists.")
    path = path.resolve()
    name = _origin_name(path) or path.name or str(path)

    def add(tx: Transaction) -> Reply:
        project, added = projects.add(tx, call.services.site, str(path), name)
        return {"added": added, "project": _view(project)}

    return call.once(request_id, add)


def _origin_name(path: Path) -> str | None:
    if not (path / ".git").exists():
        return None
    url = Git(path).config(r"^remote\.origin\.url$").get("remote.origin.url", "")
    return re.split("[/:]", url.rstrip("/"))[-1].removesuffix(".git")


def _change(call: Call, project: str, /, **values: str) -> Reply:
    call.caller.require_unscoped("Changing a project")
    call.database.write(
        lambda tx: projects.change(tx, projects.find(tx, call.services.site, project), **values)
    )
    return {}


@tool("workspace", Right.WRITE)
def rename_project(call: Call, id: str, name: Title) -> Reply:
    """Change a project's name."""
    return _change(call, id, name=name)


@tool("workspace", Right.WRITE)
def recolor_project(call: Call, id: str, color: Label) -> Reply:
    """Change the colour that a project gives its new panes."""
    return _change(call, id, color=color)


@tool("workspace", Right.WRITE, destructive=True)
def remove_project(call: Call, id: str) -> Reply:
    """Forget a project. Its directory and its panes stay."""
    call.caller.require_unscoped("Removing a project")
    call.database.write(lambda tx: projects.remove(tx, projects.find(tx, call.services.site, id)))
    return {}
