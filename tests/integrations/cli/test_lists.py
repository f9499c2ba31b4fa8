"""Another tool's list, from `run` to its ticks."""

import shutil
import signal
from pathlib import Path

import pytest
from sqlalchemy import text as sql

from orchestra.integrations.tools.core.call import Services
from orchestra.workers import Worker, land
from orchestra.workers.integrate import ticking

from callers import Agent
from support import cli, connect, git, wait_until

SAMPLE = Path(__file__).parents[2] / "plan/data/lists/speckit"
LIST = "specs/001-seed-swap/tasks.md"


def commit_all(repo):
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Add the list")


def test_a_speckit_list_lands_and_ends_ticked(repo, orchestra, tmp_path):
    shutil.copytree(SAMPLE, repo, dirs_exist_ok=True)
    (repo / "orchestra.toml").write_text('agent = "stand-in"\ncheck = "test -f README.md"')
    text = (repo / LIST).read_text()
    # Each of a pair waits for the other to have begun.
    for key, other in {"T002": "T003", "T003": "T002", "T007": "T008", "T008": "T007"}.items():
        script = f"write {tmp_path}/{key} here; wait-for {tmp_path}/{other}; save-prompt {key}.txt"
        line = next(line for line in text.splitlines() if f"] {key} " in line)
        text = text.replace(line, f"{line}\n  [[agent: {script}]]")
    text = text.replace("Write the handbook in docs/use.md", "Verify it all [[agent: say Fine]]")
    (repo / LIST).write_text(text)
    commit_all(repo)
    preview = cli("run", Path(LIST).parent, "--dry-run", cwd=repo).stdout
    assert "001-seed-swap: 9 tasks (read as speckit)" in preview
    assert "Lay out the skeleton" in preview and "7 steps, with up to 2 tasks at once" in preview
    assert "Done even if no file changes: T0" in preview
    assert "Ticked in the list: T002" in cli("run", LIST, "-j", "2", "--land", "--tick", cwd=repo).stdout
    assert (repo / LIST).read_text() == text.replace("- [ ]", "- [X]")
    assert (git(repo, "status", "--porcelain"), git(repo, "rev-list", "--count", "HEAD")) == ("", "11")
    told = (repo / "T007.txt").read_text()
    assert "a gardener can offer" in told and "specs/001-seed-swap/plan.md" in told
    assert "nothing to run" in cli("run", LIST, cwd=repo, expect=2).stderr


@pytest.mark.cold_daemons
def test_a_list_that_the_release_began_goes_on_with_its_keys(released, repo, tmp_path):
    (path := repo / ".kiro/specs/a/tasks.md").parent.mkdir(parents=True)
    script = f"write {tmp_path}/began now; wait-for {tmp_path}/go; write two 2"
    text = f"1. [ ] One\n  - [x] Step\n- Two [[agent: {script}]] (after: 1)\n"
    path.write_text(text)
    (repo / "orchestra.toml").write_text('agent = "stand-in"')
    commit_all(repo)

    def tasks():
        with connect() as connection:
            return connection.execute(sql("SELECT key, id FROM orchestra_tasks ORDER BY seq")).all()

    with released.start("run", path, "-j", "1", cwd=repo) as run:
        try:
            wait_until((tmp_path / "began").exists)
        finally:
            run.send_signal(signal.SIGINT)
    before = tasks()
    released.cli("server", "stop", "--all")
    (tmp_path / "go").touch()
    assert "Landed 2 tasks" in cli("run", path, "--land", "--tick", cwd=repo).stdout
    assert tasks() == before
    assert path.read_text().startswith("1. [x] One\n  - [x] Step\n- ~~Two")


TEXT = "- [ ] a: One\r\n- [ ] b: Two\r\n"


