"""The commands as users run them, with real workers and the stand-in agent."""

import json
import signal
import subprocess
import threading

import pytest

from orchestra import Orchestra, config
from orchestra.integrations.github import untrusted
from orchestra.queue import budgets

from .fake import TOKEN
from .world import APPROVE, World, said
from support import cli, git, wait_until


@pytest.fixture
def world(fake, clone, tmp_path, monkeypatch):
    """On the real clock, which the commands use."""
    with Orchestra.open() as orchestra:
        world = World(fake, orchestra, clone, tmp_path)
        monkeypatch.setenv("ORCHESTRA_GITHUB_CONFIG", str(world.file))
        yield world


def start(*args):
    return subprocess.Popen(["orchestra", "github", *args], stdout=subprocess.PIPE, text=True)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_watch_once_is_the_whole_cron_job(world, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", TOKEN)
    world.configure(check="test -s env.txt", pr={"judge": None}, dailyBudgetUsd=0.25)
    script = f"on-prompt 'You review' say '{APPROVE}'; on-prompt 'How to work' run 'env > env.txt'; cost 0.25"
    issue = world.hub.open_issue(body=f"[[agent: {script}]]")
    over_budget = world.hub.open_issue()
    assert "review waits for its budget" in cli("github", "watch", "--once", "-j", 1).stdout
    assert world.hub.pulls == []
    world.configure(dailyBudgetUsd=0.5)
    world.orchestra.set_budget("queue:gh", usd=0.5)
    output = cli("github", "sync").stdout
    cli("github", "watch", "--once", "-j", 1)

    [task, waiting], [pull] = world.tasks, world.hub.pulls
    assert waiting.waiting == "budget" and "hp:queued" in over_budget.labels
    # The agent's run, and the judge's.
    assert world.orchestra.database.read(budgets.get, "queue:gh").usd == 0.5
    assert world.hub.tip(pull.head) == task.commit and pull.draft
    assert pull.url in output and pull.url in said(issue) and "hp:done" in issue.labels
    for words in ("Closes #1", "check: passed", "agent: stand-in", "cost: $0.25", "approve, risk 2"):
        assert words in pull.body
    environment = git(world.bare, "show", f"{pull.head}:env.txt")
    assert "ORCHESTRA_TASK_ID" in environment and TOKEN not in environment + output
    assert not any(TOKEN.encode() in data for data in contents(world.orchestra.home.path).values())
    assert f"pr-opened {pull.url}" in cli("github", "status").stdout


# Sets the one line of list.txt to the words of both sides, whatever markers are between them.
RESOLVE = "grep -o 'w[0-9]' list.txt | sort -u | xargs > both; mv both list.txt"


@pytest.mark.parametrize("order", ["12345", "53142"])
def test_five_issues_are_squashed_one_by_one_and_nothing_is_done_by_hand(world, order):
    """The second builds on the first, and changes its line. The other three all change one line."""
    world.push({"list.txt": "w0\n"})
    world.configure(check="test $(wc -l < list.txt) = 1", pr={"review": False})
    scripts = ["write api.txt one", "run sed -i s/one/two/ api.txt"]
    scripts += [f'''run "sed -i '1s/w0/w0 w{n}/' list.txt"''' for n in (3, 4, 5)]
    for number, script in enumerate(scripts, 1):
        # Quoted so that a condition does not match itself, since the script is in the prompt.
        steps = f'on-prompt "Resolve the "GitHub {script}; on-prompt "Resolve "these run "{RESOLVE}"'
        world.hub.open_issue(body=f"{'Depends on #1' * (number == 2)}\n\n[[agent: {steps}]]")
    heads, words = {}, ["w0"]
    for turn in order:
        cli("github", "watch", "--once", "-j", 2)
        drafts = {pull.body.split()[1][1:]: pull for pull in world.hub.pulls if pull.state == "open"}
        assert drafts.keys() == set(order[order.index(turn) :])
        for n, pull in drafts.items():
            listed = [f"-{' '.join(words)}", f"+{' '.join(sorted([*words, f'w{n}']))}"]
            assert world.hub.changed_lines(pull) == {"1": ["+one"], "2": ["-one", "+two"]}.get(n, listed)
            assert pull.base == (drafts["1"].head if n == "2" and "1" in drafts else "main")
            assert "\n" not in world.file_on(world.hub.merged_tree(pull), "list.txt")
            git(world.bare, "merge-base", "--is-ancestor", heads.get(n, pull.head), pull.head)
            heads[n] = world.hub.tip(pull.head)
        world.hub.merge(drafts[turn], delete_branch=order[0] == "5")
        words = sorted([*words, *[f"w{turn}"] * (turn > "2")])
    assert (world.file_on("main", "api.txt"), world.file_on("main", "list.txt")) == ("two", "w0 w3 w4 w5")
    assert len(world.tasks) == 5 + 3 and "<<<<<<<" not in git(world.bare, "log", "-p", "--cc", "--all")


def test_a_conflict_waits_while_the_budget_is_spent(world):
    world.configure(pr={"review": False})
    pull = world.draft({"a.txt": "ours\n"}, "[[agent: write a.txt both]]")
    world.hub.open_issue(body="[[agent: write b.txt x; cost 0.25]]")
    cli("github", "watch", "--once", "-j", 1)
    world.orchestra.set_budget("queue:gh", usd=0.25)
    world.push({"a.txt": "theirs\n"})
    cli("github", "watch", "--once", "-j", 1)
    assert world.status()["PR #2"]["detail"] == "It waits: budget." and not world.hub.merged_tree(pull)
    world.orchestra.set_budget("queue:gh", usd=1)
    cli("github", "watch", "--once", "-j", 1)
    assert world.hub.changed_lines(pull) == ["-theirs", "+both"] and world.hub.merged_tree(pull)


def test_doctor_names_a_missing_permission(world):
    world.fake.denied = {"issues"}
    assert 'lacks the permission "Issues: read and write"' in cli("doctor", cwd=world.folder, expect=1).stdout


def test_a_round_keeps_to_the_limit_though_it_ingests_again(world):
    world.configure(limit=1, pr={"review": False})
    world.hub.open_issue()
    world.hub.open_issue(body="Depends on #1")
    cli("github", "watch", "--once", "-j", 1)
    assert len(world.tasks) == 1 and world.status()["#2"]["detail"].startswith("limit")


def test_watch_once_exits_with_1_in_the_round_in_which_a_task_fails(world):
    (world.clone / "orchestra.toml").write_text("max_attempts = 1\n")
    world.configure(check="test ! -e bad.txt")
    issue = world.hub.open_issue(body="[[agent: write bad.txt x]]")
    output = cli("github", "watch", "--once", "-j", 1, expect=1).stdout
    [task] = world.tasks
    assert task.state.has_failed and "hp:failed" in issue.labels
    assert f"Its check did not pass. See `orchestra show {task.id8}`." in output
    assert cli("github", "watch", "--once").stdout == ""


def test_an_overlapping_watch_leaves_and_closing_the_issue_keeps_the_work(world, tmp_path):
    issue = world.hub.open_issue(body=f"[[agent: write half.txt x; write {tmp_path}/began x; sleep 600]]")
    with start("watch", "-j", "1") as first:
        try:
            wait_until((tmp_path / "began").exists)
            second = cli("github", "watch", "--once")
            assert second.stdout == second.stderr == ""
            issue.state = "closed"
            assert world.ingest() == {"#1": "cancel"}
            saved = wait_until(lambda: world.orchestra.task(world.tasks[0]).history[0].saved_ref)
        finally:
            first.terminate()
    assert first.returncode == 0
    assert git(world.clone, "show", f"{saved}:half.txt") == "x" and world.branches == []


def test_a_killed_sync_is_taken_over_at_once(world):
    issue, _ = world.finished_issue()
    opened, killed = threading.Event(), threading.Event()
    world.fake.fail("POST .*/pulls", 0, after=True, then=lambda: (opened.set(), killed.wait(60)))
    with start("sync", "--once") as first:
        opened.wait(120)
        first.send_signal(signal.SIGKILL)
    killed.set()
    assert world.sync() == ["pr-exists", "label", "comment"]
    assert world.hub.pulls[0].url in said(issue) and len(world.hub.pulls) == len(world.reviews) == 1


def test_a_dry_run_writes_nothing_anywhere(world, monkeypatch):
    world.finished_issue()
    closed = world.hub.open_issue()
    world.ingest()
    closed.state = "closed"
    world.hub.open_issue()
    world.configure(dailyBudgetUsd=1)
    config.set_value(world.orchestra.home, "agents.judge.usd_per_run", 0.1)
    before = contents(world.folder)
    assert world.ingest(dryRun=True) == {"#1": "already-queued", "#2": "cancel", "#3": "queue"}
    assert world.sync(dryRun=True) == ["cancel", "review", "push", "open", *["label", "comment"] * 2]
    changed = {path.name for path, data in contents(world.folder).items() if before.get(path) != data}
    # SQLite's readers mark their place in that file.
    assert changed <= {"orchestra.db-shm"}

    monkeypatch.setenv("ORCHESTRA_HOME", str(world.folder / "new home"))
    output = cli("github", "ingest", "--issues", "--dry-run", cwd=world.clone).stdout
    assert "acme/shop #3  would queue  #3 Mend it" in output
    assert world.fake.writes == [] and not (world.folder / "new home").exists()


def test_bad_input_exits_with_2_and_a_failed_repository_with_1(world):
    assert "not listed" in cli("github", "sync", "--repo", "acme/other", expect=2).stderr
    assert "every 30 seconds" in cli("github", "sync", "--watch", "5", expect=2).stderr
    assert world.fake.requests == []
    world.fake.fail("GET", 401, body={"message": "Bad credentials"})
    [repo] = json.loads(cli("--json", "github", "ingest", expect=1).stdout)["repos"]
    assert "Check the token" in repo["notes"][0]["detail"]


@pytest.mark.parametrize(
    ("check", "passes", "integrate"),
    [("true", True, True), ("true", True, False), ("! test -e a.txt -a -e b.txt", False, False)],
)
def test_a_local_goal_becomes_one_draft_if_its_merge_passes(world, check, passes, integrate):
    tasks = [{"key": name, "run": f"echo x > {name}.txt", "check": check} for name in "ab"]
    plan = json.dumps({"name": "Fixes #4 for @all", "task": tasks, "integrate": integrate})
    submitted = world.call("submit_plan", cwd=world.clone, plan=plan, workers=0)
    goal = submitted["goalId"]
    assert "not done" in world.call("github_pr", goal=goal)["error"]
    world.queue = world.orchestra.queue(submitted["queue"])
    world.work()
    notes = world.notes("github_pr", goal=goal, failing=not passes)
    if not passes:
        assert "merge of the goal's tasks" in notes[0]["detail"] and world.branches == []
        return
    [pull] = world.hub.pulls
    assert pull.url in cli("github", "pr", goal).stdout and world.hub.pulls == [pull]
    assert git(world.bare, "ls-tree", "--name-only", pull.head).split() == ["README.md", "a.txt", "b.txt"]
    assert pull.draft and not untrusted.closed_by(pull.title + pull.body) and "check: passed" in pull.body
    assert len(world.reviews) == 1 and "+++ b/a.txt" in world.reviews[0] and "+++ b/b.txt" in world.reviews[0]
