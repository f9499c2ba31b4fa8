"""The temporary home, repositories and journal of one selftest. They hold nothing of the user's."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import psutil

from orchestra.core import Orchestra
from orchestra.errors import Conflict
from orchestra.home import Home
from orchestra.workers.git.command import Git
from orchestra.workers.plans import new_goal
from orchestra.workers.process.trees import with_descendants


class Entry(NamedTuple):
    """One line. Its place in the file is its time.

    adding GRAPH SIZE, added GRAPH SIZE: before and after an enqueue.
    started KEY TOKEN FILES..., wrote KEY TOKEN, finished KEY TOKEN: an attempt's command.
    refused KEY TOKEN VERB, accepted KEY TOKEN VERB: a write under a lease that was known to be lost.

    submitting GRAPH SIZE KEYS..., submitted GRAPH SIZE KEYS...: before and after a goal's plan is submitted.
    began KEY TOKEN FILES..., edited or repaired KEY TOKEN, ended KEY TOKEN: a run of a goal's task.
    passed TREE 0, failed TREE 0: a run of the check. A pass in a landing has a 1.
    landing GOAL 0, and then landed GOAL 0 or unlanded GOAL 0 WHY...: a landing.
    committing KEY 0 [AMENDED], and then committed KEY 0 FILES... or uncommitted KEY 0: the user's commit.
    """

    kind: str
    name: str
    number: int
    rest: tuple[str, ...] = ()


@dataclass(frozen=True)
class Journal:
    """What producers and tasks say that they did. It is a plain file, independent of the queue."""

    path: Path

    def write(self, kind: str, name: str, number: int, *rest: str) -> None:
        with self.path.open("ab", buffering=0) as file:
            file.write(f"{' '.join([kind, name, str(number), *rest])}\n".encode())

    def read(self) -> list[Entry]:
        # The last may be in the middle of being written.
        lines = (line.split() for line in self.path.read_text().split("\n")[:-1])
        return [Entry(kind, name, int(number), tuple(rest)) for kind, name, number, *rest in lines]

    def count(self, *kinds: str) -> int:
        text = b"\n" + self.path.read_bytes()
        return sum(text.count(f"\n{kind} ".encode()) for kind in kinds)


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
        """Every process started after `enter`, even if its parents have exited."""
        return with_descendants(lambda one: one.environ().get("ORCHESTRA_HOME") == str(self.home.path))
