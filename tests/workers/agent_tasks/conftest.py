import contextlib
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestra import Spec, config
from orchestra.integrations.caller_context import CallerContext
from orchestra.integrations.tools.core.call import Services
from orchestra.integrations.tools.core.dispatch import invoke
from orchestra.integrations.tools.core.views import as_json
from orchestra.org import tokens
from orchestra.org.authority import Caller
from orchestra.queue import admission, reservations
from orchestra.queue.accounts import Account
from orchestra.queue.budgets import Usage
from orchestra.queue.claimed import AttemptResult, ClaimedTask, record_result
from orchestra.queue.task import Outcome
from orchestra.queue.worker_registry import this_host
from orchestra.workers import Worker
from orchestra.workers.process import bwrap


class Bench:
    """A queue of tasks for the stand-in agent, in one repository."""

    def __init__(self, orchestra, repo, name="q"):
        self.orchestra, self.repo, self.queue = orchestra, repo, orchestra.queue(name)
        self.services = Services(orchestra)

    def add(self, script, *, attempts=3, after=(), goal=None, **spec):
        spec = Spec(**{"prompt": f"Do it. [[agent: {script}]]", "agent": "stand-in", **spec})
        return self.queue.enqueue(spec=spec, max_attempts=attempts, depends_on=after, goal=goal)

    def worker(self, **options):
        return Worker(self.queue, **{"cwd": self.repo, "retry_delay": 0, **options})

    def drain(self, **options):
        self.worker(**options).run()

    @contextlib.contextmanager
    def working(self, **options):
        worker = self.worker(**options)
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(worker.run)
            try:
                yield running
            finally:
                worker.stop()
            running.result()

    def claim(self, accounts=("",), queue="q", price=None, **offered):
        """As a worker would for an agent, with no process."""
        own = [Account(this_host(), "stand-in", one) for one in accounts]
        offer = admission.Offer(own, prices={"stand-in": price}, **offered)
        claimed = self.orchestra.database.write(admission.claim, queue, "w", None, lambda _: offer)
        return claimed and ClaimedTask(self.orchestra.database, claimed[0], 30, 0, claimed[1])

    def left_for(self, job):
        return self.orchestra.database.write(reservations.funds, job.grant.payers).left

    def finish(self, job, outcome="done", usd=None, tokens=None, **more):
        job.usage = Usage(usd, tokens)
        return self.orchestra.database.write(
            record_result, job, AttemptResult(Outcome(outcome), "Why.", **more), 0
        )

    def token_of(self, task):
        return tokens.for_attempt(self.orchestra.home.root_token(), self.orchestra.task(task), Caller())

    def call(self, tool, /, *, token=None, at=None, bridge=None, **arguments):
        origin = CallerContext(
            token or self.orchestra.home.root_token(), str(at or self.repo), dict(os.environ)
        )
        return json.loads(as_json(invoke(self.services, origin, tool, arguments, client=bridge)))

    def submit(self, *tasks, **plan):
        reply = self.call(
            "submit_plan", plan={"name": "goal", "agent": "stand-in", "task": list(tasks), **plan}
        )
        assert reply["ok"], reply
        self.queue = self.orchestra.queue(reply["queue"])
        return reply

    def set(self, key, value):
        config.set_value(self.orchestra.home, key, value)

    def outcomes(self, task):
        return [attempt.outcome for attempt in self.orchestra.task(task).history]

    def state_and_attempts(self, task):
        task = self.orchestra.task(task)
        return task.waiting or task.state, task.attempts


@pytest.fixture
def bench(orchestra, repo):
    bench = Bench(orchestra, repo)
    with contextlib.closing(bench.services):
        yield bench


@pytest.fixture
def sandbox(home, tmp_path, monkeypatch):
    if not (program := shutil.which("bwrap", path=os.defpath)):
        pytest.skip("bubblewrap is not installed")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/bwrap").symlink_to(program)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{tmp_path / 'bin'}")
    if problem := bwrap.problem():
        pytest.skip(str(problem))
