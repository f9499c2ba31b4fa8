"""A checkout's files go from one run to the next, and nothing else does."""

import itertools
import os
import shutil
import subprocess
import time

import pytest

from orchestra.workers.git import Checkout, Repository, reuse
from orchestra.workers.git.reuse import Reuse

from support import git, make_repo

FILES = {"a.txt": "a\n", "still": "s\n", "src/b.py": "b\n", "src/deep/c.py": "c\n", ".gitignore": "*.log\n"}
ASKED = (
    *("ls-files --stage -v", "status --porcelain --ignored", "for-each-ref", "stash list", "reflog"),
    *("config --get-regexp ^(spoiled|core.sparse)", "rev-parse HEAD"),
)
SPOILERS = [
    "echo x >new; echo x >ignored.log; mkdir -p empty/deeper src/deep/too; mkfifo pipe src/pipe",
    "echo x >>a.txt; rm src/b.py; chmod 444 src/deep/c.py",
    "cp -p a.txt ../was; echo b >a.txt; touch -r ../was a.txt",
    "echo x >>a.txt; git update-index --assume-unchanged a.txt; git update-index --skip-worktree src/b.py",
    "git config spoiled.yes 1; git config --global spoiled.too 1; git branch b; git tag t",
    "echo x >>a.txt; git stash -q; echo y >b; git add b; git commit -qm b",
    "git sparse-checkout init --cone; git sparse-checkout set src/deep",
    "git init -q src/deep; git init -q nested; rm .git; git init -q",
    "mv src ../moved; ln -s $OUTSIDE src",
    "rm -r src; echo file >src; rm a.txt; mkdir a.txt; touch a.txt/x",
    "ln a.txt src/linked; mv src/deep src/other; cp -a src/other src/deep",
    "chmod 700 src; chmod 000 src/deep",
    "echo '* text eol=crlf' >.gitattributes; rm a.txt; git checkout -q a.txt",
]


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo", FILES)


@pytest.fixture
def check_out(repo, tmp_path):
    numbers = itertools.count()
    (root := tmp_path / reuse.FOLDER).mkdir()

    def check_out(commit="main", is_reused=True, sandboxed=False, **options):
        (folder := tmp_path / f"run-{next(numbers)}").mkdir()
        checkout = Checkout(
            Repository.find(repo), folder, sandboxed, Reuse(root, **options) if is_reused else None
        )
        checkout.create(commit)
        return checkout

    return check_out


def run(checkout, script, **env):
    subprocess.run(
        ["sh", "-ec", script], cwd=checkout.path, env=checkout.environment(os.environ | env), check=True
    )


def seen(checkout):
    """All that a task can tell about its checkout, apart from where it is."""
    files = {}
    for folder, folders, names in os.walk(checkout.path):
        for path in (os.path.join(folder, name) for name in (".", *folders, *names)):
            status, name = os.lstat(path), os.path.relpath(path, checkout.path)
            is_file = os.path.isfile(path) and name != ".git"
            files[name] = status.st_mode, is_file and (status.st_nlink, (checkout.path / name).read_bytes())
    options = {"cwd": checkout.path, "env": checkout.environment(os.environ), "capture_output": True}
    return files, [subprocess.run(["git", *asked.split()], **options).stdout for asked in ASKED]


def stamp(checkout):
    return (checkout.path / "still").stat().st_ctime_ns


@pytest.mark.parametrize("spoiler", SPOILERS)
def test_the_next_run_sees_what_a_new_checkout_would_show(check_out, repo, tmp_path, spoiler):
    (outside := tmp_path / "outside").mkdir()
    (outside / "b.py").write_text("the user's")
    first = check_out()
    before = stamp(first)
    first.begin_work()
    run(first, spoiler, OUTSIDE=str(outside))
    first.save("refs/orchestra/saved", "Saved")
    first.remove()
    for _ in range(2):
        second = check_out()
        assert stamp(second) == before
        assert seen(second) == seen(check_out(is_reused=False))
        assert second.tree.changed() == []
        second.remove()
    assert (outside / "b.py").read_text() == "the user's"


