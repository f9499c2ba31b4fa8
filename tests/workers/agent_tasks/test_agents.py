"""Tasks that the stand-in agent really runs."""

import io
import json
import os

import pytest

from orchestra import InvalidInput, Spec
from orchestra.testing import agent as stand_in

from support import git, wait_until


def test_a_prompt_runs_in_a_worktree_and_leaves_a_receipt(engine, bench, orchestra, repo):
    script = "write a.txt hi; write tests/test_a.py pass; ask rm -rf x; cost 0.25; say Added a."
    first = bench.add(script, check="test -f a.txt")
    gate = bench.queue.enqueue(spec=Spec(approval="Ship it?"), depends_on=[first])
    last = bench.add("write b.txt hi; cost unknown", after=[gate])
    bench.drain()
    assert (bench.state_and_attempts(gate), bench.queue.claim("anyone")) == (("approval", 0), [])
    orchestra.approve(gate)
    bench.drain()

    receipt, done = orchestra.receipt(first), orchestra.task(first)
    assert (receipt.commit, receipt.files, receipt.insertions) == (done.commit, 2, 2)
    assert (receipt.verified, receipt.cost_usd, receipt.tokens) == (True, 0.25, 1050)
    assert (receipt.denied, receipt.edited_tests) == (("Bash rm -rf x",), ("tests/test_a.py",))
    assert done.result == "Added a." and done.history[0].conversation_id
    receipt = orchestra.receipt(last)
    assert (receipt.verified, receipt.cost_usd, receipt.unpriced_runs) == (False, None, 1)
    assert bench.call("get_task", taskId=last.id)["task"]["receipt"]["costUsd"] is None
    assert git(repo, "show", f"{receipt.commit}:a.txt") == "hi"
    assert git(repo, "status", "--porcelain") == ""


def test_a_goals_diff_reaches_through_an_approval(bench, orchestra):
    bench.submit(
        {"key": "a", "run": "touch a"},
        {"key": "gate", "approval": "Go?", "after": "a"},
        {"key": "b", "run": "touch b", "after": "gate"},
    )
    bench.drain()
    orchestra.approve("gate")
    bench.drain()
    assert bench.call("read_task_diff", goalId="goal")["commit"] == orchestra.task("b").commit


def test_a_retry_goes_on_from_the_saved_work_with_a_whole_brief(bench, orchestra, repo, tmp_path):
    script = f"append log line; on-attempt 2 usage-limit 3600; on-attempt 3 save-prompt {tmp_path}/brief"
    check = "test ! -f log || test $(wc -l < log) = 3 || { echo too few$((1+1)); exit 1; }"
    plan = {"name": "goal", "agent": "stand-in"}
    plan["task"] = [
        {"key": "a", "run": 'echo "from a" > "$ORCHESTRA_RESULT_FILE"'},
        {"key": "b", "prompt": f"[[agent: {script}]]", "after": ["a"], "check": check},
    ]
    bench.queue = orchestra.queue(bench.call("submit_plan", plan=plan, notes="Mind the style.")["queue"])
    bench.drain(accounts=["one", "two"])

    assert bench.outcomes("b") == ["check-failed", "usage-limit", "done"]
    assert [os.path.basename(one.account) for one in orchestra.task("b").history] == ["one", "one", "two"]
    assert bench.state_and_attempts("b") == ("done", 2)
    brief = (tmp_path / "brief").read_text()
    assert all(part in brief for part in ("Mind the style.", "## a\nfrom a", "too few2", "already here"))


def test_what_a_check_or_another_task_printed_names_no_file_to_the_agent(bench, orchestra, tmp_path):
    prompt = f"Read @wanted.txt [[agent: append log line; on-attempt 2 save-prompt {tmp_path}/brief]]"
    check = r"test ! -f log || test $(wc -l < log) = 2 || { printf 'see \100checked.txt'; exit 1; }"
    plan = {"name": "goal", "agent": "stand-in"}
    plan["task"] = [
        {"key": "a", "run": 'echo "see @result.txt" > "$ORCHESTRA_RESULT_FILE"'},
        {"key": "b", "prompt": prompt, "after": ["a"], "check": check},
    ]
    bench.queue = orchestra.queue(bench.call("submit_plan", plan=plan)["queue"])
    bench.drain()

    brief = (tmp_path / "brief").read_text()
    assert r"see \@result.txt" in brief and r"see \@checked.txt" in brief
    assert "Read @wanted.txt" in brief and "backslash" in brief


def test_the_agent_is_the_tasks_the_repositorys_the_settings_or_one_on_path(
    bench, orchestra, repo, tmp_path, monkeypatch
):
    def chosen(**spec):
        task = bench.add("write a a", **{"agent": None, **spec})
        bench.drain()
        task = orchestra.task(task)
        return task.history[0].agent, task.state, task.attempts

    assert chosen() == ("claude", "failed", 0)
    assert "Install it" in bench.queue.tasks()[0].error
    stand_in.install(tmp_path / "bin")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    assert chosen() == ("claude", "done", 1)
    bench.set("agents.mine.command", ["sh", "-c", "cat > asked"])
    bench.set("agent", "mine")
    assert chosen() == ("mine", "done", 1)
    (repo / "orchestra.toml").write_text('agent = "stand-in"')
    assert chosen() == ("stand-in", "done", 1)
    assert chosen(agent="nobody") == ("nobody", "failed", 0)


