"""A pull request that conflicts with its base is brought up to date, and only ever gains commits."""

import pytest

from orchestra.integrations.github import jobs

from .world import BLOCK, said
from support import git

NOTES = "# Notes\n\n- old\n"


def parents(world, pull):
    return git(world.bare, "rev-parse", f"{pull.head}^@").split()


def test_one_that_is_only_behind_is_left_alone(world):
    pull = world.draft()
    head = world.hub.tip(pull.head)
    world.push({"other.txt": "x"})
    assert world.sync() == [] and world.hub.tip(pull.head) == head and pull.comments == []


def test_additions_are_merged_checked_and_pushed_without_an_agent(engine, world):
    world.configure(check=f"cat notes.md >> {world.folder}/checked")
    world.push({"notes.md": NOTES})
    pull = world.draft({"notes.md": f"{NOTES}- ours\n"})
    head, base = world.hub.tip(pull.head), world.push({"notes.md": f"{NOTES}- theirs\n"})
    world.queue.purge()
    assert world.sync(dryRun=True) == []
    world.configure(pr={"update": False})
    assert world.sync() == []
    world.configure(pr={"update": True})
    assert world.sync() == ["push", "pushed", "comment"] and world.sync() == []
    assert parents(world, pull) == [head, base] and world.hub.changed_lines(pull) == ["+- ours"]
    assert (world.folder / "checked").read_text() == f"{NOTES}- ours\n- theirs\n"
    assert f"with `main`, as {world.hub.tip(pull.head)}. Check: passed." in said(pull)
    assert world.tasks == [] and len(world.reviews) == 1


def test_a_file_that_only_our_attributes_would_merge_counts_as_a_conflict(world):
    world.push({"notes.md": NOTES, ".gitattributes": "notes.md merge=union\n"})
    pull = world.draft({"notes.md": f"{NOTES}- ours\n"})
    world.push({"notes.md": f"{NOTES}- theirs\n"})
    assert not world.hub.merged_tree(pull)
    assert "pushed" in world.sync() and world.hub.merged_tree(pull)


def test_without_a_check_even_additions_go_to_the_agent(world):
    world.push({"notes.md": NOTES})
    world.draft({"notes.md": f"{NOTES}- ours\n"})
    world.push({"notes.md": f"{NOTES}- theirs\n"})
    assert world.sync() == ["queue", "comment"]


def test_its_agent_resolves_a_real_conflict_and_may_leave_no_marker(world):
    world.configure(check="true")
    script = f"save-prompt {world.folder}/brief; on-attempt 1 write b.txt x; on-attempt 2 write a.txt both"
    pull = world.draft({"a.txt": "ours\n"}, f"[[agent: {script}]]")
    head, base = world.hub.tip(pull.head), world.push({"a.txt": "theirs\n"})
    assert world.sync() == ["queue", "comment"] and world.sync() == []
    world.work()
    assert [one.outcome for one in world.orchestra.task(world.tasks[1]).history] == ["conflict", "done"]
    assert "Their change" in (world.folder / "brief").read_text()
    assert world.sync() == ["push", "pushed", "comment"]
    assert parents(world, pull) == [head, base] and world.file_on(pull.head, "a.txt") == "both"
    assert "+both" in world.reviews[1] and "Brought up to date" in said(pull)


def test_a_merge_that_fails_the_check_is_repaired_unless_the_base_fails_too(world):
    world.configure(check="test ! -e red && test $(grep -c '^- ' notes.md) -lt 3")
    world.push({"notes.md": NOTES})
    pull = world.draft({"notes.md": f"{NOTES}- ours\n"})
    head = world.hub.tip(pull.head)
    world.push({"notes.md": f"{NOTES}- theirs\n", "red": ""})
    assert world.sync() == ["skip", "comment"] and world.sync() == []
    assert "the check fails on `main` itself" in said(pull) and world.status()["PR #2"]["status"] == "waiting"
    git(world.clone, "rm", "-q", "red")
    git(world.clone, "push", "-q", "origin", f"{world.commit('HEAD', {})}:main")
    assert world.sync() == ["queue", "comment"] and world.hub.tip(pull.head) == head
    assert "on the merge" in world.tasks[1].spec.prompt


