"""What a sandboxed task can see and change."""

import json
import os
import socket
import tempfile
import tomllib
from shlex import quote

import pytest

from orchestra import Spec, config
from orchestra.errors import InvalidInput, SandboxUnavailable
from orchestra.testing import agent as stand_in
from orchestra.workers import Pipeline, Worker
from orchestra.workers.agents.registry import KNOWN
from orchestra.workers.agents.request import Request
from orchestra.workers.process import bwrap
from orchestra.workers.sandbox.login import copy_credentials

from support import git, wait_until
from worker_process import add, checkout_state, drain, files_in, outcomes, trees_left, working


def test_setup_command_and_check_see_and_change_only_their_own(run, repo, home, tmp_path):
    (key := tmp_path / "user/.ssh/id_made_up").parent.mkdir()
    key.write_text("made up")
    (repo / "notes").write_text("untracked")
    (other := home.folder("attempts", "other") / "file").touch()
    home.root_token()
    private = [key, other, home.path / "root.token", home.database, repo / "notes", repo / ".git/config"]
    # A fresh /tmp and /dev alone would hide all of those.
    private += ["/etc/shadow", "/var/log"]
    before, settings = checkout_state(repo), (repo / ".git/config").read_text()
    look = f"""
        for path in {" ".join(quote(str(path)) for path in private)}; do test ! -e "$path" || exit 9; done
        for path in /usr /etc / {quote(str(repo))}/.git/objects; do test ! -w "$path" || exit 8; done
        test ! -w /proc/sys/kernel/hostname || exit 7
        grep -q "^CapEff:.0*$" /proc/self/status || exit 6
        echo x > {quote(str(tmp_path))}/outside; echo x >> ~/steps
    """
    task = run(
        f"{look}\ngit config user.name Planted; git branch mine; git tag v1; echo work > a; cat ~/steps",
        setup=look,
        check=f'{look}\ntest -z "$(git status --porcelain)"',
    )
    assert task.result == "x\nx\n"
    assert files_in(repo, task.commit) == {"a"}
    assert not (tmp_path / "outside").exists()
    assert (checkout_state(repo), (repo / ".git/config").read_text()) == (before, settings)
    assert git(repo, "for-each-ref", "refs/heads/mine", "refs/tags") == ""
    assert trees_left(home) == [other]


def test_each_command_has_a_tmp_of_its_own(run):
    with tempfile.TemporaryDirectory(dir="/tmp") as ours:
        look = f"test ! -e {ours} && mkdir {ours} && touch {ours}/theirs"
        assert run(look, setup=look, check=look).state == "done"
        assert os.listdir(ours) == []


def test_only_chosen_variables_and_paths_come_in(run, home, tmp_path, monkeypatch, search_path):
    (tools := tmp_path / "user/tools").mkdir()
    (tools / "data").write_text("shown")
    config.set_value(home, "sandbox.read", [search_path, "~/tools"])
    config.set_value(home, "sandbox.env", ["CHOSEN", "ORCHESTRA_DB"])
    for name in ("CHOSEN", "GH_TOKEN", "SSH_AUTH_SOCK", "PGPASSWORD", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, "made up")
    script = f"test ! -w {tools}; grep -q shown {tools}/data; test ! -e /proc/{os.getpid()}/environ; env -0"
    env = dict(
        line.split("=", 1)
        for line in run(f"{script} | tr '\\0' '\\1'", env={"OWN": "é"}).result.split("\1")[:-1]
    )
    assert [name for name, value in env.items() if value == "made up"] == ["CHOSEN"]
    assert env["OWN"] == "é"
    assert not env.keys() & {"ORCHESTRA_DB", "ORCHESTRA_CONFIG", "ORCHESTRA_RUNNER"}


@pytest.mark.parametrize("path", ["~", "/", "~/.ssh", "relative"])
def test_a_setting_cannot_lay_the_home_open(run, home, path):
    config.set_value(home, "sandbox.read", [path])
    assert "sandbox.read" in run("true", expect="dead").error


