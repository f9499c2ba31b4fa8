"""Every way in which an agent's attempt ends has its own name, and a ceiling."""

from pathlib import Path

import pytest

from orchestra import Orchestra, Spec
from orchestra.queue import expiry
from orchestra.queue.retry_limits import RETRY_LIMITS
from orchestra.workers.checks.failures import Failure

from support import git, wait_until
from worker_process import WorkerProcess


@pytest.mark.parametrize(
    ("script", "spec", "outcomes", "state_and_attempts"),
    [
        ("fail No idea.", {}, ["agent-failed"] * 2, ("dead", 2)),
        ("say All done.", {}, ["no-change"] * 2, ("dead", 2)),
        ("write bad x", {"check": "echo error: 429; test ! -f bad"}, ["check-failed"] * 2, ("dead", 2)),
        ("sleep 600", {"timeout": 0.3}, ["timeout"] * 2, ("dead", 2)),
        ("write a a", {"setup": "exit 4"}, ["setup-failed"] * 3, ("failed", 0)),
        ("crash", {}, ["crash"] * 3, ("failed", 0)),
        ("no-login", {}, ["no-login"] * 3, ("failed", 0)),
        (
            "on-attempt 1 no-network; on-attempt 2 no-credit; write a a",
            {},
            ["no-network", "no-credit", "done"],
            ("done", 1),
        ),
    ],
)
def test_a_verdict(bench, script, spec, outcomes, state_and_attempts):
    task = bench.add(script, attempts=2, **spec)
    bench.drain()
    assert (bench.outcomes(task), bench.state_and_attempts(task)) == (outcomes, state_and_attempts)


def test_a_red_base_is_tried_once_and_can_be_mended(engine, bench, orchestra, repo, home, tmp_path):
    check = f'echo >> {tmp_path}/runs; test -f mended || echo "FAILED $PWD/old"; cat new; test -f mended'
    check = check.replace("cat new", "cat new 2>/dev/null")
    blameless = bench.add("write a a", check=check, attempts=2)
    careless = bench.add("write new FAILED new", check=check, attempts=1)
    mender = bench.add("write a a; on-attempt 2 write mended yes", check=check, attempts=2)
    bench.drain()

    assert (bench.outcomes(blameless), bench.state_and_attempts(blameless)) == (
        ["base-failing"] * 2,
        ("failed", 0),
    )
    assert "without this task's work" in orchestra.why(blameless).reason
    assert bench.outcomes(careless) == ["check-failed"]
    assert (bench.outcomes(mender), bench.state_and_attempts(mender)) == (
        ["base-failing", "done"],
        ("done", 1),
    )
    # Once for each attempt, once on the base, and once more before the careless agent is blamed.
    assert len((tmp_path / "runs").read_text()) == 5 + 1 + 1
    assert len(git(repo, "worktree", "list").split("\n")) == 1 and not list(home.path.glob("attempts/*/*"))


def test_a_failure_is_old_whatever_its_times_and_tallies():
    def found(*lines, code=1):
        return Failure.of(code, "\n".join(lines), Path("/tree"))

    base = found("F..", "FAILED /tree/a.py:10 test_1", "=== 1 failed, 2 passed in 0.31s ===")
    assert found("F...", "FAILED /tree/a.py:12 test_1", "== 1 failed, 3 passed in 1.2s ==").adds_nothing_to(
        base
    )
    assert not found("FAILED /tree/a.py:10 test_1", "FAILED /tree/a.py:10 test_2").adds_nothing_to(base)
    assert not found("FAILED /tree/a.py:10 test_1", code=2).adds_nothing_to(base)
    assert not found().adds_nothing_to(base)


def test_a_conflict_goes_to_the_agent_and_markers_fail_it(bench, orchestra, repo, tmp_path):
    sides = [
        bench.queue.enqueue(spec=Spec(run=f"echo {side} > 'both é.txt'; touch {side}", isolation="worktree"))
        for side in ("left", "right", "third")
    ]
    script = f"write other x; save-prompt {tmp_path}/brief; on-attempt 2 write 'both é.txt' settled"
    task = bench.add(script, after=sides)
    bench.drain()

    done = orchestra.task(task)
    assert bench.outcomes(task) == ["conflict", "done"]
    assert done.history[0].error == "Conflict markers are left in: both é.txt"
    assert "\n- both é.txt\n" in (tmp_path / "brief").read_text()
    assert git(repo, "show", f"{done.commit}:both é.txt") == "settled"
    for side in sides:
        git(repo, "merge-base", "--is-ancestor", orchestra.task(side).commit, done.commit)


def test_every_free_ending_has_a_ceiling_that_a_retry_resets(engine, clock, bench, orchestra):
    for outcome in RETRY_LIMITS.keys() - {"question"}:
        task, ceiling = bench.add("", attempts=2), RETRY_LIMITS[outcome] or 2
        for _ in range(2):
            runs = 0
            while job := bench.claim():
                runs += 1
                bench.finish(job, outcome)
                clock.advance(601)
            assert (runs, bench.state_and_attempts(task)) == (ceiling, ("failed", 0)), outcome
            orchestra.retry(task)
        orchestra.cancel(task)


