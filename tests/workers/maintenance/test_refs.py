import time

from orchestra.integrations.github import jobs
from orchestra.workers import Worker

from support import git

DAY = 86400


def test_refs_go_only_once_landed_or_when_asked(engine, clock, orchestra, repo, tidy, person):
    queue = orchestra.queue("q")
    made = {name: queue.enqueue(name, max_attempts=1) for name in ("landed", "unlanded", "needed", "failed")}
    script = 'echo > "$ORCHESTRA_TASK_PAYLOAD"; test "$ORCHESTRA_TASK_PAYLOAD" != failed'
    Worker(queue, ["sh", "-c", script], worktree=True, cwd=repo).run()
    queue.enqueue("dependent", depends_on=[made["needed"].id])
    for name in ("landed", "needed"):
        git(repo, "merge", "-q", "--no-edit", orchestra.task(made[name]).branch)

    def with_refs():
        refs = git(repo, "for-each-ref", "refs/orchestra/")
        return [name for name, task in made.items() if f"/{task.id8}/" in refs]

    clock.advance(13 * DAY)
    assert tidy(unlanded=True) == {}
    clock.advance(2 * DAY)
    # A retry goes on from that ref, so no branch can stand in for it.
    git(repo, "branch", "rescued", orchestra.task(made["failed"]).history[0].saved_ref)
    assert tidy() == {"refs": 1}
    assert with_refs() == ["unlanded", "needed", "failed"]
    assert orchestra.task(made["failed"]).history[0].saved_ref
    git(repo, "branch", "-D", "rescued")
    assert (
        "for a person"
        in person.minted(rights=["read", "write"]).cli.attempt("apply_retention", unlanded=True)["error"]
    )
    assert tidy(unlanded=True) == {"refs": 2}
    assert with_refs() == ["needed"]
    assert orchestra.task(made["failed"]).history[0].saved_ref is None


def test_the_refs_of_purged_tasks_go_by_the_same_rule(clock, orchestra, repo, person, tidy):
    job = jobs.Job(key="k", kind="issue", title="", brief="", base="main", task_id="0000000c-awaited")
    orchestra.database.write(jobs.add, "repo", job)
    landed = git(repo, "rev-parse", "HEAD")
    unlanded = git(repo, "commit-tree", "-m", "Work", "-p", "HEAD", "HEAD^{tree}")
    staying = {
        "orchestra/0000000b/1/saved": unlanded,
        "heads/worker/q/0000000b": unlanded,
        "orchestra/0000000c/1/head": landed,
        "orchestra/github/0000000c12": landed,
        "orchestra/github/0000000d12": unlanded,
        "orchestra/landed": landed,
    }
    going = dict.fromkeys(["orchestra/0000000a/1/head", "orchestra/github/0000000e12"], landed)
    for name, commit in (staying | going).items():
        git(repo, "update-ref", f"refs/{name}", commit)
    person.origin = person.origin._replace(cwd=str(repo))
    clock.now = time.time()
    assert tidy() == {}
    clock.advance(15 * DAY)
    assert tidy() == {"refs": 2}
    assert set(git(repo, "for-each-ref", "--format=%(refname:lstrip=1)").split()) == {*staying, "heads/main"}


def test_a_base_stays_until_its_tasks_have_landed(engine, clock, orchestra, repo, tidy, person):
    def has_base():
        clock.advance(15 * DAY)
        tidy()
        return bool(git(repo, "for-each-ref", "refs/orchestra/bases/"))

    queue = person("submit_plan", plan={"task": [{"key": "a", "run": "touch a"}]}, cwd=str(repo))["queue"]
    assert has_base()
    orchestra.cancel("a")
    assert has_base()
    orchestra.retry("a")
    Worker(orchestra.queue(queue)).run()
    assert has_base()
    git(repo, "merge", "-q", orchestra.task("a").branch)
    assert not has_base()