def test_it_follows_the_commit_back_and_forth(check_out, repo):
    git(repo, "rm", "-qr", "src/deep", "a.txt")
    (repo / "src/deep").write_text("a file now")
    (repo / "a.txt/in").mkdir(parents=True)
    (repo / "a.txt/in/it").symlink_to("nowhere")
    (repo / "src/b.py").chmod(0o755)
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Other")
    stamps = set()
    for commit in ("main~", "main", "main~", "main"):
        checkout = check_out(commit)
        assert seen(checkout) == seen(check_out(commit, is_reused=False))
        assert checkout.tree.changed() == []
        stamps.add(stamp(checkout))
        run(checkout, "echo x >>src/b.py; rm -r src/deep; touch src/new")
        checkout.remove()
    assert len(stamps) == 1


def test_what_changes_while_it_is_idle_is_undone(check_out):
    first = check_out()
    place = first.path
    first.remove()
    (place / "src/b.py").write_text("x\n")
    (place / "src/deep/new").touch()
    assert seen(check_out()) == seen(check_out(is_reused=False))


@pytest.mark.parametrize(
    "change",
    [
        "git config core.autocrlf true",
        "echo '* text eol=crlf' >.gitattributes; git add .; git -c user.name=a -c user.email=a commit -m A",
        "mkdir -p .git/info; echo '* text eol=crlf' >.git/info/attributes",
    ],
)
def test_files_that_git_would_now_write_otherwise_are_written_again(check_out, repo, change):
    check_out().remove()
    subprocess.run(["sh", "-ec", change], cwd=repo, check=True)
    assert (check_out().path / "still").read_bytes() == b"s\r\n"


@pytest.mark.parametrize(
    "harm",
    [
        "chmod 700 .",
        "cd ..; mv tree old; ln -s $REPO tree",
        "cd ..; rm -r tree",
        "rm ../index",
        "echo x >../index; rm a.txt",
    ],
)
def test_a_tree_that_cannot_be_proved_clean_is_replaced(check_out, repo, harm):
    first = check_out()
    before = stamp(first)
    run(first, harm, REPO=str(repo))
    first.remove()
    second = check_out()
    assert stamp(second) != before and seen(second) == seen(check_out(is_reused=False))
    assert not git(repo, "status", "--porcelain")


def test_the_tree_of_a_killed_run_goes_to_nobody_else(check_out, repo):
    killed = check_out()
    killed.begin_work()
    (place := killed.path).joinpath("work").touch()
    other = check_out()
    assert other.path != place and not (other.path / "work").exists()
    recovered = Checkout.recover(killed.folder)
    assert "work" in git(repo, "ls-tree", "--name-only", recovered.save("refs/orchestra/saved", "Saved"))
    recovered.remove()
    assert not place.parent.exists()


def test_an_idle_tree_holds_no_copied_secret(check_out, repo):
    (repo / "secret.log").write_text("TOKEN=abcdef123456")
    checkout = check_out()
    checkout.copy(["secret.log"])
    run(checkout, "cp secret.log src/backup.log")
    place = checkout.path
    checkout.remove()
    assert (place / "still").exists() and not list(place.parent.rglob("*.log"))


def keep_and_release(checkout):
    run(checkout, "mkdir -p env/lib src/deep/modules build/cache; touch env/lib/x build/out stray")
    checkout.remember_setup(None)
    checkout.begin_work()
    checkout.commit("Work")
    checkout.passes_environment = True
    checkout.remove()


def test_only_the_named_folders_stay_and_none_is_committed(check_out, repo):
    keep = ["env", "**/modules", "build/cache", "src", "stray"]
    keep_and_release(check_out(keep=keep, purpose="p"))
    second = check_out(keep=keep, purpose="p")
    new = seen(second)[0].keys() - seen(check_out(is_reused=False))[0].keys()
    assert new == {"env", "env/lib", "env/lib/x", "src/deep/modules", "build", "build/cache"}
    second.begin_work()
    run(second, "touch env/more mine; git add -Af; git commit -qm All")
    assert git(repo, "diff", "--name-only", "main", second.commit("Work")) == "mine"


@pytest.mark.parametrize("options", [{"purpose": "other"}, {"is_fresh": True}, {"sandboxed": True}])
def test_kept_folders_do_not_pass_to_another_kind_of_run(check_out, options):
    place = (first := check_out(keep=["env"], purpose="p")).path
    keep_and_release(first)
    second = check_out(**{"keep": ["env"], "purpose": "p", **options})
    assert second.path != place and not (second.path / "env").exists()


