"""Projects: directories remembered under a name and a colour."""

import os
import secrets
import zlib
from dataclasses import asdict, dataclass

from sqlalchemy import delete, select, update

from orchestra.errors import NotFound, did_you_mean
from orchestra.store.engine import Transaction
from orchestra.store.schema.workspace import projects
from orchestra.workspace import tabs

COLORS = ("#e5484d", "#f5a623", "#30a46c", "#3b82f6", "#a855f7", "#ec4899", "#14b8a6", "#eab308")


@dataclass(frozen=True, slots=True)
class Project:
    id: str
    site: str
    path: str
    name: str
    color: str
    last_opened_at: int


def all_projects(tx: Transaction, site: str) -> list[Project]:
    """The one opened last comes first."""
    order = projects.c.last_opened_at.desc(), projects.c.id
    return [
        Project(*row) for row in tx.rows(select(projects).where(projects.c.site == site).order_by(*order))
    ]


def find(tx: Transaction, site: str, name: str) -> Project:
    """By id, else by name, else by absolute path."""
    known = all_projects(tx, site)
    path = os.path.realpath(name) if os.path.isabs(name) and "\0" not in name else None
    for field, wanted in (("id", name), ("name", name), ("path", path)):
        if found := next((project for project in known if getattr(project, field) == wanted), None):
            return found
    hint = did_you_mean(name, [project.name for project in known]) or " add_project adds one."
    raise NotFound(f"There is no project {name!r}.{hint}")


def add(tx: Transaction, site: str, path: str, name: str) -> tuple[Project, bool]:
    """The project at `path`, and whether it is new."""
    tabs.lock(tx, site)
    if known := next((project for project in all_projects(tx, site) if project.path == path), None):
        return known, False
    color = COLORS[zlib.crc32(os.fsencode(path)) % len(COLORS)]
    project = Project(f"project-{secrets.token_hex(4)}", site, path, name, color, tx.now())
    tx.insert(projects, asdict(project))
    tx.notify(tabs.CHANGES)
    return project, True


def change(tx: Transaction, project: Project, /, **values: str | int) -> None:
    tx.run(update(projects).where(projects.c.id == project.id).values(**values))
    tx.notify(tabs.CHANGES)


def remove(tx: Transaction, project: Project) -> None:
    tx.run(delete(projects).where(projects.c.id == project.id))
    tx.notify(tabs.CHANGES)
