from orchestra import config

from support import git


def test_init_turns_the_sandbox_on_where_it_works(programs, call, home, repo, tmp_path):
    def init(name):
        return call("github_init", repo=name, apiUrl="http://127.0.0.1:9", agent="stand-in")

    git(repo, "remote", "add", "origin", str(tmp_path / "remote"))
    assert "warning" not in init("made/up")
    (programs / "bwrap").unlink()
    assert "no sandbox" in init("made/other")["warning"]
    assert [one.sandbox for one in config.load(home).github.repos.values()] == [True, False]
