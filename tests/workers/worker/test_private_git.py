"""A task's git is its own, and its commit is its own change and nothing else."""

import os
import random
import shutil
import subprocess
import venv
from pathlib import Path

import pytest

from orchestra import config
from orchestra.workers.process import bwrap

from support import git, make_repo
from worker_process import add, drain, files_in, outcomes

BWRAP, NO_SANDBOX = shutil.which("bwrap"), bwrap.problem()
FILTERS = {name: shutil.which(name) for name in ("git-lfs", "git-crypt")}


@pytest.fixture
def programs(tmp_path, monkeypatch, search_path, home):
    def provide(**found):
        (folder := tmp_path / "programs").mkdir(exist_ok=True)
        for name, path in found.items():
            if not path:
                pytest.skip(f"{name} is not installed")
            (folder / name).symlink_to(path)
        monkeypatch.setenv("PATH", f"{folder}:{search_path}")
        config.set_value(home, "sandbox.read", [search_path])

    return provide


@pytest.fixture(params=["plain", "sandbox"])
def sandbox(request, programs):
    if request.param == "sandbox":
        programs(bwrap=None if NO_SANDBOX else BWRAP)
    return request.param == "sandbox"


@pytest.fixture
def run(orchestra, queue, repo):
    def run(script, expect="done", *, cwd=repo, worker=None, **spec):
        task = add(queue, f"set -e\n{script}", **spec)
        drain(queue, cwd=cwd, worktree=True, **(worker or {}))
        task = orchestra.task(task)
        last = task.history[-1]
        assert last.outcome == expect, Path(last.log).read_text()
        return task

    return run


def commit(repo, name, text="x\n"):
    (repo / name).parent.mkdir(parents=True, exist_ok=True)
    (repo / name).write_text(text)
    git(repo, "add", "-f", name)
    git(repo, "commit", "-qm", name)


def users_state(repo):
    """Every file of the user's, but for objects and for our own refs and branches."""
    ours = ("objects", "refs/orchestra", "refs/heads/worker", "logs/refs/heads/worker")
    paths = [*repo.rglob("*"), *Path.home().rglob("*")]
    return {
        path: path.read_bytes()
        for path in paths
        if path.is_file() and not any(path.is_relative_to(repo / ".git" / name) for name in ours)
    }


def test_nothing_that_a_task_does_with_git_reaches_the_user_or_another_task(run, repo):
    git(repo, "config", "user.email", "mine@example.invalid")
    git(repo, "config", "--global", "core.hooksPath", str(Path.home() / "hooks"))
    git(repo, "remote", "add", "origin", "../elsewhere.git")
    (Path.home() / "hooks").mkdir()
    (repo / "README.md").write_text("stashed")
    git(repo, "stash")
    git(repo, "tag", "v1")
    before = users_state(repo)
    run(
        """git stash; ! git stash pop
        git config user.email task@example.invalid; git config --global user.name Task
        git remote remove origin
        touch a; git add a; git commit -qm A; git branch -f main; git tag -d v1; git tag v2
        git gc -q --prune=now; echo b >a; git stash""",
        setup='hook=$(git rev-parse --git-path hooks)/post-commit; echo true >"$hook"; chmod +x "$hook"',
    )
    assert users_state(repo) == before
    look = "git stash list; git config user.email; git config user.name; git tag; git remote get-url origin"
    seen = run(f'({look}; ls "$(git rev-parse --git-path hooks)") >"$ORCHESTRA_RESULT_FILE"').result
    assert seen.splitlines() == ["mine@example.invalid", "Orchestra", "v1", f"{repo.parent}/elsewhere.git"]


