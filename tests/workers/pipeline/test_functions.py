import json
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import anyio
import pytest
from pydantic import BaseModel

from orchestra import Conflict, InvalidInput
from orchestra.workers import Pipeline, StepFailed, StepWaiting, Worker
from orchestra.workers.pipeline.graph import Graph
from orchestra.workers.process.daemon import SERVER

from support import git


@dataclass
class Release:
    day: date
    files: dict[int, Path]


class Notes(BaseModel):
    tags: set[str]


@pytest.fixture
def flow():
    return Pipeline("hello")


@pytest.fixture
def calls():
    return []


@pytest.fixture
def length(flow, calls):
    @flow.task
    def length(word: str) -> int:
        calls.append(word)
        return len(word)

    return length


@pytest.fixture
def total(flow):
    @flow.task
    async def total(sizes: list[int]) -> int:
        await anyio.sleep(0)
        return sum(sizes)

    return total


@pytest.fixture
def split(flow):
    @flow.task
    def split(text: str, by: str | None = None) -> list[str]:
        return text.split(by)

    return split


def test_it_runs_without_a_server_and_resumes(engine, flow, length, total, calls, home):
    assert flow.run(total(length.map(["hello", "world"])), jobs=4) == 10
    assert flow.run(total(length.map(["hello", "big", "world"]))) == 13
    assert sorted(calls) == ["big", "hello", "world"]
    assert SERVER.pid(home) is None


def test_map_over_a_step(flow, length, total, split, calls):
    assert flow.run(length.map(split("a bbb a cc"))) == [1, 3, 1, 2]
    assert flow.run(total(length.map(split("a bbb a cc")))) == 7
    assert flow.run(total(length.map(split("")))) == 0
    assert sorted(calls) == ["a", "a", "bbb", "cc"]


def test_fan_outs_nest_and_resume(flow, length, total, split, calls):
    for _ in range(2):
        sums = flow.each(split("a bb;ccc;", ";"), lambda line: total(length.map(split(line))))
        assert flow.run(flow.gather([sums, total(sums)])) == [[3, 3, 0], 6]
    assert len(calls) == 3


def test_equal_calls_are_separate_steps(flow, length, calls):
    for _ in range(2):
        assert flow.run(length.map(["a", "a", "a"])) == [1, 1, 1]
    assert len(calls) == 3


def test_steps_run_side_by_side(flow):
    together = threading.Barrier(3, timeout=60)

    @flow.task
    def meet(_: int) -> int:
        return together.wait()

    assert sorted(flow.run(meet.map(range(3)), jobs=3)) == [0, 1, 2]


def test_a_chain_may_be_deeper_than_the_stack(flow):
    @flow.task
    def more(number: int) -> int:
        return number + 1

    step = 0
    for _ in range(1100):
        step = more(step)
    nodes = Graph([step]).grow()
    assert [node.after for node in nodes[1:]] == [[node.key] for node in nodes[:1099]]


def test_annotations_give_the_types_and_storage_is_json(flow, orchestra):
    @flow.task
    def release(day: date, *files: Path) -> Release:
        return Release(day, dict(enumerate(files)))

    @flow.task
    def notes(releases: dict[str, Release], **more: bytes) -> Notes:
        return Notes(tags={f"{releases['new'].day:%b}", releases["new"].files[0].suffix, more["x"].decode()})

    made = release(date(2027, 1, 2), Path("é.txt"))
    assert flow.run(notes({"new": made}, x=b"y")) == Notes(tags={"Jan", ".txt", "y"})
    assert flow.run(made) == Release(date(2027, 1, 2), {0: Path("é.txt")})
    stored = orchestra.goal("hello")[0]
    arguments = {"day": "2027-01-02", "files": ["é.txt"]}
    assert json.loads(stored.payload) == {"function": "release", "arguments": arguments}
    assert json.loads(stored.result) == {"day": "2027-01-02", "files": {"0": "é.txt"}}


def test_a_failed_step_is_named_and_the_next_run_retries_only_it(engine, flow, total, split):
    tried, broken = [], {"b"}

    @flow.task
    def fragile(word: str) -> int:
        tried.append(word)
        return 1 // (word not in broken)

    with pytest.raises(StepFailed, match=r"step fragile-\w+ failed. ZeroDivisionError") as raised:
        flow.run(total(fragile.map(split("a b c"))))
    assert "return 1 // (word" in str(raised.value)
    assert '{"word": "b"}' in str(raised.value)
    assert raised.value.task.attempts == 1
    broken.clear()
    assert flow.run(total(fragile.map(split("a b c")))) == 3
    assert sorted(tried) == ["a", "b", "b", "c"]


