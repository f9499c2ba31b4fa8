"""A sandbox's memory and processes. The limits here are small, and every load is bounded."""

import psutil
import pytest

from orchestra import config
from orchestra.workers.sandbox.usage import Usage

from worker_process import drain

HOLD = "python -Sc 'import time; held = b\"x\" * (40 << 20); time.sleep(60)'"
THREADS = "import threading as t, time; [t.Thread(target=time.sleep, args=[60]).start() for _ in range(30)]"


@pytest.fixture(autouse=True)
def _small_limits(programs, home):
    config.set_value(home, "sandbox.memory", "64M")
    config.set_value(home, "sandbox.processes", 24)


@pytest.mark.parametrize(
    ("script", "setup", "named"),
    [
        (f"{HOLD} & {HOLD}", None, "64 MiB of memory"),
        (HOLD, f"{HOLD} &", "64 MiB of memory"),
        ("for f in /tmp/a /dev/shm/a; do head -c 40M /dev/zero >$f; done; sleep 60", None, "sandbox.memory"),
        ("for n in $(seq 30); do setsid sleep 60 & done; wait", None, "24 processes"),
        (f"python -Sc '{THREADS}'", None, "sandbox.processes"),
    ],
    ids=["together", "with-a-service", "files", "processes", "threads"],
)
def test_a_sandbox_over_a_limit_is_ended_and_its_work_is_saved(run, script, setup, named):
    task = run(f"touch work; {script}", setup=setup, expect="dead")
    assert named in task.error and task.history[-1].saved_ref


def test_memory_that_is_shared_or_only_reserved_is_within_the_limit(run):
    program = """import mmap, os, time
reserved, held = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE), b"x" * (30 << 20)
os.fork(), os.fork(), time.sleep(1)"""
    assert run(f"python -Sc '{program}'; cat /proc/self/oom_score_adj").result == "1000\n"


def test_a_landings_check_has_the_limits_too(orchestra, call, repo):
    check = f"{HOLD} & {HOLD}; false"
    goal = call("submit_plan", plan={"name": "g", "task": [{"key": "a", "run": "touch a"}]})
    drain(orchestra.queue(goal["queue"]), cwd=repo, sandbox=True)
    (repo / "orchestra.toml").write_text(f"check = '''{check}'''\n")
    reply = call("land_goal", goalId="g", timeoutMs=120_000)
    assert reply["code"] == "check-failed" and "sandbox.memory" in reply["output"]


def test_the_defaults_are_generous_and_0_is_no_limit(run, home, tmp_path):
    usage = Usage(tmp_path, config.Settings().sandbox)
    assert (usage._memory, usage._processes) == (psutil.virtual_memory().total * 3 // 4, 8192)
    for name in ("memory", "processes"):
        config.set_value(home, f"sandbox.{name}", 0)
    run("head -c 80M /dev/zero >/tmp/a; for n in $(seq 30); do sleep 1 & done; wait")