def test_git_behaves_as_in_the_users_clone(run, repo, tmp_path):
    (tmp_path / "work.gitconfig").write_text("[user]\nname = At Work\nemail = work@example.invalid\n")
    git(repo, "config", "--global", "user.email", "home@example.invalid")
    git(repo, "config", "--global", f"includeIf.gitdir:{repo}/.path", str(tmp_path / "work.gitconfig"))
    git(repo, "config", "filter.up.clean", "tr a-z A-Z")
    (repo / ".git/info").mkdir(exist_ok=True)
    (repo / ".git/info/exclude").write_text("*.mine\n")
    (repo / ".git/info/attributes").write_text("*.up filter=up\n")
    git(tmp_path, "clone", "-q", "--bare", str(repo), "origin.git")
    git(repo, "remote", "add", "origin", "../origin.git")
    git(repo, "fetch", "-q", "origin")
    git(repo, "remote", "set-head", "origin", "main")
    task = run(
        "git fetch -q origin; git symbolic-ref refs/remotes/origin/HEAD; touch a.mine; echo a >a.up;"
        "git add -A; git commit -qm Own; echo b >b.up"
    )
    assert set(git(repo, "log", "-2", "--format=%an %ae", task.commit).splitlines()) == {
        "At Work work@example.invalid"
    }
    assert files_in(repo, task.commit) == {"a.up", "b.up"}
    assert git(repo, "show", f"{task.commit}:a.up", f"{task.commit}:b.up") == "A\nB"


@pytest.mark.parametrize("move", ["git reset -q --hard main", "git checkout -q main", "git rebase -q main"])
def test_only_its_own_change_is_taken_when_it_moves_head(run, queue, repo, sandbox, move):
    base = git(repo, "rev-parse", "HEAD")
    first = run("echo first >first", base=base)
    commit(repo, "newer")
    check = "test -e first && test -e own && test ! -e newer"
    task = run(f"{move}; touch own", after=[first], base=base, check=check, sandbox=sandbox)
    assert git(repo, "diff", "--name-status", first.commit, task.commit) == "A\town"


def test_a_change_made_elsewhere_that_conflicts_fails_and_is_not_gone_on_from(run, repo):
    first = run("echo first >README.md")
    script = """if test $ORCHESTRA_ATTEMPT = 1; then git checkout -q main; echo own >README.md
        else grep first README.md; touch second; fi"""
    task = run(script, after=[first], attempts=2, on_retry="continue")
    refused = task.history[0]
    assert refused.outcome == "refused" and "README.md" in refused.error
    assert git(repo, "show", f"{refused.saved_ref}:README.md") == "own"
    assert git(repo, "diff", "--name-only", first.commit, task.commit) == "second"


def test_amending_the_commit_that_it_starts_on_is_a_plain_edit(run, repo):
    first = run("echo first >README.md")
    task = run("echo own >README.md; git commit -qa --amend -m Amended", after=[first])
    assert git(repo, "rev-parse", f"{task.commit}~") == first.commit


@pytest.mark.parametrize(("last", "outcome"), [("false", "failed"), ("touch other", "done")])
def test_a_commit_that_it_reset_away_is_saved(run, repo, sandbox, last, outcome):
    script = f"touch a; git add a; git commit -qm Lost; git reset -q --hard HEAD~; {last}"
    task = run(script, outcome, sandbox=sandbox)
    git(repo, "gc", "-q", "--prune=now")
    assert "Lost" in git(repo, "log", "--format=%s", task.history[0].saved_ref).split()
    assert not task.commit or "Lost" not in git(repo, "log", "--format=%s", task.commit)


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("rebase side", "git rebase"),
        ("merge side", "git merge"),
        ("cherry-pick side", "git cherry-pick"),
        ("revert --no-edit side", "git revert"),
        ("cherry-pick --no-commit side", "conflicts in README.md"),
    ],
)
def test_a_half_finished_operation_fails_the_attempt(run, repo, command, said):
    git(repo, "switch", "-qc", "side")
    commit(repo, "README.md", "side\n")
    git(repo, "switch", "-q", "main")
    task = run(f"echo mine >README.md; git commit -qam Mine; git {command} || true", "refused")
    assert said in task.error and "Mine" in git(repo, "log", "--format=%s", task.history[0].saved_ref)


