import json
import os
import pty
import subprocess

import pytest

from orchestra.workers import Worker

from support import cli, git, processes_marked, wait_until

HOSTILE = "\x1b]0;owned\x07\x1b[2J\x9b31m[bold red]$(touch owned)\u202e"


@pytest.fixture
def finished(orchestra, repo, command, monkeypatch):
    """A goal in which `good` is done, `bad` is dead and `last` waits for it."""
    monkeypatch.chdir(repo)
    tasks = [
        {"key": "good", "title": HOSTILE, "run": 'echo "$ORCHESTRA_TASK_TITLE" | tee new.txt'},
        {"key": "bad", "title": HOSTILE, "run": 'echo "$ORCHESTRA_TASK_TITLE" | tee half.txt; exit 3'},
        {"key": "last", "run": "true", "after": ["bad"]},
    ]
    plan = {"name": "goal", "max_attempts": 1, "task": tasks}
    queue = json.loads(command("call", "submit_plan", json.dumps({"plan": plan})).stdout)["queue"]
    Worker(orchestra.queue(queue)).run()
    return queue


def test_json_is_the_tools_reply(command, finished):
    shapes = {
        "status": {"now", "needsYou", "queues", "goals", "running", "workers", "statuses", "lowDisks"}
        | {"needsLeftOut", "goalsLeftOut"},
        "list goal": {"queue", "tasks", "counts", "latestSeq"},
        "show goal/good": {"task"},
        "why last": {"taskId", "key", "state", "waiting", "reason", "fix", "blockedBy"},
        "logs bad": {"taskId", "state", "attempt", "running", "output", "cursor", "size", "skipped"},
        "diff good": {"taskId", "commit", "branch", "diffstat", "diff", "cursor"},
        "diff goal": {"goalId", "commit", "diffstat", "diff", "cursor"},
        "events": {"events", "cursor"},
        "enqueue q": {"id", "seq"},
        "retry bad": {"state", "task", "retried"},
        "cancel bad": {"state", "task"},
        "pause goal": {"goalId", "paused"},
        "resume q": {"queue", "paused"},
        "purge goal": {"removed"},
        "server status": {"pid", "hostPid"},
    }
    for line, fields in shapes.items():
        assert command(*line.split(), "--json").keys() == {"ok", *fields}, line
    assert command("--json", "list", "q")["counts"]["queued"] == 1


def test_why_says_once_that_a_task_is_done(command, orchestra):
    queue = orchestra.queue("q")
    task = queue.enqueue("x")
    queue.claim("ann")[0].ack()
    assert (
        command("why", task.id).stdout == f"{task.id8} is done. It needs nothing more, and has no branch.\n"
    )


def test_people_are_told_what_happened_and_what_to_type(command, orchestra, finished):
    fix = f"orchestra retry {orchestra.task('bad').id8}"
    assert fix in command("status").stdout
    assert f"Try: {fix}" in command("why", "last").stdout
    assert "queued (dependency-failed)" in command("list").stdout
    assert orchestra.task("bad").history[0].saved_ref in command("show", "bad").stdout
    assert "+++ b/half.txt" in command("diff", "bad").stdout
    assert command("diff", "good", "--stat").stdout == "new.txt\n1 file +1 -0\n"
    assert HOSTILE in command("logs", "bad", "-f").stdout
    assert "has no attempt 2" in command("logs", "bad", "-f", "--attempt", 2, expect=2).stderr
    assert "Did you mean 'goal'?" in command("pause", "gaol").stderr


def test_bad_input_exits_2_with_a_message(command, finished):
    lines = [f"{name} nobody" for name in ("show", "why", "logs", "diff", "cancel", "retry", "run", "call")]
    lines += ["retry good", "cancel good", "logs last", "events --goal nobody", "call get_task {"]
    lines += ["enqueue q --after nobody", "enqueue q --from nobody", "enqueue q x --from README.md"]
    for line in lines:
        reply = command(*line.split(), "--json", expect=2)
        assert (reply["ok"], bool(reply["error"])) == (False, True), line
    assert "not a duration" in command("enqueue", "q", "--delay", "soon", expect=2).stderr


