"""The home, repository and journal of one selftest. Nothing of the user's own is in it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

from orchestra.core import Orchestra
from orchestra.errors import Conflict
from orchestra.home import Home
from orchestra.integrations.selftest.journal import Journal
from orchestra.workers.git.command import Git
from orchestra.workers.processes import with_descendants

_NO_GIT_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


@dataclass(frozen=True)
class Scratch:
    folder: Path
    home: Home
    queue: str

    @classmethod
    def create(cls, folder: Path, database: str | None = None) -> Self:
        home = Home(folder / "home", database or folder / "selftest.db")
        scratch = cls(folder, home, f"selftest-{os.urandom(4).hex()}")
        with scratch.open() as orchestra:
            if others := [name for name in orchestra.queues() if not re.fullmatch(r"selftest-\w{8}", name)]:
                raise Conflict(
                    f"{orchestra.database.engine.label} holds tasks of the queue {others[0]!r}. "
                    "A selftest freezes processes that hold its locks, so give it an empty database."
                )
        scratch.repository.mkdir()
        scratch.git.run("init", "--quiet", "--initial-branch=main")
        author = scratch.git.with_settings("user.name=Selftest", "user.email=selftest@example.invalid")
        author.run("commit", "--quiet", "--allow-empty", "--message=Start")
        scratch.journal.path.touch()
        return scratch

    @property
    def repository(self) -> Path:
        return self.folder / "repository"

    @property
    def git(self) -> Git:
        return Git(self.repository, _NO_GIT_SETTINGS)

    @property
    def journal(self) -> Journal:
        return Journal(self.folder / "journal")

    @property
    def log(self) -> Path:
        return self.folder / "processes.log"

    def open(self) -> Orchestra:
        return Orchestra.open(self.home.database)

    def enter(self) -> None:
        """Make this process, and all that it starts, see the scratch home and no other."""
        for name in list(os.environ):
            if name.startswith(("ORCHESTRA_", "HYPERPANES_", "GIT_")):
                del os.environ[name]
        os.environ.update(self.home.environment() | _NO_GIT_SETTINGS)
        os.chdir(self.repository)

    def descendants(self) -> list[psutil.Process]:
        """What was started from a process that had entered, even if its parents are gone."""
        return with_descendants(lambda one: one.environ().get("ORCHESTRA_HOME") == str(self.home.path))