@pytest.mark.parametrize(
    "then", ["true", "git add lock; git commit -qm Lock", "git add -A; git commit -qm All"]
)
def test_its_edit_of_a_file_that_setup_made_is_work_unless_ignored(run, repo, sandbox, then):
    commit(repo, ".gitignore", "*.log\n")
    setup = "echo 1 >lock; echo 1 >same; echo 1 >a.log"
    script = f"echo 2 >>lock; echo 1 >same; echo 2 >>a.log; {then}"
    task = run(script, setup=setup, check='test -z "$(git status -s)"', sandbox=sandbox)
    assert files_in(repo, task.commit) == {".gitignore", "lock"}
    assert git(repo, "show", f"{task.commit}:lock") == "1\n2"


@pytest.mark.parametrize("then", ["true", "git -C web add x; git -C web commit -qm X; git add web"])
def test_a_repository_that_it_made_cannot_pass_the_check(run, then):
    task = run(f"git init -q web; touch web/x; {then}", "refused", check="test -e web/x")
    assert "web" in task.error and Path(task.history[0].kept_tree, "web/x").exists()


def test_a_file_that_it_hid_from_git_is_there_for_the_check(run):
    run(
        "git update-index --skip-worktree README.md; rm README.md",
        "check-failed",
        check="test ! -e README.md",
    )


@pytest.fixture
def secret(repo):
    commit(repo, ".gitignore", ".env\n")
    (repo / ".env").write_text("MODE=development\nAPI_KEY=made-up-value\n")
    return "made-up-value"


def in_the_repository(repo, text):
    return text.encode() in subprocess.check_output(
        ["git", "cat-file", "--batch-all-objects", "--batch"], cwd=repo
    )


@pytest.mark.parametrize("then", ["true", "git add -A; git commit -qm All"])
def test_a_copy_of_a_secret_file_is_left_out(run, repo, secret, sandbox, then):
    script = f"sed -i.bak s/development/test/ .env; echo 'API_KEY= for development' >notes; {then}"
    task = run(script, copy=(".env",), check="test ! -e .env.bak", sandbox=sandbox)
    assert files_in(repo, task.commit) == {".gitignore", "notes"} and not in_the_repository(repo, secret)


@pytest.mark.parametrize("script", ["cat .env >>README.md", ". ./.env; echo \"key = '$API_KEY'\" >README.md"])
def test_a_secret_in_another_file_fails_the_attempt_and_is_not_saved(run, repo, secret, script):
    task = run(f'{script}; git commit -qam "$(cat .env)"', "refused", copy=(".env",))
    assert "README.md" in task.error and secret not in task.error and not in_the_repository(repo, secret)


@pytest.mark.parametrize(
    ("script", "path"),
    [
        ("dd if=/dev/zero of=big.bin bs=1 count=0 seek=51M", "big.bin"),
        ("mkdir cache; cd cache; seq 1300 | xargs touch", "cache"),
        ("ln -s '{repo}/README.md' link", "link"),
        ("mkdir in; ln -s ../../out in/link", "in/link"),
    ],
)
def test_what_nobody_would_commit_fails_unless_it_is_allowed(run, repo, script, path):
    script = script.format(repo=repo)
    error = run(script, "refused").error
    assert path in error and "allow_files" in error
    assert any(name.startswith(path) for name in files_in(repo, run(script, allow_files=(path,)).commit))


def test_what_a_retry_deleted_is_not_in_the_history_either(run, repo):
    script = "if test $ORCHESTRA_ATTEMPT = 1; then ln -s /etc link; touch work; else rm link; fi"
    task = run(script, attempts=2, on_retry="continue")
    assert git(repo, "log", "--format=", "--name-only", f"main..{task.commit}") == "work"


def test_moving_many_files_adds_none(run, repo):
    first = run("mkdir old; cd old; seq 1100 | xargs touch", allow_files=("old",))
    run("mv old new; ln -s new/1 link", after=[first])


@pytest.mark.parametrize(
    "script",
    [
        "git commit -q --allow-empty -m Empty",
        "touch a; git add a; git commit -qm A; git revert --no-edit HEAD",
    ],
)
def test_commits_that_change_nothing_are_no_change(run, script):
    run(script, "no-change", expect_change=True)


