"""A repository with an orchestra.toml in one of its folders."""

import json

import pytest

from orchestra.errors import SandboxUnavailable
from orchestra.plan.project import find_defaults
from orchestra.workers import Pipeline, Worker

from support import cli, cli_json, git, make_repo

FILES = {
    "orchestra.toml": 'check = "false"\nsetup = "false"',
    "app/orchestra.toml": 'check = "test -e marker && test -e .env"\ncopy = ".env"\nallow_files = "*.bin"',
    "app/marker": "",
    "app/src/code": "",
    "web/package.json": '{"scripts": {"test": "jest"}}',
    "web/src/code": "",
    ".gitignore": ".env",
}


@pytest.fixture
def repo(tmp_path):
    repo = make_repo(tmp_path / "mono répo", FILES)
    (repo / "app/.env").write_text("A=1")
    return repo


def changed(repo, task):
    return git(repo, "show", "--format=", "--name-only", task.commit)


def test_a_plan_runs_in_the_nearest_project_with_its_subtasks(orchestra, repo):
    subtasks = json.dumps({"plan": {"task": [{"key": "sub", "run": "touch sub", "cwd": "."}]}})
    tasks = [
        {"key": "a", "run": "touch made"},
        {
            "key": "b",
            "run": f"touch made; orchestra call submit_plan '{subtasks}'",
            "cwd": "src",
            "check": "true",
        },
    ]
    (repo / "plan.json").write_text(json.dumps({"task": tasks}))
    cli("run", "../../plan.json", "-j1", cwd=repo / "app/src")
    made = [changed(repo, orchestra.task(key)) for key in ("a", "b", "b.sub")]
    assert made == ["app/made", "app/src/made", "app/sub"]
    spec = orchestra.task("b.sub").spec
    assert (spec.copy, spec.allow_files, spec.setup) == (("app/.env",), ("app/*.bin",), None)


def test_a_worker_and_its_flags_start_from_the_nearest_project(orchestra, repo):
    (repo / "app/extra").touch()
    task = orchestra.queue("q").enqueue(max_attempts=1)
    flags = ["--worktree", "--copy=extra", "--copy=.env"]
    cli("worker", "-q", "q", *flags, "--", "cp", "extra", "made", cwd=repo / "app/src")
    assert changed(repo, orchestra.task(task)) == "app/made"


def test_a_worker_gives_a_plans_task_nothing_of_another_project(submit, orchestra, repo):
    (repo / "orchestra.toml").unlink()
    queue = submit('[[task]]\nkey = "a"\nrun = "touch made"')["queue"]
    Worker(orchestra.queue(queue), worktree=True, cwd=repo / "app").run()
    assert changed(repo, orchestra.task("a")) == "made"


def test_a_pipeline_runs_in_the_nearest_project_and_keeps_its_base(orchestra, repo):
    flow = Pipeline("flow", directory=repo / "app")
    flow.shell("touch made", key="a")
    flow.shell("true", key="b", check="true")
    flow.run(orchestra=orchestra)
    assert changed(repo, orchestra.task("a")) == "app/made"
    assert [orchestra.task(key).spec.own_check for key in "ab"] == [None, True]
    assert git(repo, "for-each-ref", "refs/orchestra/bases/")


def test_the_roots_sandbox_binds_a_nearer_project(submit, orchestra, repo):
    (repo / "orchestra.toml").write_text("network = false")
    (repo / "app/orchestra.toml").write_text("network = true\nsandbox = false")
    submit('[[task]]\nkey = "a"\nrun = "true"', cwd=str(repo / "app"))
    assert orchestra.task("a").spec.is_sandboxed
    orchestra.queue("q").enqueue()
    with pytest.raises(SandboxUnavailable):
        Worker(orchestra.queue("q"), "true", cwd=repo / "app").run()


def test_a_file_above_the_repository_does_not_count(repo, tmp_path):
    (tmp_path / "orchestra.toml").write_text("not TOML")
    (repo / "orchestra.toml").unlink()
    assert find_defaults(repo / "web").directory == repo
    (tmp_path / "plain").mkdir()
    assert find_defaults(tmp_path / "plain").directory == tmp_path / "plain"


def test_init_and_doctor_work_on_the_project_that_they_are_run_in(repo):
    reply = cli_json("init", cwd=repo / "web/src")
    assert (reply["path"], reply["defaults"]["check"]) == (str(repo / "web/orchestra.toml"), "npm test")
    checks = {one["name"]: one for one in cli_json("doctor", cwd=repo / "app/src")["checks"]}
    assert [checks[name]["status"] for name in ("copy", "check")] == ["ok", "ok"]