def test_a_folder_that_a_task_made_stays_only_if_git_ignores_it(check_out):
    options = {"keep": ["vendor", "build.log"], "purpose": "p"}
    first = check_out(**options)
    run(first, "mkdir vendor build.log; touch vendor/work build.log/out")
    first.passes_environment = True
    first.remove()
    second = check_out(**options)
    assert (second.path / "build.log/out").exists() and not (second.path / "vendor").exists()


def test_a_folder_that_becomes_a_symlink_is_not_followed(check_out, repo, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "b.py").write_text("the user's")
    check_out().remove()
    git(repo, "rm", "-qr", "src")
    (repo / "src").symlink_to(outside)
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Link")
    check_out().remove()
    (outside / "b.py").write_text("edited")
    assert check_out().tree.changed() == [] and (outside / "b.py").read_text() == "edited"


def test_a_setups_files_come_back_whole_also_beside_a_submodule(check_out, repo, tmp_path):
    module = make_repo(tmp_path / "module")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(module), "module")
    git(repo, "commit", "-qm", "Submodule")
    first = check_out(purpose="p")
    run(first, "mkdir -m 700 private; touch private/key; git init -q cloned")
    assert first.remember_setup("inputs") is None
    first.passes_environment = True
    first.remove()
    second = check_out(purpose="p")
    assert not second.tree.kept.restore_setup("others") and second.tree.kept.restore_setup("inputs")
    assert (second.path / "private").stat().st_mode & 0o777 == 0o700
    assert (second.path / "cloned/.git/HEAD").exists() and (second.path / "module/README.md").exists()
    run(second, "touch module/built")
    second.tree.kept.forget_setup()
    assert second.remember_setup("inputs") == "edited module"


def test_a_tree_in_use_is_no_orphan_if_checkouts_is_a_symlink(repo, tmp_path):
    (disk := tmp_path / "big disk").mkdir()
    (folder := tmp_path / "home/attempts/db/run-1").mkdir(parents=True)
    (root := tmp_path / "home" / reuse.FOLDER).symlink_to(disk)
    Checkout(Repository.find(repo), folder, reuse=Reuse(root)).create("main")
    assert list(reuse.drop_orphans(root.parent, time.time() + 60)) == []
    Checkout.recover(folder).remove()
    assert not any(disk.iterdir())


def test_retention_takes_idle_trees_and_leaves_those_in_use(check_out, tmp_path):
    idle, busy = check_out(), check_out()
    folder = idle.path.parent
    idle.remove()
    assert list(reuse.drop_idle(tmp_path, time.time() - 60)) == []
    assert list(reuse.drop_idle(tmp_path, time.time() + 60)) == [folder]
    assert list((tmp_path / reuse.FOLDER).iterdir()) == [busy.path.parent]


KINDS = {
    "sparse": "git sparse-checkout init --cone; git sparse-checkout set src/deep",
    "crlf": "git config core.autocrlf true",
    "lfs": "git lfs install --local; git lfs track '*.py' '*.txt'; git add --renormalize .",
    "git-crypt": "git-crypt init; echo '*.py filter=git-crypt' >.gitattributes; git add --renormalize .",
}


@pytest.mark.parametrize("kind", KINDS)
def test_filters_and_sparse_patterns_apply_to_what_is_written_again(check_out, repo, kind):
    if kind in ("lfs", "git-crypt") and not shutil.which(f"git-{kind.removeprefix('git-')}"):
        pytest.skip(f"{kind} is not installed")
    later = "mkdir -p far; echo x >far/x.py; echo more >>src/deep/c.py; echo new >src/deep/new.py"
    commit = "git add -A --sparse; git -c user.name=a -c user.email=a commit --allow-empty -m A"
    subprocess.run(["sh", "-ec", f"{KINDS[kind]}; {commit}; {later}; {commit}"], cwd=repo, check=True)
    stamps = set()
    for revision in ("main~", "main", "main~"):
        checkout = check_out(revision)
        assert seen(checkout) == seen(check_out(revision, is_reused=False))
        stamps.add(stamp(checkout))
        run(checkout, "echo x >>src/b.py; rm a.txt; mkdir -p far; touch far/x.py")
        checkout.remove()
    assert len(stamps) == 1