def test_git_crypt_files_are_encrypted(run, repo, programs, sandbox):
    programs(**{"git-crypt": FILTERS["git-crypt"]})
    git(repo, "crypt", "init")
    commit(repo, ".gitattributes", "*.key filter=git-crypt\n")
    commit(repo, "old.key", "old plain text\n")
    script = """echo 'first plain text' >a.key; git add a.key; git commit -qm A
        echo 'second plain text' >b.key; mv old.key moved.key"""
    task = run(script, check='grep second b.key && test -z "$(git status -s)"', sandbox=sandbox)
    assert not in_the_repository(repo, "plain text")
    git(repo, "merge", "-q", task.commit)
    assert [(repo / f"{name}.key").read_text().split()[0] for name in ("a", "b", "moved")] == [
        *("first", "second", "old")
    ]
    run("echo more >>a.key", "refused" if sandbox else "done", sandbox=sandbox)
    run("rm .gitattributes; echo 'plain text' >c.key" if sandbox else "git-crypt lock", sandbox=sandbox)
    assert not in_the_repository(repo, "plain text") and (repo / ".git/git-crypt/keys/default").exists()


def test_lfs_files_are_pointers_and_their_content_is_kept(run, repo, programs, sandbox):
    programs(**{"git-lfs": FILTERS["git-lfs"]})
    git(repo, "lfs", "install")
    commit(repo, ".gitattributes", "*.bin filter=lfs -text\n")
    commit(repo, "old.bin", "old content\n")
    script = """echo 'draft content' >a.bin; git add a.bin; git commit -qm A; echo 'first content' >a.bin
        echo '*.dat filter=lfs -text' >>.gitattributes; echo 'second content' >b.dat"""
    task = run(script if sandbox else f"grep old old.bin; {script}", sandbox=sandbox)
    assert not in_the_repository(repo, " content")
    git(repo, "merge", "-q", task.commit)
    assert (repo / "a.bin").read_text() + (repo / "b.dat").read_text() == "first content\nsecond content\n"
    assert git(repo, "cat-file", "--filters", "HEAD~:a.bin") == "draft content"


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_partial_clone(run, tmp_path, sandbox, is_sparse):
    origin = make_repo(tmp_path / "origin", {"in/a": "a\n", "out/b": "b\n"})
    git(origin, "config", "uploadpack.allowFilter", "true")
    git(origin, "switch", "-qc", "side")
    commit(origin, "in/a", "not fetched yet\n")
    git(origin, "switch", "-q", "main")
    git(tmp_path, "clone", "-q", "--filter=blob:none", *["--sparse"] * is_sparse, origin.as_uri(), "clone")
    clone = tmp_path / "clone"
    if is_sparse:
        git(clone, "sparse-checkout", "set", "in")
    script = "grep fetched in/a; echo own >in/c; git add in; git commit -qm C; touch d"
    task = run(script, cwd=clone, base="origin/side", sandbox=sandbox, check=f"test {'!' * is_sparse} -e out")
    assert git(clone, "diff", "--name-only", "origin/side", task.commit).split() == ["d", "in/c"]
    git(clone, "fsck", "--connectivity-only")


def test_a_repository_with_sha256_ids(run, tmp_path):
    git(tmp_path, "init", "-q", "-b", "main", "--object-format=sha256", "new")
    commit(tmp_path / "new", "a")
    task = run("touch b; git add b; git commit -qm B; touch c", cwd=tmp_path / "new", setup="touch made")
    assert files_in(tmp_path / "new", task.commit) == {"a", "b", "c"}


