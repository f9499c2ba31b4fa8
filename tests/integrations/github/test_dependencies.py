"""Issues that depend on each other, and the stacked pull requests that they become."""

import pytest

from orchestra.integrations.github.ingest.dependencies import named_in

from .world import said
from support import git


@pytest.fixture(autouse=True)
def _no_review(request):
    if "world" in request.fixturenames:
        request.getfixturevalue("world").configure(pr={"review": False})


@pytest.mark.parametrize(
    ("body", "found"),
    [
        ("Depends on #1, #2 and GH-3. See #4", [("", 1), ("", 2), ("", 3)]),
        ("**Blocked by:**\r\n- [ ] #1\r\n- [x] Acme/Shop#2\r\n\r\nLike #3", [("", 1), ("", 2)]),
        ("blocked by https://github.com/acme/lib/issues/7", [("acme/lib", 7)]),
        (
            "Depends upon issue #1, PR #2 (merged) and [it](https://h/acme/shop/pull/3)",
            [("", 1), ("", 2), ("", 3)],
        ),
        ("Depends on #1 (as #2 does)", [("", 1)]),
        ("Not blocked by #1. It no longer depends on #2. Unblocked by #3", []),
        ("`Depends on #1`\n> Depends on #2\n```\nDepends on #3\n```\n<!-- Depends on #4 -->", []),
        ("It depends on the weather, as #1 does. Depends on #1st", []),
    ],
)
def test_how_a_dependency_is_written(body, found):
    assert named_in(body, "acme/shop") == found


@pytest.mark.parametrize("how", ["squash", "merge", "rebase"])
@pytest.mark.parametrize("delete_branch", [False, True])
def test_the_second_follows_the_first_and_is_retargeted_and_checked(world, how, delete_branch):
    hub = world.hub
    world.configure(check=f"cat a.txt other.txt >> {world.folder}/checked")
    first, second = hub.open_issue(), hub.open_issue()
    second.blocked_by.append(first)
    assert world.ingest() == {"#1": "queue", "#2": "blocked"}
    commit = world.finish({"a.txt": "one\n"})
    world.sync()
    assert "It depends on #1" in said(second)
    assert world.ingest()["#2"] == "queue" and world.tasks[1].spec.base == commit
    world.finish({"a.txt": "two\n"})
    world.sync()
    lower, upper = hub.pulls
    assert upper.base == lower.head and hub.changed_lines(upper) == ["-one", "+two"]
    assert upper.url in said(second) and f"builds on #{lower.number}," in upper.body

    world.push({"other.txt": "other\n"})
    world.push({"late.txt": "late\n"}, lower.head)
    hub.merge(lower, how, delete_branch)
    assert world.sync() == ["retarget"] * (not delete_branch) + ["push", "pushed", "comment"]
    assert upper.base == "main" and hub.changed_lines(upper) == ["-one", "+two"] and hub.merged_tree(upper)
    assert (world.folder / "checked").read_text() == "two\nother\n"
    world.push({"other.txt": "more\n"})
    assert world.sync() == [] and len(world.tasks) == 2


def test_a_stack_of_three_whose_middle_is_merged_into_the_first(world):
    first = world.draft({"a.txt": "one\n"})
    second = world.draft({"a.txt": "two\n"}, "Depends on #1")
    third = world.draft({"a.txt": "three\n"}, f"Depends on #1 and #{second.number}")
    assert third.base == second.head
    world.hub.merge(second)
    world.hub.merge(first)
    assert world.sync() == ["retarget", "push", "pushed", "comment"] and world.sync() == []
    assert third.base == "main" and world.hub.changed_lines(third) == ["-two", "+three"]