def test_a_home_among_the_systems_folders_is_refused(run, tmp_path, monkeypatch):
    monkeypatch.setattr(bwrap, "SYSTEM", (*bwrap.SYSTEM, str(tmp_path)))
    assert "would expose" in run("true", expect="dead").error


def test_the_network_can_be_switched_off(run):
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = (
            f"python -Sc 'import socket; print(socket.socket().connect_ex({server.getsockname()!r}) == 0)'"
        )
        script = script.replace("'127.0.0.1'", '"127.0.0.1"')
        assert run(script).result == "True\n"
        assert run(script, network=False).result == "False\n"


def test_a_task_cannot_turn_off_its_workers_sandbox(run, repo):
    assert run(f"test ! -e {quote(str(repo))}/README.md", sandbox=False, isolation="none").state == "done"


def test_a_service_of_the_setup_lives_on_and_a_terminal_works(run):
    service = 'mkfifo "$TMPDIR/pipe"; (echo served > "$TMPDIR/pipe") &'
    assert run('cat "$TMPDIR/pipe"; test -t 0; : > /dev/tty', setup=service, tty=True).result == "served\n"


@pytest.mark.parametrize("plant", ["ln -s {secret}", "mkfifo"])
def test_the_result_must_be_a_plain_file(run, tmp_path, plant):
    (secret := tmp_path / "secret").write_text("made up")
    script = f'rm "$ORCHESTRA_RESULT_FILE"; {plant.format(secret=secret)} "$ORCHESTRA_RESULT_FILE"'
    task = run(script, expect="dead")
    assert "not a plain file" in task.error and task.result is None


@pytest.mark.parametrize("is_broken", [False, True])
def test_without_bwrap_nothing_runs_and_nothing_is_spent(
    orchestra, queue, repo, home, tmp_path, monkeypatch, is_broken
):
    if is_broken:
        (tmp_path / "bwrap").write_text("#!/bin/sh\necho no namespaces >&2; exit 1\n")
        (tmp_path / "bwrap").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    task = add(queue, f"touch {tmp_path}/ran", sandbox=True)
    for options in ({}, {"sandbox": True}):
        with pytest.raises(SandboxUnavailable, match="no namespaces" if is_broken else "apt install"):
            drain(queue, cwd=repo, **options)
    assert (orchestra.task(task).state, orchestra.task(task).attempts) == ("queued", 0)
    assert not (tmp_path / "ran").exists() and not trees_left(home)


def test_workers_are_not_started_for_a_caller_who_lacks_bwrap(programs, person, repo, search_path):
    person.origin = person.origin._replace(cwd=str(repo), env={**person.origin.env, "PATH": search_path})
    plan = {"task": [{"key": "a", "run": "true"}]}
    for reply in (
        person.attempt("spawn_workers", queue="q", command="true", sandbox=True),
        person.attempt("submit_plan", plan=plan, sandbox=True, workers=1),
    ):
        assert "apt install" in reply["error"]


def test_a_hidden_program_is_blamed_on_the_sandbox(run, programs):
    (programs / "builder").symlink_to("/bin/true")
    assert "sandbox.read" in run("true", setup="builder", expect="dead").error


def test_a_pipeline_runs_where_the_repository_asks_for_a_sandbox(programs, orchestra, repo):
    (repo / "orchestra.toml").write_text("sandbox = true\n")
    flow = Pipeline("p", directory=repo)

    @flow.task
    def is_absent(said: str) -> tuple[str, bool]:
        return said, not programs.exists()

    inside = flow.shell(f'test -e {quote(str(programs))} || printf absent > "$ORCHESTRA_RESULT_FILE"')
    assert flow.run(is_absent(inside), jobs=1) == ("absent", False)


def test_a_function_never_runs_a_sandboxed_task(programs, orchestra, queue, repo):
    task, seen = queue.enqueue("data", spec=Spec(sandbox=True)), []
    drain(queue, seen.append)
    assert not seen and "needs a sandbox" in orchestra.task(task).error
    with pytest.raises(InvalidInput, match="cannot have a sandbox"):
        Worker(queue, seen.append, sandbox=True, cwd=repo)


