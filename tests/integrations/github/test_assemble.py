"""The commits of subtasks, and of a redo, reach the pull request."""

import json
import shlex
from dataclasses import replace

import pytest

from orchestra.queue.enqueue import enqueue
from orchestra.queue.task import Creator, NewTask

from .world import APPROVE, BLOCK, said
from support import git


def with_subtasks(world, count, **options):
    """An issue whose task is done, and has left that many subtasks."""
    issue, _ = world.finished_issue({"own.txt": "own\n"})
    [task] = world.tasks
    batch = [NewTask(f"part {number}", spec=replace(task.spec, **options)) for number in range(count)]
    world.orchestra.database.write(enqueue, "gh", batch, Creator(f"task:{task.id}"))
    return issue


def redo(world, task):
    assert world.call("redo_task", taskId=task.id, feedback="Use cents.")["ok"]


def files(world, pull):
    return set(git(world.bare, "ls-tree", "--name-only", pull.head).split()) - {"README.md"}


def test_subtasks_that_an_agent_adds_are_published_with_it(world):
    world.configure(check=f"ls >> {world.folder}/checked; echo >> {world.folder}/checked")
    part = {"key": "part", "prompt": "Do the part."}
    call = shlex.quote(json.dumps({"plan": {"task": [part]}}))
    world.hub.open_issue(body=f"[[agent: write own.txt x; call submit_plan {call}]]")
    world.ingest()
    world.work()
    assert "pr-opened" in world.sync()
    [pull] = world.hub.pulls
    [part] = files(world, pull) - {"own.txt"}
    assert "own.txt" in files(world, pull) and f"subtask {world.tasks[1].id8}" in pull.body
    last_check = (world.folder / "checked").read_text().split("\n\n")[-2]
    assert {"own.txt", part} <= set(last_check.split()) and part in world.reviews[0]


def test_it_waits_for_its_subtasks_also_through_a_purge(engine, world):
    with_subtasks(world, 2)
    assert "push" not in world.sync() and world.status()["#1"]["detail"] == "It waits for its subtasks."
    world.finish({"a.txt": "a"})
    world.queue.purge()
    assert "push" not in world.sync()
    world.finish({"b.txt": "b"})
    world.queue.purge()
    world.sync()
    assert files(world, world.hub.pulls[0]) == {"own.txt", "a.txt", "b.txt"}


def test_a_failed_subtask_fails_the_issue_and_closing_it_cancels_the_rest(world):
    issue = with_subtasks(world, 2)
    world.queue.claim("worker-7")[0].nack("No.", requeue=False)
    world.sync()
    assert f"Its subtask `{world.tasks[1].id8}`" in said(issue) and world.branches == []
    assert world.call("retry_task", taskId=world.tasks[1].id)["ok"]
    issue.state = "closed"
    world.sync()
    assert [task.state for task in world.tasks] == ["done", "cancelled", "cancelled"]


def test_subtasks_that_conflict_go_to_an_agent_and_no_marker_is_pushed(world):
    with_subtasks(world, 1)
    world.finish({"own.txt": "part\n"})
    assert world.sync()[0] == "queue" and world.sync() == []
    assert "conflicts in own.txt" in world.tasks[2].spec.prompt
    world.finish({"own.txt": "both\n"})
    assert "pr-opened" in world.sync()
    [pull] = world.hub.pulls
    assert world.hub.changed_lines(pull) == ["+both"]
    assert git(world.bare, "rev-parse", f"{pull.head}^@") == world.hub.tip("main")


def test_a_redo_is_a_further_commit(engine, world):
    script = "on-prompt 'sent 'back append a.txt cents"
    world.hub.open_issue(body=f"[[agent: append a.txt price; {script}]]")
    world.ingest()
    world.work()
    world.sync()
    [pull], issue = world.hub.pulls, world.hub.issues[1]
    head = world.hub.tip(pull.head)
    redo(world, world.tasks[0])
    world.sync()
    assert "hp:queued" in issue.labels
    world.work()
    assert world.sync()[:2] == ["push", "pushed"] and world.sync() == []
    assert git(world.bare, "rev-parse", f"{pull.head}^") == head and world.hub.pulls == [pull]
    assert world.file_on(pull.head, "a.txt") == "price\nprice\ncents" and "Use cents." in world.reviews[1]
    assert "hp:done" in issue.labels and pull.url in said(issue)
    assert f"redone as {world.hub.tip(pull.head)}" in said(pull)