def on_a_terminal(*arguments):
    leader, follower = pty.openpty()
    with subprocess.Popen(["orchestra", *arguments], stdout=follower, stderr=follower):
        os.close(follower)
        shown = b""
        with open(leader, "rb", buffering=0) as terminal:
            try:
                while chunk := terminal.read(65536):
                    shown += chunk
            except OSError:  # How Linux says that the other end has closed.
                pass
    return shown.decode()


def test_hostile_text_stays_text(command, finished, repo):
    shown = [command(*line.split(), color=True).stdout for line in ("list", "show bad", "show good")]
    shown += [on_a_terminal("logs", "bad"), on_a_terminal("diff", "good")]
    for text in shown:
        assert r"\x1b]0;owned\x07" in text
        assert not any(raw in text for raw in ("\x1b]", "\x07", "\x1b[2J", "\x9b", "\u202e"))
    assert "owned" not in git(repo, "log", "--all", "--name-only", "--format=")


def test_enqueue_passes_its_flags_and_keeps_the_payload_whole(command, orchestra, tmp_path):
    (tmp_path / "payload").write_bytes("é\r\n".encode("utf-8-sig"))
    first = command("enqueue", "q", "--from", "payload", "--dedupe-key", "k").stdout.strip()
    assert command("enqueue", "q", "--dedupe-key", "k").stdout.strip() == first
    flags = f"--title T --priority 4 --max-attempts 2 --delay 2m --after {first[:8]} --goal g".split()
    task = orchestra.task(command("enqueue", "q", "-", *flags, input="piped\n").stdout.strip())
    assert (orchestra.task(first).payload, task.payload) == ("é\r\n", "piped\n")
    assert (task.title, task.priority, task.max_attempts, task.goal_id) == ("T", 4, 2, "g")
    assert (task.depends_on, round(task.available_at - task.created_at)) == ((first,), 120)


def test_a_locale_that_cannot_spell_a_title_still_lists_it(orchestra):
    orchestra.queue("q").enqueue("語")
    assert r"\u8a9e" in cli("list", env=os.environ | {"PYTHONIOENCODING": "latin-1"}).stdout


def test_a_bad_plan_exits_2_and_a_dry_run_0_and_neither_enqueues(command, orchestra, repo, monkeypatch):
    monkeypatch.chdir(repo)
    (repo / "plan.toml").write_text('[[task]]\nkey = "a"\nrnu = "true"\n')
    assert "error: plan.toml:3: task 'a'" in command("run", "plan.toml", expect=2).stderr
    (repo / "plan.toml").write_text('[[task]]\nkey = "a"\nrun = "true"\n')
    (repo / "README.md").write_text("edited")
    shown = command("run", "plan.toml", "--dry-run")
    assert "nothing was enqueued" in shown.stdout
    assert "warning: " in shown.stderr
    assert orchestra.queues() == {}


@pytest.mark.cold_daemons
def test_the_demo_recovers_repairs_lands_and_leaves_nothing(tmp_path, home):
    (scratch := tmp_path / "scratch é's").mkdir()
    shown = cli("demo", env=os.environ | {"TMPDIR": str(scratch)}).stdout
    for words in ("A script stands in", "with SIGKILL", "attempt 2", "4 of 4 tasks done", "Ran 4 tests"):
        assert words in shown
    assert "difficulty: repairing" in shown and "goal's branch in prose/__init__.py" in shown
    assert "Landed 4 tasks on main" in shown and 'MEASURES = ["frequency", "difficulty"]' in shown
    assert [line.split(" ", 1)[1] for line in shown.split("$ git log --oneline\n")[1].splitlines()] == [
        "Report both measures",
        "Measure sentence length",
        "Find the most used words",
        "Split text into words",
        "Start",
    ]
    wait_until(lambda: not processes_marked(tmp_path), timeout=10)
    assert not any(scratch.iterdir())
    assert not home.path.exists()
