"""Closing panes that exited long ago, and erasing what is kept of closed ones."""

import json
from collections.abc import Iterator

import psutil

from orchestra.workers.panes.folder import PaneFolder
from orchestra.workers.panes.tree import recall
from orchestra.workers.steering.launch import Launcher
from orchestra.workers.upkeep.files import is_older
from orchestra.workspace import panes


def close_exited(launcher: Launcher, age: float) -> Iterator[str]:
    open_panes = launcher.database.read(panes.open_panes, launcher.site)
    for pane_id, process in launcher.host.processes(pane.id for pane in open_panes).items():
        if process.status == "exited" and _close_if_long_gone(launcher, pane_id, age):
            yield pane_id


def _close_if_long_gone(launcher: Launcher, pane_id: str, age: float) -> bool:
    with launcher.exclusively():
        pane = launcher.database.read(panes.get, launcher.site, pane_id)
        process = launcher.host.processes([pane_id])[pane_id]
        if pane is None or pane.closed_at is not None or process.status != "exited":
            return False
        folder = PaneFolder(launcher.home, pane_id)
        run = folder.find_run()
        # Closing would end what it left running, as under nohup.
        if run and any(map(_is_alive, recall(run.processes))):
            return False
        exited = folder.path / "run.json"
        if process.exit_code is None:
            # It went down with its host, and nothing says when. Its time counts from our first look.
            exited = launcher.home.folder("panes", pane_id) / f"lost-{process.pid}"
            if not exited.exists():
                exited.touch()
        if not is_older(exited, age):
            return False
        launcher.close([pane])
        return True


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def erase(launcher: Launcher, closed: list[str]) -> Iterator[str]:
    for pane_id in closed:
        launcher.forget_launch(pane_id)
        for lock in launcher.home.path.glob(f"views/{pane_id}-*.lock"):
            lock.unlink(missing_ok=True)
        if (folder := PaneFolder(launcher.home, pane_id)).path.exists():
            folder.delete()
            yield pane_id


def tokens_in_recipes(launcher: Launcher) -> set[str]:
    """A goal gets its workers back with the token of whoever last ran it."""
    recipes = launcher.home.path.glob("recipes/goal-*.json")
    return {json.loads(recipe.read_text())["token_id"] for recipe in recipes}