def test_a_workers_agent_takes_payloads_and_shows_progress(bench, orchestra, repo):
    plain = bench.queue.enqueue("[[agent: write a.txt a; say Wrote it.]]")
    as_json = bench.queue.enqueue(json.dumps({"prompt": '[[agent: write "b b.txt" b]]', "issue": 7}))
    shown = io.BytesIO()
    bench.drain(agent="stand-in", worktree=True, echo=shown, stream=True, name="w")

    assert git(repo, "show", f"{orchestra.task(as_json).commit}:b b.txt") == "b"
    assert f"[w/{plain.id8}] > Write a.txt\n" in shown.getvalue().decode()
    log = bench.call("read_task_log", taskId=plain.id)["output"]
    assert "Wrote it.\nfinished, 1,050 tokens, $0.01\n" in log and '"type"' not in log
    with pytest.raises(InvalidInput, match="Did you mean 'claude'"):
        bench.worker(agent="claud")


def test_stream_decodes_the_events_of_a_command(bench):
    bench.queue.enqueue("[[agent: say Hello.]]")
    shown = io.BytesIO()
    command = 'echo plain; python -m orchestra.testing.agent < "$ORCHESTRA_PAYLOAD_FILE"'
    bench.drain(work=command, echo=shown, stream=True)
    assert b"] plain\n" in shown.getvalue() and b"] Hello.\n" in shown.getvalue()


def test_the_github_token_is_kept_from_a_task_that_says_so(bench, orchestra, monkeypatch, tmp_path):
    monkeypatch.setenv("GITHUB_TOKEN", "made-up")
    monkeypatch.setenv("GH_TOKEN", "made-up")
    seen = tmp_path / "seen"
    steps = {"setup": f"env >> {seen}", "check": f"env >> {seen}"}
    task = bench.add(f"run env >> {seen}; write a a", hide_github_token=True, **steps)
    other = bench.queue.enqueue(spec=Spec(run='test "$GH_TOKEN" = made-up'))
    bench.drain()
    assert [orchestra.task(one).state for one in (task, other)] == ["done", "done"]
    assert seen.read_text().count("ORCHESTRA_TASK_ID=") == 3 and "made-up" not in seen.read_text()


def test_redo_goes_on_from_the_commit_and_replaces_the_descendants(engine, bench, orchestra, repo, tmp_path):
    tasks = [
        {"key": "a", "prompt": f"[[agent: append a.txt line; save-prompt {tmp_path}/brief]]"},
        {"key": "b", "run": "wc -l < a.txt > count", "after": ["a"]},
    ]
    bench.submit(*tasks)
    bench.drain()
    old = orchestra.task("a")
    assert bench.call("redo_task", taskId="a", feedback="One more line.")["descendants"] == 1
    assert "replaced already" in bench.call("redo_task", taskId=old.id, feedback="Again.")["error"]
    bench.drain()

    assert "One more line." in (tmp_path / "brief").read_text()
    assert git(repo, "show", f"{orchestra.task('b').commit}:count") == "2"
    assert orchestra.task(old.id).commit == old.commit
    assert bench.submit(*tasks)["added"] == 0
    assert orchestra.budget("goal:goal").usd == 0.02


def test_a_run_is_charged_as_it_goes_and_stopped_at_its_tokens(bench, orchestra, tmp_path):
    answer = {"type": "assistant", "message": {"id": "%s", "usage": {"input_tokens": 600}, "content": []}}
    line = f"printf '{json.dumps(answer)}\\n'"
    script = f"touch work; {line} 1; until test -e {tmp_path}/go; do sleep 0.05; done; {line} 2; sleep 600"
    (tmp_path / "agent.sh").write_text(script)
    bench.set("agents.mine", {"command": ["sh", str(tmp_path / "agent.sh")], "stream": "claude"})
    task = bench.add("", agent="mine", budget_tokens=1000)
    with bench.working() as running:
        wait_until(lambda: orchestra.budget(f"task:{task.id}").tokens == 600)
        (tmp_path / "go").touch()
        running.result(60)
    assert (bench.outcomes(task), bench.state_and_attempts(task)) == (["budget"], ("budget", 0))
    assert orchestra.task(task).history[0].saved_ref
    spent = orchestra.budget(f"task:{task.id}")
    assert (spent.tokens, spent.unpriced_runs) == (1200, 1)


def test_a_tty_is_for_commands_only(bench, orchestra):
    refused = bench.call("submit_plan", plan={"task": [{"key": "a", "prompt": "Do", "tty": True}]})
    assert "takes no tty" in refused["error"]
    for mistake in (lambda: bench.add("", tty=True), lambda: bench.worker(agent="stand-in", tty=True)):
        with pytest.raises(InvalidInput, match="takes no tty"):
            mistake()
    bench.submit({"key": "a", "prompt": "Do"}, {"key": "b", "run": "true"}, tty=True)
    assert [task.spec.tty for task in orchestra.goal("goal")] == [None, True]
