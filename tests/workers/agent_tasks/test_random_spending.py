"""Random budgets, job counts, kills and raises, with real workers. BUDGET_SEEDS sets how many seeds run.

The agent writes each request in a journal of its own, so the ledger is compared with what was really spent.
"""

import json
import os
import random
import subprocess
import sys
import time

import pytest

from orchestra import Spec

from support import wait_until

SEEDS = range(int(os.environ.get("BUDGET_SEEDS", 3)))
# A request is 1,000 tokens for each dollar of it, so that either unit can be the limit.
TOKENS_A_DOLLAR = 1000
AGENT = """
import json, os, sys, time
journal, key = sys.argv[1], os.environ["ORCHESTRA_TASK_ID"]
prompt = sys.stdin.read()
costs = json.loads(prompt[prompt.index("[") : prompt.index("]") + 1])
say = lambda **event: print(json.dumps(event), flush=True)
say(type="system", subtype="init", model="own")
with open(journal) as file:
    made = sum(line.startswith(key) for line in file)
for number, cost in list(enumerate(costs))[made:]:
    time.sleep(1)
    with open(journal, "a") as file:
        file.write(f"{key} {cost}\\n")
    block = {"text": "Done."} if number == len(costs) - 1 else {"type": "tool_use", "name": "Bash"}
    usage = {"input_tokens": cost * 1000}
    say(type="assistant", message={"id": str(number), "usage": usage, "content": [block]})
say(type="result", subtype="success", result="Done.")
"""


class Fleet:
    """Worker processes, each with its own number of slots."""

    def __init__(self, cwd, counts):
        self._cwd, self._counts = cwd, counts
        self.workers = [self._start(count) for count in counts]

    def _start(self, count):
        command = [sys.executable, "-P", "-m", "orchestra", "worker", "-q", "q", "--count", str(count)]
        return subprocess.Popen([*command, "--forever"], cwd=self._cwd, stdout=subprocess.DEVNULL)

    def kill(self, index):
        self.workers[index].kill()
        self.workers[index].wait()
        self.workers[index] = self._start(self._counts[index])

    def stop(self):
        for worker in self.workers:
            worker.terminate()
            worker.wait()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_bound_holds_and_the_work_finishes(engine, bench, orchestra, tmp_path, seed):
    chance = random.Random(f"{engine} {seed}")
    (journal := tmp_path / "journal").touch()
    (script := tmp_path / "agent.py").write_text(AGENT)
    price = {"own": {"input": 10**6 / TOKENS_A_DOLLAR, "output": 0}}
    command = [sys.executable, "-I", "-S", str(script), str(journal)]
    bench.set("agents.mine", {"command": command, "stream": "claude", "prices": price})
    counts = [chance.randint(1, 3) for _ in range(chance.randint(1, 2))]
    work = [[chance.randint(1, 3) for _ in range(chance.randint(2, 5))] for _ in range(sum(counts) + 1)]
    specs = [Spec(prompt=json.dumps(costs), agent="mine", isolation="none") for costs in work]
    tasks = [bench.queue.enqueue(spec=spec, goal="g") for spec in specs]
    scope, in_tokens = chance.choice(["goal:g", "queue:q", "day"]), chance.random() < 0.3
    needed, dearest = sum(map(sum, work)), max(map(max, work))
    limits = [*sorted(chance.sample(range(1, needed), 2)), needed]
    # Three lost workers would fail a task.
    kills, unseen = [0, 0, 0], 0
    for _ in range(2):
        kills[chance.randrange(3)] += 1

    def spent():
        return sum(int(line.split()[1]) for line in journal.read_text().splitlines())

    def is_at_rest():
        standings = {bench.state_and_attempts(task)[0] for task in tasks}
        assert not standings & {"failed", "dead"}
        return standings <= {"done", "budget"}

    def set_limit(dollars):
        orchestra.set_budget(
            scope, **({"tokens": dollars * TOKENS_A_DOLLAR} if in_tokens else {"usd": dollars})
        )

    set_limit(0)
    fleet = Fleet(tmp_path, counts)
    try:
        for limit, times in zip(limits, kills, strict=True):
            # A task that has made its last request may still need a run in which to end.
            set_limit(limit if limit < needed else needed + 1)
            for _ in range(times):
                before = spent()
                wait_until(lambda before=before: spent() > before or is_at_rest(), timeout=60)
                time.sleep(chance.random())
                fleet.kill(index := chance.randrange(len(counts)))
                # The answer that each of its agents gets as it dies reaches no ledger.
                unseen += counts[index] * dearest
            if limit < needed and chance.random() < 0.3:
                time.sleep(2 * chance.random())  # The next raise comes while agents run.
            else:
                wait_until(is_at_rest, timeout=90)
                charged = orchestra.budget(scope).usd
                assert 0 <= spent() - charged <= unseen
                assert charged >= limit or all(bench.state_and_attempts(task)[0] == "done" for task in tasks)
            assert orchestra.budget(scope).usd <= limit + sum(counts) * dearest
    finally:
        fleet.stop()
    assert [bench.state_and_attempts(task)[0] for task in tasks] == ["done"] * len(tasks)
    assert spent() == needed
