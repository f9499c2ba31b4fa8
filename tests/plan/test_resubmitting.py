from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestra.integrations import caller_context
from orchestra.integrations.tools.core.call import Services
from orchestra.integrations.tools.core.dispatch import invoke

from support import git, make_repo

pytestmark = pytest.mark.usefixtures("engine")


def task(key, *after, run="true"):
    return f'[[task]]\nkey = "{key}"\nrun = "{run}"\nafter = {list(after)}\n'


CHAIN = task("a") + task("b", "a") + task("c", "b")


def ids(reply):
    return {one["key"]: one["id"] for one in reply["tasks"]}


def test_the_same_plan_reuses_its_tasks_even_after_the_base_moved(submit, repo):
    first = submit(CHAIN)
    git(repo, "commit", "--allow-empty", "-m", "Move")
    second = submit(CHAIN)
    assert (first["added"], second["added"]) == (3, 0)
    assert (second["goalId"], ids(second)) == (first["goalId"], ids(first))


def test_a_new_task_may_depend_on_an_old_one_and_be_written_before_it(submit, orchestra):
    first = submit(CHAIN)
    assert submit(task("d", "c") + CHAIN)["added"] == 1
    assert orchestra.task("d").depends_on == (ids(first)["c"],)


@pytest.mark.parametrize(
    "changed", [task("b", "a", run="false"), task("b"), task("b", "a") + "priority = 1\n"]
)
def test_a_changed_task_is_refused_and_nothing_is_added(submit, orchestra, changed):
    submit(CHAIN)
    reply = submit(task("a") + changed + task("c", "b") + task("new"))
    assert reply["code"] == "conflict"
    assert "--rerun b " in reply["error"]
    assert len(orchestra.goal("plan")) == 3


def test_a_retry_does_not_make_a_task_look_changed(submit, orchestra):
    queue = orchestra.queue(submit(CHAIN)["queue"])
    queue.claim("w")[0].nack("no", requeue=False)
    orchestra.retry("a")
    assert submit(CHAIN)["added"] == 0


def test_rerun_replaces_a_task_and_its_descendants(submit, orchestra):
    old = ids(submit(CHAIN))
    new = ids(submit(task("a") + task("b", "a", run="false") + task("c", "b"), rerun=["b"]))
    assert [key for key in old if old[key] != new[key]] == ["b", "c"]
    assert [orchestra.task(old[key]).state for key in "abc"] == ["queued", "cancelled", "cancelled"]
    assert orchestra.task("c").depends_on == (new["b"],)
    assert "Did you mean 'b'?" in submit(CHAIN, rerun=["bb"])["error"]


def test_fresh_begins_a_goal_and_warns_of_what_the_last_one_left(submit, orchestra):
    first, second = submit(CHAIN), submit(CHAIN, fresh=True)
    assert (first["goalId"], second["goalId"], second["added"]) == ("plan.1", "plan.2", 3)
    assert second["warnings"][0].endswith("orchestra pause plan.1")
    assert ids(submit(CHAIN)) == ids(second)
    orchestra.cancel("plan.1/a"), orchestra.cancel("plan.2/a")
    assert submit(CHAIN, fresh=True)["warnings"] == []


def test_a_dropped_task_gets_a_warning(submit):
    submit(CHAIN)
    assert "still in the queue: c." in submit(task("a") + task("b", "a"))["warnings"][0]


def test_a_dry_run_stores_nothing(submit, orchestra):
    submit(task("a"))
    reply = submit(CHAIN, dryRun=True)
    assert [one["state"] for one in reply["tasks"]] == ["queued", "new", "new"]
    assert len(orchestra.goal("plan")) == 1


def test_another_repository_gets_its_own_goal_and_queue(submit, tmp_path):
    first, second = submit(CHAIN), submit(CHAIN, cwd=str(make_repo(tmp_path / "other")))
    assert first["queue"] != second["queue"]
    assert second["added"] == 3


def test_racing_submissions_make_one_goal(orchestra, home, repo):
    services, caller = Services(orchestra), caller_context.of_this_process(home)
    arguments = {"plan": CHAIN, "cwd": str(repo)}
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: invoke(services, caller, "submit_plan", arguments), range(4)))
    assert sorted(reply["added"] for reply in replies) == [0, 0, 0, 3]


def test_a_ticked_task_that_the_goal_has_stays_a_dependency(submit, orchestra):
    plan = "- [{}] api: One\n- [ ] ui: Two (after: api)\n"
    first = ids(submit(plan.format(" "), "t.md"))
    orchestra.queue(orchestra.task("api").queue).claim("w")[0].ack()
    assert ids(submit(plan.format("x") + "- [ ] docs: Three (after: api)", "t.md"))["ui"] == first["ui"]
    assert ids(submit(plan.format("x"), "t.md", rerun=["ui"]))["ui"] != first["ui"]
    assert [list(orchestra.task(key).depends_on) for key in ("ui", "docs")] == [[first["api"]]] * 2


def test_nothing_waits_for_a_ticked_task_that_failed(submit, orchestra):
    plan = "- [{}] api: One\n- [ ] ui: Two (after: api)\n"
    submit(plan.format(" "), "t.md")
    orchestra.cancel("api")
    assert "--rerun ui" in submit(plan.format("x"), "t.md")["error"]
    submit(plan.format("x"), "t.md", rerun=["ui"])
    assert orchestra.task("ui").waiting is None
    orchestra.retry("api")
    assert submit(plan.format("x"), "t.md")["added"] == 0


def test_the_library_pauses_and_purges_a_goal(submit, orchestra):
    queue = orchestra.queue(submit(task("a"))["queue"])
    orchestra.pause("plan")
    assert not queue.claim("w")
    orchestra.resume("plan")
    queue.claim("w")[0].ack()
    other = queue.enqueue()
    orchestra.cancel(other)
    assert (orchestra.purge("plan"), [one.id for one in queue.tasks()]) == (1, [other.id])
