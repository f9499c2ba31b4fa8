"""The home, repositories and journal of one selftest. Nothing of the user's own is in it."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import psutil

from orchestra.core import Orchestra
from orchestra.errors import Conflict
from orchestra.home import Home
from orchestra.integrations.selftest.journal import Journal
from orchestra.workers.git.command import Git
from orchestra.workers.plans import new_goal
from orchestra.workers.process.trees import with_descendants

_NO_GIT_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
AUTHOR = ("user.name=Selftest", "user.email=selftest@example.invalid")
_OUR_QUEUES = re.compile(r"selftest-\w{8}(-\w{6})?")
_PROJECT_FILES = {"log": "# Log\n", "list": "all:\n", "first.seat": "0\n"}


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
            if others := [name for name in orchestra.queues() if not _OUR_QUEUES.fullmatch(name)]:
                raise Conflict(
                    f"{orchestra.database.engine.label} holds tasks of the queue {others[0]!r}. "
                    "A selftest freezes processes that hold its locks, so give it an empty database."
                )
        for git, files in ((scratch.git, {}), (scratch.project_git, _PROJECT_FILES)):
            git.directory.mkdir()
            for name, text in files.items():
                (git.directory / name).write_text(text)
            git.run("init", "--quiet", "--initial-branch=main")
            git.run("add", "--all")
            git.with_settings(*AUTHOR).run("commit", "--quiet", "--allow-empty", "--message=Start")
        # Git cannot keep a commit and a merge in one checkout apart, and the user commits during landings.
        scratch.project_git.run("checkout", "--quiet", "--detach")
        scratch.journal.path.touch()
        return scratch

    @property
    def repository(self) -> Path:
        return self.folder / "repository"

    @property
    def git(self) -> Git:
        return Git(self.repository, _NO_GIT_SETTINGS)

    @property
    def project(self) -> Path:
        """The repository of the goals."""
        return self.folder / "project"

    @property
    def project_git(self) -> Git:
        return Git(self.project, _NO_GIT_SETTINGS)

    @cached_property
    def goal_queue(self) -> str:
        """All the goals have one name, and so one queue."""
        return new_goal(self.queue, self.project, self.project_git.commit_id("HEAD")).queue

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
