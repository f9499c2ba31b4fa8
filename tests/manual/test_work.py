"""The shell examples of the pages about plans, workers and what they leave."""

import re
import time

from orchestra import Orchestra
from orchestra.workers import Worker, notify
from orchestra.workers.process.daemon import SERVER

from .pages import blocks, page_named
from .shell import pastes
from support import git, make_repo, wait_until


def submit_export(person, repo):
    tasks = [{"key": key, "run": f"echo {key} > {key}.txt"} for key in ("api", "docs")]
    return person("submit_plan", plan={"name": "export", "task": tasks}, cwd=str(repo))


@pastes("how-to/land-a-nights-work")
def test_a_nights_work(shell, server, pane_host, person, orchestra, repo):
    (repo / "tasks.md").write_text(blocks(page_named("how-to/land-a-nights-work"), "markdown")[0])
    shell.cd(repo)
    shown = shell.paste(through="--dry-run")
    assert "document-the-export-in-" in shown and orchestra.queues() == {}
    shell.paste()
    api, document = orchestra.goal("tasks")
    assert (api.key, api.state, document.state) == ("api", "done", "done")
    assert "api.txt" in git(repo, "ls-tree", document.commit)
    assert orchestra.budget("goal:tasks").limit_usd == 10

    Worker(orchestra.queue(submit_export(person, repo)["queue"]), cwd=repo).run()
    assert "release" in shell.paste(through="--dry-run")
    assert not git(repo, "branch", "--list", "release") and not list(repo.glob("*.txt"))
    shell.paste(through="--skip")
    assert [path.name for path in repo.glob("*.txt")] == ["api.txt"]
    shell.paste()
    assert git(repo, "show", "main:docs.txt") == "docs" and (repo / "docs.txt").exists()


@pastes("how-to/bring-a-task-list")
def test_another_tools_list(shell, server, pane_host, repo):
    (path := repo / "specs/001-seed-swap/tasks.md").parent.mkdir(parents=True)
    path.write_text("## Phase 1\n- [ ] T001 [P] Add one\n- [ ] T002 [P] Add two\n")
    git(repo, "add", "-A"), git(repo, "commit", "-m", "Add the list")
    shell.cd(repo)
    assert "up to 2 tasks at once" in shell.paste(through="--dry-run")
    shell.paste()
    assert git(repo, "show", "main:specs/001-seed-swap/tasks.md").count("[X]") == 2


@pastes("how-to/limit-spending")
def test_budgets(shell, person, orchestra, repo):
    submit_export(person, repo)
    orchestra.set_budget("day", usd=7)
    token = shell.values["token_id"] = person("mint_token", queues=["build"])["tokenId"]
    assert re.search(r"today .*\$7", shell.paste(through="orchestra budget"))
    shell.paste()
    assert orchestra.budget("goal:export").limit_usd == 20
    assert orchestra.budget(f"token:{token}").limit_tokens == 5_000_000
    assert orchestra.budget("day").limit_usd is None


@pastes("reference/workers")
def test_workers(shell, orchestra, repo):
    shell.cd(repo)
    shell.paste()
    assert [task.state for task in orchestra.queue("build").tasks()] == ["done"]
    assert shell.calls("make") == [["docs"], ["test"]]


@pastes("how-to/recover-work")
def test_checkouts(shell, orchestra, repo):
    shell.cd(repo)
    queue = orchestra.queue("failing")
    task = shell.values["task"] = queue.enqueue("", max_attempts=1).id
    Worker(queue, "echo half done > draft.txt; exit 1", cwd=repo, worktree=True).run()
    assert f"refs/orchestra/{task[:8]}/1/saved" in shell.paste(through="show")
    assert "+half done" in shell.paste(through="diff")
    shell.paste()
    assert (repo / "draft.txt").read_text() == "half done\n"


@pastes("how-to/schedule-work")
def test_schedules(shell, server, person, orchestra, repo, home):
    (repo / "tasks.md").write_text("- Update the dependencies\n")
    shell.cd(repo)
    listed = shell.paste()
    assert "0 3 * * mon-fri (Europe/Paris)" in listed and re.search("sync +every 15m +queue mirrors", listed)
    assert [one["name"] for one in person("list_schedules")["schedules"]] == ["nightly"]

    person("remove_schedule", name="nightly")
    person("add_schedule", name="often", everyMs=1000, queue="often", overlap="allow")
    SERVER.stop(home)
    [often], by_the_server = person("list_schedules")["schedules"], len(orchestra.queue("often").tasks())
    wait_until(lambda: time.time() * 1000 > often["nextAt"] + 1)
    assert "often: enqueued" in shell.paste()
    assert len(orchestra.queue("often").tasks()) == by_the_server + 1


@pastes("how-to/set-up-a-repository")
def test_setup(shell, tmp_path):
    project = make_repo(tmp_path / "project", {"Makefile": "test:\n\ttrue\n"})
    shell.cd(project)
    assert "Ready." in shell.paste()
    assert 'check = "make test"' in (project / "orchestra.toml").read_text()
    assert shell.calls("make") == [["test"]]


@pastes("how-to/get-notified")
def test_notifications(shell, orchestra, home):
    shell.paste()
    with notify.notifying(orchestra.database, home):
        orchestra.queue("build").enqueue("")
        orchestra.queue("build").claim("worker")[0].nack("It broke.", requeue=False)
    [[*flags, message, url]] = shell.calls("curl")
    assert (flags, url) == (["-s", "-d"], "https://127.0.0.1/me") and message.endswith("It broke.")


@pastes("how-to/use-several-machines")
def test_several_machines(cluster, migrated_postgres, shell, orchestra, tmp_path):
    author = make_repo(tmp_path / "author", {"build.sh": "#!/bin/sh\necho built > out.txt\n"})
    (author / "build.sh").chmod(0o755)
    git(author, "commit", "-qam", "Let it run")
    git(author, "clone", "-q", "--bare", ".", remote := tmp_path / "team/project.git")
    git(author, "remote", "add", "origin", remote)
    shell.values |= {"remote": remote, "database": cluster.new_database("current", migrated_postgres)}
    with Orchestra.open(shell.values["database"]) as shared:
        task = shared.queue("build").enqueue("")
        shell.paste(through="git clone")
        shell.start("--forever")
        commit = shell.until(lambda: shared.task(task).commit)
        shell.press("\x03")
        shell.finish()

    shell.cd(author)
    shell.paste()
    assert git(author, "show", f"{commit}:out.txt") == "built"

    shell.run("unset ORCHESTRA_DB")
    shell.values["database"] = cluster.new_database("current")
    moved = orchestra.queue("old").enqueue("from SQLite")
    shell.paste()
    orchestra.cancel(moved)  # In SQLite alone, so the snapshot shows which database is in use.
    shell.paste()
    with Orchestra.open(str(author / "snapshot.db")) as snapshot:
        assert [(one.id, one.state) for one in snapshot.queue("old").tasks()] == [(moved.id, "queued")]


@pastes("reference/cli")
def test_cli(shell):
    shell.paste()
    function = re.search(r"-F (\S+)", shell.run("complete -p orchestra"))[1]
    press_tab = f'COMP_WORDS=(orchestra sta) COMP_CWORD=1; {function} orchestra; echo "${{COMPREPLY[@]}}"'
    assert shell.run(press_tab) == "status\n"
