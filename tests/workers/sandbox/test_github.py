from types import SimpleNamespace

from orchestra import config
from orchestra.integrations.github.ingest import enqueue
from orchestra.integrations.github.publish import goals
from orchestra.plan.model import Defaults
from orchestra.workers.git import Repository

from support import git
from worker_process import files_in


def test_init_turns_the_sandbox_on_where_it_works(programs, call, home, repo, tmp_path):
    def init(name):
        return call("github_init", repo=name, apiUrl="http://127.0.0.1:9", agent="stand-in")

    git(repo, "remote", "add", "origin", str(tmp_path / "remote"))
    assert "warning" not in init("made/up")
    (programs / "bwrap").unlink()
    assert "no sandbox" in init("made/other")["warning"]
    assert [one.sandbox for one in config.load(home).github.repos.values()] == [True, False]


def test_merging_a_goal_fetches_no_submodule_that_a_task_named(run, home, repo, tmp_path, monkeypatch):
    task = run(f"""
        git config -f .gitmodules submodule.s.path s; git config -f .gitmodules submodule.s.url {tmp_path}/no
        mkdir s; git update-index --add --cacheinfo 160000,{"1" * 40},s
    """)
    other = git(repo, "commit-tree", "-m", "Other", "-p", "HEAD", "HEAD^{tree}")
    monkeypatch.setattr(enqueue, "defaults", lambda _: Defaults())
    site = SimpleNamespace(context=SimpleNamespace(config=SimpleNamespace(home=home)))
    merged = goals._checked_merge(site, Repository.find(repo), [task], [task.commit, other], "digest")
    assert files_in(repo, merged) == {".gitmodules", "s"}
    assert git(repo, "rev-parse", f"{merged}^@").split() == [task.commit, other]