def test_the_second_shows_only_its_own_change_after_the_first_is_rebased(world):
    first, second = world.draft({"a.txt": "a\n"}), world.draft({"b.txt": "b\n"}, "Depends on #1")
    rebased = world.commit(world.push({"other.txt": "x\n"}), {"a.txt": "a\n"})
    git(world.clone, "push", "-q", "origin", f"+{rebased}:refs/heads/{first.head}")
    assert "pushed" in world.sync() and world.hub.changed_lines(second) == ["+b"]
    world.push({"late.txt": "x\n"}, first.head)
    assert world.sync() == []


def test_the_first_is_merged_while_the_second_is_worked_on(world):
    first = world.draft({"a.txt": "one\n"})
    world.hub.open_issue(body="Blocked by #1")
    world.ingest()
    world.hub.merge(first, delete_branch=True)
    world.finish({"a.txt": "two\n"})
    world.sync()
    second = world.hub.pulls[1]
    assert second.base == "main" and world.hub.changed_lines(second) == ["-one", "+two"]


def test_all_that_builds_on_a_closed_pull_request_waits_and_says_why(world):
    first = world.draft()
    second = world.draft(body="Depends on #1")
    running = world.hub.open_issue(body="Depends on #1")
    world.ingest()
    world.finish()
    first.state, unstarted = "closed", world.hub.open_issue(body="Depends on #1")
    assert world.ingest()[f"#{unstarted.number}"] == "blocked"
    world.sync()
    assert world.sync() == ["wait", "skip"] and world.hub.pulls == [first, second]
    assert all("closed without being merged" in said(one) for one in (second, unstarted))
    assert "closed unmerged" in world.status()[f"#{running.number}"]["detail"]
    first.state = "open"
    assert "pr-opened" in world.sync() and world.ingest()[f"#{unstarted.number}"] == "queue"
    assert "needs no update" in said(second)


def test_an_issue_that_is_not_ours_is_awaited_until_it_is_completed(world):
    theirs = world.hub.open_issue(labelled_by=None)
    elsewhere = world.fake.add_repo("acme/secret").open_issue(labelled_by=None)
    issue = world.hub.open_issue(body="Depends on #1 and acme/secret#1")
    world.hub.open_issue(body="Depends on #99")
    assert world.ingest() == {"#2": "blocked", "#3": "blocked"} and world.sync() == ["comment"] * 2
    assert "#1, which Orchestra is not working on" in said(issue)
    assert "cannot be read" in world.status()["#3"]["detail"]
    theirs.state, theirs.state_reason = "closed", "not_planned"
    world.ingest()
    assert "closed without being done" in world.status()["#2"]["detail"]
    theirs.state_reason = "completed"
    world.ingest()
    world.sync()
    assert "another repository" in said(issue) and "secret" not in said(issue)
    elsewhere.state = "closed"
    assert world.ingest()["#2"] == "queue" and world.tasks[0].spec.base == world.hub.tip("main")


def test_two_separate_dependencies_are_awaited_until_one_branch_has_both(world):
    first, second = world.draft({"a.txt": "a"}), world.draft({"b.txt": "b"})
    world.hub.open_issue(body="Depends on #1, #3")
    assert world.ingest()["#5"] == "blocked" and "Merge #2 and #4" in world.status()["#5"]["detail"]
    world.hub.merge(first)
    assert world.ingest()["#5"] == "blocked"
    world.hub.merge(second)
    assert world.ingest()["#5"] == "queue" and world.tasks[2].spec.base == world.hub.tip("main")


def test_cycles_are_reported(world):
    hub = world.hub
    first, second, _, _ = (
        hub.open_issue(body=body) for body in ("Depends on #2", "", "Depends on #1", "Blocked by #4")
    )
    second.blocked_by.append(first)
    assert list(world.ingest().values()) == ["dependency-cycle"] * 2 + ["blocked", "dependency-cycle"]
    world.sync()
    assert "#1 depends on #2, which depends on #1." in said(first) and world.tasks == []
    hub.edit(first, "On its own.", by="maintainer")
    assert list(world.ingest().values())[:2] == ["queue", "blocked"]
