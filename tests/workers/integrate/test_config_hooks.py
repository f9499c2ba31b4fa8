"""Hooks that are named in git's config, which `core.hooksPath` does not switch off."""

from pathlib import Path

import pytest

from support import cli, git, needs_git

EVENTS = """pre-commit post-commit pre-merge-commit post-checkout post-merge pre-push pre-auto-gc post-rewrite
    post-index-change reference-transaction"""


@pytest.fixture(autouse=True)
def _new_git():
    needs_git(2, 54)


def hook(repo, scope, name, command, *events):
    git(repo, "config", scope, f"hook.{name}.command", command)
    for event in events:
        git(repo, "config", scope, "--add", f"hook.{name}.event", event)


@pytest.mark.parametrize("scope", ["--global", "--local"])
def test_none_runs_for_a_task_or_for_the_landings_merge(goal, repo, tmp_path, scope):
    hook(repo, scope, "a = b.c", f"echo >>'{tmp_path}/sprung'", *EVENTS.split())
    goal.submit({"a": "touch a; git add a; git commit -qm A", "b": "touch b"}).run()
    assert goal.land()["state"] == "landed" and (repo / "b").exists()
    assert not (tmp_path / "sprung").exists()
    git(repo, "commit", "--allow-empty", "-m", "Mine")
    assert (tmp_path / "sprung").exists()


def test_message_hooks_run_in_gits_order_unless_switched_off(goal, repo):
    goal.submit({"a": "touch a"}).run()
    (script := Path.home() / "sign").write_text('echo "By: $1" >>"$2"\n')
    hook(repo, "--global", "second", f"sh '{script}' second", "commit-msg")
    hook(repo, "--local", "first", f"sh '{script}' first", "prepare-commit-msg")
    hook(repo, "--local", "off", "false", "commit-msg")
    git(repo, "config", "hook.off.enabled", "false")
    (file := repo / ".git/hooks/commit-msg").parent.mkdir(exist_ok=True)
    file.write_text(f"sh '{script}' file \"$1\"\n")
    file.chmod(0o755)
    assert goal.land()["state"] == "landed"
    assert git(repo, "log", "-1", "--format=%b").endswith("By: first\nBy: second\nBy: file")


def test_one_that_refuses_a_message_stops_the_landing(goal, repo):
    goal.submit({"a": "touch a"}).run()
    hook(repo, "--global", "lint", "echo Not conventional.; false", "commit-msg")
    assert "Not conventional." in cli("land", "g", cwd=repo, expect=1).stderr
    cli("land", "g", "--no-verify", cwd=repo)
    assert goal.subjects("main") == ["a"]