@pytest.fixture
def finished(repo, orchestra, monkeypatch):
    """A goal of two tasks whose work is done. Its list is not committed."""
    monkeypatch.chdir(repo)
    (repo / "orchestra.toml").write_text('agent = "stand-in"')
    commit_all(repo)
    (repo / "t.md").write_bytes(TEXT.encode())
    Worker(orchestra.queue(Agent(Services(orchestra))("submit_plan", path="t.md")["queue"])).run()
    return repo / "t.md"


def test_only_what_landed_is_ticked_and_edits_stay_uncommitted(finished, repo, orchestra):
    land(orchestra, "t", only=["a"], tick=True)
    assert finished.read_bytes().decode() == TEXT.replace("[ ]", "[x]", 1)
    assert git(repo, "status", "--porcelain") == "?? t.md"
    commit_all(repo)
    finished.write_bytes(b"Mine\n" + finished.read_bytes())
    assert "uncommitted edits" in cli("land", "t", "--tick").stderr
    assert finished.read_bytes().decode() == "Mine\n" + TEXT.replace("[ ]", "[x]")
    assert "Mine" not in git(repo, "show", "HEAD:t.md")


def test_an_interrupted_tick_loses_nothing_and_is_made_up_for(finished, repo, orchestra, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    def save_once(*_):
        finished.write_bytes(b"Mine\n" + TEXT.encode())

    monkeypatch.setattr(ticking.shutil, "copymode", interrupt)
    with pytest.raises(KeyboardInterrupt):
        land(orchestra, "t", tick=True)
    assert (finished.read_bytes().decode(), git(repo, "status", "--porcelain")) == (TEXT, "?? t.md")
    (repo / ".t.md.orchestra-tick").write_text("What a kill leaves")
    monkeypatch.setattr(ticking.shutil, "copymode", save_once)
    land(orchestra, "t", tick=True)
    assert finished.read_bytes().decode() == "Mine\n" + TEXT.replace("[ ]", "[x]")
    assert (git(repo, "status", "--porcelain"), git(repo, "rev-list", "--count", "HEAD")) == ("?? t.md", "4")


def test_a_task_that_is_opened_again_is_not_ticked_until_it_has_run_again(finished, repo, orchestra):
    commit_all(repo)
    land(orchestra, "t", tick=True)
    git(repo, "revert", "--no-edit", git(repo, "log", "-1", "--format=%H", "--", "a.txt"))
    finished.write_bytes(reopened := finished.read_bytes().replace(b"[x]", b"[ ]", 1))
    commit_all(repo)
    assert "opened again" in cli("land", "t", "--tick").stderr
    assert "--rerun a to run it again" in cli("run", "t.md", expect=2).stderr
    assert finished.read_bytes() == reopened
    Worker(
        orchestra.queue(Agent(Services(orchestra))("submit_plan", path="t.md", rerun=["a"])["queue"])
    ).run()
    land(orchestra, "t", tick=True)
    assert (finished.read_bytes().decode(), (repo / "a.txt").exists()) == (TEXT.replace("[ ]", "[x]"), True)


def test_ticks_are_committed_on_any_branch_and_can_be_made_up_for(finished, repo, orchestra):
    commit_all(repo)
    git(repo, "branch", "release")
    land(orchestra, "t", into="release", squash=True, tick=True)
    assert git(repo, "diff", "--name-only", "release^", "release").split() == ["a.txt", "b.txt", "t.md"]
    assert finished.read_bytes().decode() == TEXT
    land(orchestra, "t")
    (hook := repo / ".git/hooks/commit-msg").parent.mkdir(exist_ok=True)
    hook.write_text('#!/bin/sh\ngrep -q "^chore: " "$1"')
    hook.chmod(0o755)
    tip = land(orchestra, "t", tick=True).commit
    assert git(repo, "show", "--name-only", "--format=%s", tip).split("\n")[::2] == [
        "chore: mark the landed tasks as done",
        "t.md",
    ]
    assert land(orchestra, "t", tick=True).commit == tip == git(repo, "rev-parse", "HEAD")