def test_redos_that_start_afresh_replace_the_work_and_keep_what_others_added(world):
    with_subtasks(world, 1)
    world.finish({"part.txt": "x"})
    world.sync()
    [pull] = world.hub.pulls
    world.push({"theirs.txt": "x"}, pull.head)
    for old, name, kept in (
        (0, "second.txt", "part.txt"),
        (2, "third.txt", "part.txt"),
        (1, "new.txt", "third.txt"),
    ):
        head = world.hub.tip(pull.head)
        redo(world, world.tasks[old])
        world.finish({name: name})
        world.sync()
        assert files(world, pull) == {name, kept, "theirs.txt"}
        assert git(world.bare, "rev-parse", f"{pull.head}^@") == head


def test_a_redo_that_conflicts_with_the_branch_is_repaired(world):
    pull = world.draft({"a.txt": "one\n"})
    head = world.push({"a.txt": "theirs\n"}, pull.head)
    redo(world, world.tasks[0])
    world.finish({"a.txt": "two\n"})
    assert world.sync()[0] == "queue"
    world.finish({"a.txt": "both\n"})
    assert "pushed" in world.sync()
    assert git(world.bare, "rev-parse", f"{pull.head}^@") == head and world.hub.changed_lines(pull) == [
        "+both"
    ]


def test_a_redo_after_a_repair_brings_back_no_old_work_and_undoes_nobody_elses(world):
    pull = world.draft({"a.txt": "one\n"})
    world.push({"a.txt": "theirs\n", "theirs.txt": "x"}, pull.head)
    redo(world, world.tasks[0])
    world.finish({"a.txt": "two\n", "old.txt": "x"})
    world.sync()
    world.finish({"a.txt": "both\n"})
    world.sync()
    redo(world, world.tasks[1])
    world.finish({"a.txt": "two\n", "new.txt": "x"})
    assert "pushed" in world.sync()
    assert files(world, pull) == {"a.txt", "theirs.txt", "new.txt"}
    assert world.file_on(pull.head, "a.txt") == "both"


def test_a_redo_replaces_a_subtask_that_a_repair_had_merged(world):
    with_subtasks(world, 1)
    world.finish({"own.txt": "part\n", "old.txt": "x"})
    world.sync()
    world.finish({"own.txt": "both\n"})
    world.sync()
    redo(world, world.tasks[1])
    world.finish({"new.txt": "x"})
    assert "pushed" in world.sync()
    assert files(world, world.hub.pulls[0]) == {"own.txt", "new.txt"}


def test_a_redo_that_was_given_up_does_not_count_as_published(world):
    pull = world.draft({"one.txt": "x"})
    redo(world, world.tasks[0])
    world.sync()
    world.finish({"two.txt": "x"})
    pull.state = "closed"
    world.sync()
    pull.state = "open"
    redo(world, world.tasks[1])
    world.finish({"two.txt": "x", "three.txt": "x"})
    world.sync()
    assert files(world, pull) == {"two.txt", "three.txt"}


def test_the_work_of_a_sandboxed_subtask_is_repaired_in_a_sandbox(world):
    with_subtasks(world, 1, sandbox=True)
    world.finish({"own.txt": "part\n"})
    world.sync()
    assert [task.spec.sandbox for task in world.tasks] == [None, True, True]


@pytest.mark.parametrize(("options", "action"), [("", "push"), ('keep = ["deps"]', "queue")])
def test_work_that_may_have_passed_in_a_kept_environment_is_checked_afresh(world, options, action):
    (world.clone / "orchestra.toml").write_text(options)
    world.configure(check="test -e deps || test ! -e fix.txt")
    world.finished_issue()
    assert world.sync()[0] == action


def test_a_redo_that_changes_nothing_names_the_commit_that_is_there(world):
    pull = world.draft({"a.txt": "a"})
    head = world.hub.tip(pull.head)
    redo(world, world.tasks[0])
    world.finish({"a.txt": "a"}, "Again", says="It was right.")
    assert "push" not in world.sync() and head in said(pull) and "It was right." in world.reviews[1]


def test_a_redo_of_blocked_work_is_published(world):
    world.judge_says(BLOCK)
    world.finished_issue()
    world.sync()
    redo(world, world.tasks[0])
    commit = world.finish()
    world.judge_says(APPROVE)
    assert "pr-opened" in world.sync() and world.hub.tip(world.hub.pulls[0].head) == commit


@pytest.mark.parametrize("is_seen_first", [False, True])
def test_a_redo_is_not_pushed_to_a_merged_pull_request(world, is_seen_first):
    pull = world.draft()
    redo(world, world.tasks[0])
    if is_seen_first:
        world.sync()
    world.finish()
    world.hub.merge(pull)
    assert "push" not in world.sync() and world.sync() == [] and "hp:done" in world.hub.issues[1].labels