def test_attempts_can_be_raised_between_runs(flow):
    tried = []

    def flaky() -> int:
        tried.append(1)
        if len(tried) < 4:
            raise OSError("busy")
        return 7

    with pytest.raises(StepFailed):
        flow.run(flow.task(flaky)())
    assert flow.run(flow.task(max_attempts=5)(flaky)(), retry_delay=0) == 7


def test_rerun_and_fresh(flow, length, total, split, calls):
    def run(**options):
        calls.clear()
        assert flow.run(total(length.map(split("a bb"))), **options) == 3
        return len(calls)

    counts = [run(), run(), run(rerun=["total"]), run(rerun="length"), run(rerun=["split"]), run(fresh=True)]
    assert counts == [2, 0, 0, 2, 2, 2]
    with pytest.raises(InvalidInput, match="Did you mean 'length'"):
        run(rerun=["lenght"])


def test_what_another_run_left_is_not_run(flow, length, calls, orchestra):
    @flow.task
    def halt() -> str:
        orchestra.queue(*orchestra.queues()).pause()
        return "old"

    with pytest.raises(StepWaiting, match="is paused"):
        flow.run(length(halt()))
    orchestra.queue(*orchestra.queues()).resume()
    assert (flow.run(length("new")), calls) == (3, ["new"])
    assert (flow.run(length(halt())), calls) == (3, ["new", "old"])


def test_functions_need_no_first_commit(flow, length, tmp_path):
    git(tmp_path, "init", "-q")
    assert flow.run(length("new")) == 3
    with pytest.raises(InvalidInput, match="no commit yet"):
        flow.run(flow.shell("true"))


def test_one_run_at_a_time(flow, length):
    @flow.task
    def inner() -> str:
        with pytest.raises(Conflict) as raised:
            flow.run(length("a"))
        return str(raised.value)

    assert "running here already" in flow.run(inner())


def test_mistakes_are_named(flow, length):
    @flow.task
    def wrong() -> int:
        return "many"

    @flow.task
    def lock(_: threading.Thread) -> None: ...

    for mistake, words in [
        (lambda: length(object()), "'word' of length cannot be stored as JSON"),
        (lambda: length(), "missing a required argument"),
        (lambda: f"{length('a')}", "no value until it runs"),
        (lambda: flow.shell("echo " + str(length("a"))), "no value until it runs"),
        (lambda: length.map("word"), "needs a list"),
        (lambda: flow.run(length), "takes a step"),
        (lambda: flow.task(name="length")(len), "Two functions"),
        (lambda: flow.shell("true", chek="x"), "Did you mean 'check'"),
        (lambda: flow.shell("true", after="a"), "only come after steps"),
        (lambda: flow.run(lock(1)), "annotations of lock"),
    ]:
        with pytest.raises(InvalidInput, match=words):
            mistake()
    for step, words in [
        (wrong(), "result of wrong does not fit"),
        (length(3), "'word' of length does not fit"),
        (length.map(length("a")), "needs a list, and length gives int"),
    ]:
        with pytest.raises(StepFailed, match=words):
            flow.run(step)


KILLED = """
import os, signal, sys
from orchestra.workers import Pipeline

flow = Pipeline("killed")

@flow.task
def words(tags: set[str]) -> list[str]:
    return sorted(tags)

@flow.task
def shout(word: str) -> str:
    print(word, flush=True)
    if word == "b" and sys.argv[1:]:
        os.kill(os.getpid(), signal.SIGKILL)
    return word.upper()

print(*flow.run(shout.map(words({"a", "b", "c"})), jobs=1, lease=1))
"""


def test_it_resumes_after_sigkill():
    killed = subprocess.run([sys.executable, "-c", KILLED, "die"], capture_output=True, text=True)
    assert (killed.returncode, killed.stdout) == (-signal.SIGKILL, "a\nb\n"), killed.stderr
    again = subprocess.run([sys.executable, "-c", KILLED], capture_output=True, text=True)
    assert sorted(again.stdout.splitlines()) == ["A B C", "b", "c"], again.stderr


@pytest.mark.parametrize("kind", [{"handler": ["true"]}, {"agent": "stand-in"}])
def test_only_its_own_program_runs_a_function_step(orchestra, kind):
    def run():
        flow = Pipeline("p")
        return flow.run(flow.task(name="double")(lambda _: 2)(flow.approval("Go on?")))

    with pytest.raises(StepWaiting) as waiting:
        run()
    orchestra.approve(waiting.value.task)
    (step,) = (task for task in orchestra.goal("p") if task.kind == "function")
    why = orchestra.why(step)
    assert "Run that program again" in why.reason and why.fix is None
    with pytest.raises(InvalidInput, match="Run its Python program again"):
        Worker(orchestra.queue(step.queue), kind.get("handler"), agent=kind.get("agent")).run()
    assert run() == 2