def test_an_expired_lease_spends_a_plain_tasks_attempt_and_not_an_agents(engine, clock, bench, orchestra):
    task, plain = bench.add("", attempts=1), orchestra.queue("plain").enqueue(max_attempts=1)
    assert bench.claim() and orchestra.queue("plain").claim("w")
    clock.advance(31)
    assert orchestra.queue("plain").claim("w") == [] and bench.state_and_attempts(plain) == ("dead", 1)
    orchestra.database.write(expiry.abandon, bench.claim().lease)
    assert bench.state_and_attempts(task) == ("queued", 0) and bench.claim()
    clock.advance(31)
    assert not bench.claim()
    assert (bench.outcomes(task), bench.state_and_attempts(task)) == (["expired"] * 3, ("failed", 0))


def test_a_usage_limit_holds_every_task_until_its_reset_across_restarts(engine, clock, bench, orchestra):
    tasks = [bench.add("") for _ in range(3)]
    for account, seconds in (("a", 7200), ("b", 3600)):
        job = bench.claim("ab")
        assert job.grant.account.folder == account
        bench.finish(job, "usage-limit", resets_at=clock() + seconds)
    with Orchestra.open(clock=clock) as bench.orchestra:
        assert not bench.claim("ab")
        assert [bench.state_and_attempts(task) for task in tasks] == [("cooldown", 0)] * 3
        assert "1h00m more" in orchestra.why(tasks[0]).reason
        assert not bench.call("wait_tasks", taskIds=[tasks[0].id], timeoutMs=0)["settled"]
        # A worker with an account of its own need not wait.
        assert bench.finish(bench.claim("c")) == "done"
        clock.advance(3601)
        assert bench.claim("ab").grant.account.folder == "b"
        assert not bench.claim("a")
        orchestra.retry(next(task for task in bench.queue.tasks() if task.waiting == "cooldown"))
        assert bench.claim("a")


def test_the_settings_accounts_are_used_in_order(bench, orchestra):
    bench.set("agents.stand-in.accounts", ["~/first", "~/second"])
    tasks = [bench.add("on-account first usage-limit 3600; write a a") for _ in range(2)]
    bench.drain()
    assert sorted(map(bench.outcomes, tasks)) == [["done"], ["usage-limit", "done"]]


def test_a_killed_worker_costs_no_attempt_and_loses_neither_work_nor_spend(bench, orchestra, repo, tmp_path):
    task = bench.add(
        f"append a line; on-attempt 1 write {tmp_path}/began x; on-attempt 1 sleep 600", attempts=1
    )
    with WorkerProcess(tmp_path / "runner.log", "--queue=q", cwd=repo) as runner:
        try:
            wait_until(lambda: (tmp_path / "began").exists() and orchestra.budget(f"task:{task.id}").runs)
        finally:
            runner.kill()
    bench.drain()
    assert (bench.outcomes(task), bench.state_and_attempts(task)) == (["expired", "done"], ("done", 1))
    receipt = orchestra.receipt(task)
    assert git(repo, "show", f"{receipt.commit}:a") == "line\nline"
    assert (receipt.runs, receipt.cost_usd, receipt.unpriced_runs) == (2, 0.01, 1)


def test_spawned_workers_share_their_accounts(bench, orchestra):
    task = bench.queue.enqueue("[[agent: on-account a usage-limit 3600; write a a]]")
    bench.call("spawn_workers", queue="q", agent="stand-in", isolation="worktree", accounts=["a", "b"])
    wait_until(lambda: orchestra.task(task).state == "done")
    assert bench.outcomes(task) == ["usage-limit", "done"]


def test_the_base_check_has_resources_of_its_own(bench, tmp_path):
    listen = (
        "import os, socket, time; s = socket.create_server(('127.0.0.1', int(os.environ['ORCHESTRA_PORT'])))"
    )
    setup = (
        f"python -c \"{listen}; open('up', 'w'); time.sleep(600)\" & until test -e up; do sleep 0.05; done"
    )
    check = f"echo $ORCHESTRA_PORT $ORCHESTRA_SLOT $ORCHESTRA_CACHE_DIR | tr -d ' ' >>{tmp_path}/seen; false"
    task = bench.add("write a a", attempts=1, setup=setup, check=check, timeout=60)
    bench.drain()
    assert bench.outcomes(task) == ["base-failing"]
    seen = (tmp_path / "seen").read_text().split()
    assert seen[0][:5] != seen[-1][:5] and seen[0][5:] != seen[-1][5:]


def test_a_new_failure_does_not_hide_behind_an_old_one(bench):
    check = "echo 'FAILED a.py::t[1]'; test ! -e a || echo 'FAILED a.py::t[2]'; false"
    task = bench.add("write a a", attempts=1, check=check)
    bench.drain()
    assert bench.outcomes(task) == ["check-failed"]


@pytest.mark.parametrize("in_goal", [False, True])
def test_secret_values_of_env_are_masked_in_errors_and_results(bench, orchestra, in_goal):
    env = {"API_KEY": "hunter2-abc", "DB": "postgres://me:s3cr3tpw@db/x", "MODE": "production"}
    say = 'echo "$API_KEY $DB $MODE"'
    check = f"test ! -e a || {{ {say}; false; }}"
    failing = {"prompt": "[[agent: write a a]]", "check": check, "env": env}
    passing = {"run": f'touch b; {say} > "$ORCHESTRA_RESULT_FILE"', "env": env}
    if in_goal:
        bench.submit({"key": "a", "max_attempts": 1, **failing}, {"key": "b", **passing})
    else:
        bench.add("", attempts=1, **failing)
        bench.add("", prompt=None, agent=None, **passing)
    bench.drain()
    failed, done = (orchestra.task(task) for task in bench.queue.tasks())
    shown = "*** postgres://me:***@db/x production"
    assert shown in failed.error and shown in done.result
    assert "hunter2" not in str([failed.error, failed.history, done.history])