def test_stopped_work_is_saved_and_goes_on_in_a_sandbox_on_any_worker(programs, orchestra, queue, repo, home):
    script = f"""test ! -e {quote(str(repo))}/README.md || exit 9
        test -e first && exit
        echo 1 > first; git add first; git commit -qm First; touch edit; sleep 600"""
    task = add(queue, script, on_retry="continue")
    with working(queue, cwd=repo, sandbox=True):
        wait_until(lambda: list(home.path.glob("attempts/*/*/tree/edit")))
    drain(queue, cwd=repo)
    assert outcomes(orchestra, task) == ["released", "done"]
    assert files_in(repo, orchestra.task(task).commit) == {"first", "edit"}
    assert "First" in git(repo, "log", "--format=%s", orchestra.task(task).commit)


def test_an_agent_alone_gets_its_login_and_its_tools_work(
    programs, orchestra, queue, repo, call, tmp_path, monkeypatch
):
    stand_in.install(programs)
    (account := tmp_path / "user/.claude").mkdir()
    (account / ".credentials.json").write_text('"made up"')
    (account / "history.jsonl").write_text("private")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key")
    look = 'ls -A "$CLAUDE_CONFIG_DIR" > seen && echo $ANTHROPIC_API_KEY >> seen'
    plan = {"task": [{"key": "more", "title": "busy", "approval": "May I?"}]}
    prompt = f"[[agent: run {quote(look)}; call submit_plan {quote(json.dumps({'plan': plan}))}]]"
    check = 'test -z "$ANTHROPIC_API_KEY" && test ! -e ../agent'
    task = queue.enqueue(spec=Spec(prompt=prompt, agent="claude", check=check, sandbox=True), max_attempts=1)
    drain(queue, cwd=repo)
    task = orchestra.task(task)
    assert task.state == "done", task.error
    assert git(repo, "show", f"{task.commit}:seen").split() == [".credentials.json", "made-up-key"]
    assert [one["title"] for one in call("list_tasks", queue="q")["tasks"]][1:] == ["busy"]


def test_claude_is_stopped_by_sigint_so_that_it_says_what_it_has_spent(
    programs, orchestra, queue, repo, home
):
    (programs / "claude").write_text(
        '#!/bin/sh\ntrap "touch told; exit" INT\ntouch began; sleep 600 & wait\n'
    )
    (programs / "claude").chmod(0o755)
    task = queue.enqueue(spec=Spec(prompt="Work.", agent="claude", sandbox=True))
    with working(queue, cwd=repo):
        wait_until(lambda: list(home.path.glob("attempts/*/*/tree/began")))
    assert files_in(repo, orchestra.task(task).history[-1].saved_ref) == {"began", "told"}


def test_codex_gets_its_own_provider_and_none_of_the_users_servers(tmp_path, monkeypatch):
    (account := tmp_path / "user/.codex").mkdir()
    (account / "config.toml").write_text(
        'model_provider = "a"\nmodel_providers.a.env_key = "A_KEY"\nmodel_providers.b.env_key = "B_KEY"\n'
        'mcp_servers.mine.env.TOKEN = "made up"\n'
    )
    monkeypatch.setenv("A_KEY", "a")
    monkeypatch.setenv("B_KEY", "b")
    login = copy_credentials(KNOWN["codex"], None, tmp_path)
    assert login.variables.keys() & {"A_KEY", "B_KEY"} == {"A_KEY"}
    assert tomllib.loads((login.account / "config.toml").read_text()) == {
        "model_provider": "a",
        "model_providers": {"a": {"env_key": "A_KEY"}},
    }
    request = Request(tmp_path, tmp_path, {}, account=login.account, sandboxed=True)
    assert "--sandbox=danger-full-access" in KNOWN["codex"].invocation(request).argv
