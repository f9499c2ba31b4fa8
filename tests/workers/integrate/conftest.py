import contextlib
import json
import os
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestra.integrations.caller_context import CallerContext
from orchestra.integrations.tools.core.call import Services
from orchestra.integrations.tools.core.dispatch import invoke
from orchestra.integrations.tools.core.views import as_json
from orchestra.queue import branches
from orchestra.workers import Worker
from orchestra.workers.process import bwrap

from support import git, wait_until

BWRAP, NO_SANDBOX = shutil.which("bwrap"), bwrap.problem()


class Goal:
    """The goal `g`, with workers in this process."""

    def __init__(self, orchestra, repo, folder):
        self.orchestra, self.repo, self.folder = orchestra, repo, folder
        self.services = Services(orchestra)
        folder.mkdir()

    def call(self, tool, /, **arguments):
        origin = CallerContext(self.orchestra.home.root_token(), str(self.repo), dict(os.environ))
        return json.loads(as_json(invoke(self.services, origin, tool, arguments)))

    def submit(self, tasks=None, given=None, **plan):
        """Each task is a command, a table, or a list of the stand-in agent's directives."""
        if tasks:
            self.plan = {
                "name": "g",
                "agent": "stand-in",
                "task": [_table(*one) for one in tasks.items()],
                **plan,
            }
        reply = self.call("submit_plan", plan=self.plan, **(given or {}))
        assert reply["ok"], reply
        self.queue = self.orchestra.queue(reply["queue"])
        return self

    def run(self, count=1, **options):
        Worker(self.queue, **{"count": count, "cwd": self.repo, "retry_delay": 0, **options}).run()
        return self

    @contextlib.contextmanager
    def running(self, count=1):
        worker = Worker(self.queue, count=count, cwd=self.repo, retry_delay=0)
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(worker.run)
            try:
                yield
                running.result(120)
            finally:
                worker.stop()

    def land(self, **arguments):
        return self.call("land_goal", goalId="g", **arguments)

    def __getitem__(self, key):
        return self.orchestra.task(f"g/{key}")

    def outcomes(self, key):
        return [attempt.outcome for attempt in self[key].history]

    def runs(self, key):
        return self.orchestra.receipt(self[key]).runs

    @property
    def branch(self):
        return self.orchestra.database.read(branches.require, "g.1")

    def subjects(self, revision="goal/g.1"):
        return git(self.repo, "log", "--reverse", "--format=%s", revision).splitlines()[1:]

    def show(self, path, revision="goal/g.1"):
        return git(self.repo, "show", f"{revision}:{path}")

    def files(self, revision="goal/g.1"):
        return set(git(self.repo, "ls-tree", "-r", "--name-only", revision).split()) - {"README.md"}

    def commit(self, name, text="x\n", *flags):
        (self.repo / name).write_text(text)
        git(self.repo, "add", name)
        git(self.repo, "commit", "-qm", name, *flags)

    # Signals between a test and its tasks' shells.

    def say(self, name):
        return f"echo >>{shlex.quote(str(self.folder / name))}"

    def wait(self, name):
        return f"until test -e {shlex.quote(str(self.folder / name))}; do sleep 0.02; done"

    def signal(self, name):
        (self.folder / name).touch()

    def count(self, name):
        return len((self.folder / name).read_text()) if (self.folder / name).exists() else 0

    def hear(self, name, times=1):
        wait_until(lambda: self.count(name) >= times)


def _table(key, task):
    table = task if isinstance(task, dict) else {"run" if isinstance(task, str) else "prompt": task}
    if isinstance(table.get("prompt"), list):
        table = {**table, "prompt": f"Do {key}. [[agent: {'; '.join(table['prompt'])}]]"}
    return {"key": key, "title": key, **table}


@pytest.fixture
def sandbox(home, tmp_path, monkeypatch, search_path):
    if NO_SANDBOX:
        pytest.skip(NO_SANDBOX)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/bwrap").symlink_to(BWRAP)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{search_path}")


@pytest.fixture
def goal(orchestra, repo, tmp_path):
    goal = Goal(orchestra, repo, tmp_path / "signals")
    with contextlib.closing(goal.services):
        yield goal