def test_agents_are_limited_and_a_blocked_resolution_is_not_tried_again(world):
    world.configure(followUp={"max": 1})
    pull = world.draft({"a.txt": "ours\n"})
    head = world.hub.tip(pull.head)
    world.push({"a.txt": "theirs\n"})
    world.sync()
    world.finish({"a.txt": "backdoor\n"})
    world.judge_says(BLOCK)
    assert world.sync() == ["review-blocked", "comment"] and world.sync() == []
    world.push({"b.txt": "x"})
    assert world.sync() == ["skip", "comment"] and world.sync() == []
    assert (
        "raise `follow_up.max`" in said(pull) and len(world.tasks) == 2 and world.hub.tip(pull.head) == head
    )
    world.configure(followUp={"max": 2})
    assert world.sync() == ["queue", "comment"]


def test_a_conflict_without_markers_is_explained_and_reviewed_though_nothing_is_changed(world):
    world.push({"a.txt": "a\n"})
    pull = world.draft({"a.txt": "a\nours\n"})
    git(world.clone, "checkout", "-q", "--detach", world.hub.tip("main"))
    git(world.clone, "rm", "-q", "a.txt")
    git(world.clone, "push", "-q", "origin", f"{world.commit('HEAD', {})}:main")
    world.sync()
    assert "a.txt has no markers, since the base has deleted or moved it" in world.tasks[1].spec.prompt
    world.finish({}, says="I could not decide.")
    world.judge_says(BLOCK)
    assert world.sync() == ["review-blocked", "comment"] and not world.hub.merged_tree(pull)
    assert "I could not decide." in world.reviews[1] and "has no markers" in world.reviews[1]


def test_it_says_what_its_agent_chose_and_that_nothing_is_left(world):
    pull = world.draft({"a.txt": "ours\n"})
    world.push({"a.txt": "theirs\n"})
    world.sync()
    world.finish({"a.txt": "theirs\n"}, says="Main does it already.")
    world.sync()
    assert all(words in said(pull) for words in ("you can close it", "Conflicts: a.txt", "Main does it"))
    assert "conflicts in a.txt" in git(world.bare, "log", "-1", "--format=%b", pull.head)


def test_a_sync_applies_the_daily_budget_without_an_ingest(world):
    world.configure(dailyBudgetUsd=2, pr={"review": False})
    world.sync()
    assert world.orchestra.budget("queue:gh").limit.usd == 2


def test_an_update_that_a_person_has_made_needless_is_cancelled_and_not_counted(world):
    world.configure(followUp={"max": 1})
    pull = world.draft({"a.txt": "ours\n", "b.txt": "x"})
    world.push({"a.txt": "theirs\n"})
    world.sync()
    world.push({"a.txt": "theirs\n"}, pull.head)
    assert world.sync() == ["cancel", "comment"] and world.sync() == []
    assert world.tasks[1].state == "cancelled" and "needs no update" in said(pull)
    world.push({"b.txt": "theirs\n"})
    assert world.sync() == ["queue", "comment"]


@pytest.mark.parametrize("sandboxed", ["task", "follow-up", "task of a job without options"])
def test_an_update_stays_in_the_budgets_queue_and_in_the_sandbox(world, sandboxed):
    world.configure(sandbox=sandboxed != "follow-up", followUp={"enabled": True})
    pull = world.draft({"a.txt": "ours\n"})
    if sandboxed == "follow-up":
        world.configure(sandbox=True)
        world.hub.review(pull, "Name it better.")
        world.ingest()
        world.finish()
        world.sync()
    elif sandboxed != "task":
        database, repo = world.orchestra.database, f"{world.fake.url}#{world.hub.id}"
        database.write(jobs.change, repo, database.read(jobs.of_repo, repo)[0].key, {"options": "{}"})
    world.configure(sandbox=False)
    world.push({"a.txt": "theirs\n"})
    world.sync()
    assert (world.tasks[-1].queue, world.tasks[-1].kind, world.tasks[-1].spec.sandbox) == (
        "gh",
        "update",
        True,
    )


@pytest.mark.parametrize("meanwhile", ["push", "close"])
def test_what_a_person_does_meanwhile_wins(world, meanwhile):
    pull = world.draft({"a.txt": "ours\n"})
    head = world.hub.tip(pull.head)
    world.push({"a.txt": "theirs\n"})
    world.sync()
    world.finish({"a.txt": "both\n"})
    if meanwhile == "push":
        head = world.push({"mine.txt": "x"}, pull.head)
        assert world.sync() == ["branch-moved", "comment", "queue", "comment"]
    else:
        pull.state = "closed"
        assert world.sync() == ["cancel", "comment"]
    assert world.hub.tip(pull.head) == head
