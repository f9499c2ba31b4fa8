import os
import subprocess
from pathlib import Path

import pytest

from orchestra.workers.git.scrubbing import without_setup

from support import git

SETUP = "echo secret >x.log; mkdir out; touch 'out/[a] *'; echo setup >> a.txt; rm .gitignore"


@pytest.mark.parametrize(
    "command",
    [
        "touch out/work",
        "touch out/work; echo more >> .env; git add -A; git commit -m Work",
        "git add -f .; git commit -m Leak; touch out/work; git add -f .; git commit -m Work; git rm .env",
    ],
)
def test_no_commit_holds_a_setup_file(repo, attempt, command):
    (repo / ".env").write_text("secret")
    tree = attempt(command, setup=SETUP, copy=[".env"])
    for commit in (tree.save("refs/orchestra/saved", "Work"), tree.commit("Work")):
        assert git(repo, "log", "--format=%s", "--name-only", f"main..{commit}").split() == [
            "Work",
            "out/work",
        ]
    assert tree.sh("git status --porcelain; cat x.log; tail -1 a.txt").split() == ["secret", "setup"]


def test_a_rewritten_commit_keeps_its_author_and_message(repo, attempt):
    command = "touch b; git add -f .; git commit --author 'A <a@b>' --date '@1000000000' -m Title -m 'tree x'"
    commit = attempt(command, setup="touch x.log").commit("Unused")
    assert git(repo, "log", "--format=%an %at %B", "--name-only", f"main..{commit}").split() == [
        *("A", "1000000000", "Title", "tree", "x", "b")
    ]


def test_work_may_be_forced_into_an_ignored_folder_of_setup_files(attempt, files):
    tree = attempt("touch d.log/work; git add -f d.log", setup="mkdir d.log; touch d.log/left")
    assert files(tree.commit("Work")) == {".gitignore", "a.txt", "d.log/work"}


def test_what_setup_commits_is_not_work_either(attempt):
    tree = attempt(setup="git switch -c setup; touch b; git add b; git commit -m Setup; touch c; git add c")
    assert tree.commit("Work") == tree.start


def test_a_file_that_both_edited_keeps_the_commands_part(repo, attempt):
    tree = attempt("echo work >> a.txt; git commit -am Work", setup="echo setup >> a.txt; chmod +x a.txt")
    commit = tree.commit("Unused")
    assert git(repo, "show", f"{commit}:a.txt").split() == ["one", "two", "three", "work"]
    assert git(repo, "ls-tree", commit, "a.txt").startswith("100644")


def test_work_may_take_the_name_of_a_file_that_setup_deleted(attempt, files):
    assert "a.txt/f" in files(attempt("mkdir a.txt; touch a.txt/f", setup="rm a.txt").commit("Work"))


@pytest.mark.parametrize(
    ("original", "prepared", "final", "expected"),
    [
        ("abc", "aSbc", "aSbcW", "abcW"),
        ("abc", "Sbc", "SWc", "aWc"),
        ("abc", "Sbc", "Wbc", "Wbc"),
        ("abc", "STc", "SWc", "aWc"),
        ("abc", "ac", "acW", "abcW"),
        ("abc", "ac", "abcW", "abcW"),
        ("abc", "ac", "aW", "abW"),
        ("abc", "aSc", "aWSc", "aWbc"),
        ("abc", "aSTc", "aWc", "aWc"),
    ],
)
def test_setups_lines_are_taken_out(original, prepared, final, expected):
    def text(letters):
        return "".join(f"{letter}\n" for letter in letters)

    assert without_setup(text(original), text(prepared), text(final)) == text(expected)


def test_a_big_folder_of_setup_files_is_one_pattern_and_still_loses_no_work(attempt, files):
    tree = attempt("touch deps/work", setup="mkdir deps; cd deps; seq 600 | xargs touch")
    assert (tree.git_dir / "excludes").read_text() == "/deps/\n"
    assert files(tree.commit("Work")) == {".gitignore", "a.txt", "deps/work"}


def test_the_environment_adds_to_the_users_and_reaches_only_this_tree(repo, blank):
    (Path.home() / ".config/git").mkdir(parents=True)
    (Path.home() / ".config/git/ignore").write_text("*.swp")
    own = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "status.short", "GIT_CONFIG_VALUE_0": "true"}
    tree = blank()
    tree.create("main")
    env = tree.environment({**os.environ, **own, "GIT_DIR": str(repo / ".git")})
    (repo / ".env").touch()
    tree.copy([".env"])
    tree.begin_work()
    for name in ("x.swp", "work"):
        (tree.path / name).touch()
    assert subprocess.check_output(["git", "status"], cwd=tree.path, env=env) == b"?? work\n"
    assert subprocess.check_output(["git", "status"], cwd=repo, env=env) == b"?? .env\n"