COMMANDS = """
    echo {n} >own{n}
    echo {n} >own{n}; git add own{n}; git commit -qm c{n} && echo c{n} >>$LOG
    echo {n} >>README.md; git commit -qam c{n} && echo c{n} >>$LOG
    git commit -q --amend --allow-empty -m c{n} && echo c{n} >>$LOG
    git stash -u
    git stash pop
    git stash clear
    git reset --hard main
    git reset --hard HEAD~
    git reset --soft main
    git reset side
    git checkout main
    git checkout side
    git checkout -b topic{n}
    git checkout --orphan orphan{n}
    git switch --detach v1
    git rebase main
    git rebase side
    git rebase --abort
    git merge --no-edit main
    git merge --abort
    git cherry-pick side
    git branch -f main
    git branch -D side
    git tag -f v1
    git update-ref -d refs/heads/main
    git config user.email {n}@example.invalid
    git config --global user.name {n}
    git config core.bare true
    git remote add other{n} /nowhere
    git notes add -f -m {n}
    git gc --prune=now
    git repack -ad
    git clean -ffdx
    git worktree add ../linked{n} -b linked{n}
    git update-index --assume-unchanged README.md
    echo true >"$(git rev-parse --git-path hooks)/pre-push"
"""


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 4))))
def test_random_git_commands(orchestra, queue, repo, tmp_path, seed):
    chance, base = random.Random(seed), git(repo, "rev-parse", "HEAD")
    git(repo, "tag", "v1")
    git(repo, "switch", "-qc", "side")
    commit(repo, "README.md", "side\n")
    git(repo, "switch", "-q", "main")
    commit(repo, "newer")
    (repo / "newer").write_text("stashed")
    git(repo, "stash")
    (repo / "newer").write_text("edited")
    before = users_state(repo)
    first, tasks = add(queue, "echo first >first", base=base), []
    for number in range(8):
        picked = chance.choices(COMMANDS.strip().splitlines(), [4, 8, 3, *[1] * 34], k=chance.randint(2, 9))
        script = "\n".join(line.format(n=f"{number}-{step}") for step, line in enumerate(picked))
        # The check records the files that it saw, through a git folder that the task never touched.
        seen = tmp_path / f"seen{number}"
        check = f"export GIT_DIR={seen}; git init -q; git --work-tree=. add -A; git write-tree >{seen}/tree"
        env = {"LOG": str(tmp_path / f"log{number}")}
        ending = chance.choice(["true", "true", "false"])
        tasks.append(add(queue, f"{script}\n{ending}", after=[first], base=base, env=env, check=check))
    drain(queue, cwd=repo, worktree=True, count=2)

    assert users_state(repo) == before
    git(repo, "gc", "-q", "--prune=now")
    for number, task in enumerate(map(orchestra.task, tasks)):
        story = task.spec.run, task.error
        assert outcomes(orchestra, task)[0] in ("done", "failed", "refused"), story
        log = tmp_path / f"log{number}"
        kept = git(repo, "log", "--format=%s", f"--glob=refs/orchestra/{task.id8}/*").split()
        assert set(log.read_text().split() if log.exists() else ()) <= set(kept), story
        if task.state == "done":
            checked = (tmp_path / f"seen{number}/tree").read_text().strip()
            assert git(repo, "rev-parse", f"{task.head}^{{tree}}") == checked, story
            # No command here deletes the dependency's file, except by cleaning it away once it is untracked.
            if "git clean" not in task.spec.run and "git stash -u" not in task.spec.run:
                assert "first" in files_in(repo, task.head), story


@pytest.mark.parametrize(("code", "outcome"), [("def (", "check-failed"), ("NEW = 1", "done")])
def test_the_check_imports_the_tasks_code_under_an_editable_install(run, repo, monkeypatch, code, outcome):
    commit(repo, "src/project.py", "NEW = None\n")
    venv.create(folder := repo.parent / "venv", symlinks=True)
    (next(folder.glob("lib/*/site-packages")) / "project.pth").write_text(f"{repo}/src\n")
    monkeypatch.setenv("PATH", f"{folder}/bin:{os.environ['PATH']}")
    check = (
        "python -c 'import project; assert project.NEW'"
        if outcome == "done"
        else "python -c 'import project'"
    )
    run(f"echo '{code}' >src/project.py", outcome, check=check)
