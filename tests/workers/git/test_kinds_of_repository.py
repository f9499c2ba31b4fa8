"""Settings and layouts that a checkout has to follow."""

import shutil
import subprocess

import pytest

from orchestra.workers.git import Checkout, Repository, WorkRefused

from support import git, make_repo, needs_git

REF = "refs/orchestra/saved"


def commit_all(repo, files):
    for name, content in files.items():
        (repo / name).parent.mkdir(parents=True, exist_ok=True)
        (repo / name).write_bytes(content)
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "More")


def blob(repo, name):
    return subprocess.check_output(["git", "cat-file", "blob", name], cwd=repo)


@pytest.mark.parametrize("rules", [("--cone", "in"), ("--no-cone", "/in/")])
def test_sparse_patterns(repo, attempt, rules):
    commit_all(repo, {"in/a": b"a\n", "out/b": b"b\n", "out/c": b"c\n"})
    git(repo, "sparse-checkout", "init", rules[0])
    git(repo, "sparse-checkout", "set", rules[1])
    for script, expected in {
        "test ! -e out; echo 2 >in/a; git stash; git stash pop": "M\tin/a",
        "mkdir out; echo 2 >out/b; touch out/d": "M\tout/b\nA\tout/d",
        "git sparse-checkout disable; rm out/b": "D\tout/b",
    }.items():
        assert git(repo, "diff", "--name-status", "main", attempt(script).commit("Work")) == expected


def test_line_ends_and_encodings(repo, attempt):
    attributes = b"*.u working-tree-encoding=UTF-16LE\n"
    commit_all(repo, {".gitattributes": attributes, "t.u": "a\n".encode("utf-16-le"), "dos": b"a\r\n"})
    git(repo, "config", "core.autocrlf", "true")
    tree = attempt(r"printf 'b\r\n' >>dos; printf 'x\r\n' >>a.txt; git add dos; printf 'b\0\r\0\n\0' >>t.u")
    commit = tree.commit("Work")
    stored = [blob(repo, f"{commit}:{name}") for name in ("dos", "a.txt", "t.u")]
    assert stored == [b"a\r\nb\r\n", b"one\ntwo\nthree\nx\n", b"a\nb\n"]
    assert tree.sh("git status --porcelain") == ""


def test_a_rename_that_changes_only_the_case(repo, attempt, files):
    git(repo, "config", "core.ignorecase", "true")
    assert files(attempt("git mv a.txt A.txt").commit("Work")) == {".gitignore", "A.txt"}


def test_a_reftable_repository(tmp_path):
    needs_git(2, 45)
    git(tmp_path, "init", "-q", "-b", "main", "--ref-format=reftable", "new")
    commit_all(repo := tmp_path / "new", {"a": b""})
    (tmp_path / "attempt").mkdir()
    tree = Checkout(Repository.find(repo), tmp_path / "attempt")
    tree.create("main")
    tree.begin_work()
    git(tree.path, "switch", "-q", "main")
    commit_all(tree.path, {"b": b""})
    assert tree.save(REF, "Saved") == git(repo, "rev-parse", REF) != git(repo, "rev-parse", "main")


def test_hooks_that_are_named_in_the_config_do_not_run_for_our_git(repo, tmp_path, attempt):
    needs_git(2, 54)
    git(repo, "config", "--global", "hook.trap.command", f"touch '{tmp_path}/sprung'; true")
    for event in ("reference-transaction", "post-index-change"):
        git(repo, "config", "--global", "--add", "hook.trap.event", event)
    attempt("touch b").save(REF, "Saved")
    assert not (tmp_path / "sprung").exists()


def test_git_crypt_that_is_unlocked_only_in_a_linked_worktree(repo, tmp_path):
    if not shutil.which("git-crypt"):
        pytest.skip("git-crypt is not installed")
    git(repo, "worktree", "add", "-q", str(linked := tmp_path / "linked"))
    git(linked, "crypt", "init")
    commit_all(linked, {".gitattributes": b"*.key filter=git-crypt\n", "a.key": b"plain\n"})
    (tmp_path / "attempt").mkdir()
    Checkout(Repository.find(linked), tmp_path / "attempt").create("HEAD")
    assert (tmp_path / "attempt/tree/a.key").read_text() == "plain\n"


@pytest.mark.parametrize("storage", [None, "elsewhere"])
def test_its_git_finds_the_users_lfs_files(repo, attempt, storage):
    if not shutil.which("git-lfs"):
        pytest.skip("git-lfs is not installed")
    git(repo, "lfs", "install")
    if storage:
        git(repo, "config", "lfs.storage", storage)
    commit_all(repo, {".gitattributes": b"*.bin filter=lfs -text lockable\n", "a.bin": b"old\n"})
    assert attempt().sh("echo new >a.bin; git stash -q; cat a.bin") == "old"


def test_work_survives_a_prune_by_the_user_during_the_check(repo, attempt, files):
    tree = attempt("echo work >b")
    tree.commit("Work")
    git(repo, "gc", "-q", "--prune=now")
    assert "b" in files(tree.save(REF, "Saved"))


def test_a_submodule_that_a_merge_moved_is_not_moved_back(repo, tmp_path, attempt):
    library = make_repo(tmp_path / "library")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "-q", "add", library.as_uri(), "lib")
    git(repo, "commit", "-qm", "Add")
    bump = attempt("cd lib; touch new; git add new; git commit -m New").commit("Bump")
    git(repo, "branch", "bump", bump)
    with pytest.raises(WorkRefused, match=r"lib.*git submodule update"):
        attempt("git merge bump; touch own").commit("Work")


def test_stashing_what_setup_made(attempt, files):
    for then in ("git stash pop", "true"):
        tree = attempt(f"git stash -u; {then}; touch own", setup="touch made; echo setup >>a.txt")
        assert tree.repository.diffstat(tree.start, tree.commit("Work")).paths == ("own",)
        assert tree.save(REF, "Saved", accepted=True) is None or then == "true"
