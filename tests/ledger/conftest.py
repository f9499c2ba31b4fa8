import pytest

from orchestra import Spec, config
from orchestra.workers import Worker


class Bench:
    """A queue of tasks for the stand-in agent, in one repository."""

    def __init__(self, orchestra, repo, name="q"):
        self.orchestra, self.repo, self.queue = orchestra, repo, orchestra.queue(name)

    def add(self, script, *, attempts=3, after=(), goal=None, **spec):
        spec = Spec(**{"prompt": f"Do it. [[agent: {script}]]", "agent": "stand-in", **spec})
        return self.queue.enqueue(spec=spec, max_attempts=attempts, depends_on=after, goal=goal)

    def worker(self, **options):
        return Worker(self.queue, **{"cwd": self.repo, "retry_delay": 0, **options})

    def drain(self, **options):
        self.worker(**options).run()

    def set(self, key, value):
        config.set_value(self.orchestra.home, key, value)

    def outcomes(self, task):
        return [attempt.outcome for attempt in self.orchestra.task(task).history]

    def standing(self, task):
        task = self.orchestra.task(task)
        return task.waiting or task.state, task.attempts


@pytest.fixture
def bench(orchestra, repo):
    return Bench(orchestra, repo)
