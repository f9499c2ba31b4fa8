"""The main job: tasks from checkout to landed commit, on a large repository, against plain git."""

import io
import os
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import venv
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.client import RELAY, stopping_daemons
from benchmarks.measure import ROUNDS, Skipped, isolated, medians, require_program, timed
from benchmarks.table import Row, compared

TASKS = 100
# The peers have no cost that is shared between tasks, so fewer tasks give the same rate.
PEER_TASKS, PEER_TASKS_WITH_SETUP = 15, 4
RELEASE = "ed99a6e"
ORCHESTRA = [RELAY[0]]
# `make bench` puts the source distributions and the wheels here.
DOWNLOADS = Path(sys.prefix, "downloads")
SETUP = (
    f"{sys.executable} -m venv .venv && .venv/bin/pip install -q --no-index --find-links {DOWNLOADS}/wheels "
    "asgiref sqlparse pytest"
)
_WORK = '(cd "$w"; {setup}; echo $n >task$n.txt; git add -A; git commit -qm task$n; test -s task$n.txt)'
_BY_HAND = f"""w=../tree$n; git worktree add -q -b t$n $w main; {_WORK}
git merge -q --ff-only t$n; git worktree remove --force $w; git branch -qd t$n"""
_WARMTREE = f"""w=$(warmtree take t$n --no-refill); {_WORK}
git merge -q --ff-only t$n; warmtree release t$n"""


def django() -> Iterator[Row]:
    source = _source("django")
    yield from _small_tasks("Django", source)
    settings = f"setup = '{SETUP}'\nkeep = ['.venv']\nsetup_inputs = ['pyproject.toml']"
    [ours], [by_hand] = medians(
        partial(_orchestra, source, settings), partial(_peer, source, _BY_HAND, PEER_TASKS_WITH_SETUP, SETUP)
    )
    yield compared("The same with a venv as its setup", "/min", ours, "by hand", by_hand, at_least=10)


def ansible() -> Iterator[Row]:
    yield from _small_tasks("ansible-core", _source("ansible"))


def _small_tasks(name: str, source: Path) -> Iterator[Row]:
    require_program("warmtree")
    [ours], [pooled], [by_hand] = medians(
        partial(_orchestra, source), partial(_peer, source, _WARMTREE), partial(_peer, source, _BY_HAND)
    )
    work = f"{TASKS} small tasks on {name}, `run` and `land`"
    yield compared(work, "/min", ours, "warmtree", pooled, at_least=2)
    yield compared(work, "/min", ours, "by hand", by_hand, at_least=6)


def _orchestra(source: Path, settings: str = "") -> float:
    _make_repository(source)
    _write_plan(TASKS, settings)
    with stopping_daemons(), timed() as watch:
        _run(*ORCHESTRA, "run", "../plan.toml", "-j", "1")
        _run(*ORCHESTRA, "land", "bench")
    _require_landed(TASKS)
    return TASKS / watch.seconds * 60


def _peer(source: Path, script: str, tasks: int = PEER_TASKS, setup: str = ":") -> float:
    _make_repository(source)
    if script == _WARMTREE:  # Filling its pool is not timed, though Orchestra's first checkout is.
        _run("sh", "-ec", "warmtree init --no-skill --no-instructions; warmtree size 1; sleep 1")
    with timed() as watch:
        _run("sh", "-ec", f"for n in $(seq {tasks}); do {script.format(setup=setup)}; done")
    _require_landed(tasks)
    return tasks / watch.seconds * 60


def growth() -> Iterator[Row]:
    # One run of each size, since they take minutes. Each is landed several times.
    large, small = (isolated(partial(_run_and_land, count)) for count in (1000, 100))
    assert isinstance(large, tuple) and isinstance(small, tuple)
    for work, ours, base in zip(("Running", "Landing"), large, small, strict=True):
        yield compared(f"{work} 1,000 tasks", " s", ours, "100 tasks", base, at_most=12)


def _run_and_land(count: int) -> tuple[float, float]:
    """Each landing is on a branch that has moved, so that every commit is replayed."""
    _make_repository(None)
    _write_plan(count)
    landings = []
    with stopping_daemons():
        with timed() as running:
            _run(*ORCHESTRA, "run", "../plan.toml", "-j", "1")
        for number in range(ROUNDS):
            _run("sh", "-ec", f"git checkout -qb b{number} main; touch f; git add f; git commit -qm Moved")
            with timed() as watch:
                _run(*ORCHESTRA, "land", "bench", "--into", f"b{number}")
            _require_landed(count)
            landings.append(watch.seconds)
    return running.seconds, sorted(landings)[ROUNDS // 2]


def cold() -> Iterator[Row]:
    with tempfile.TemporaryDirectory(prefix="orchestra-release-") as folder:
        released = _install_release(Path(folder))
        ours, theirs = medians(partial(_cold, ORCHESTRA), partial(_cold, released), rounds=ROUNDS + 4)
    for work, now, then in zip(("A cold `run` of one task", "Its `land`"), ours, theirs, strict=True):
        yield compared(work, " ms", now * 1000, "version 0.1.0", then * 1000, at_most=0.5)


def _cold(orchestra: list[str]) -> tuple[float, float]:
    """In a new home, with no daemon running."""
    _make_repository(None)
    _write_plan(1)
    with stopping_daemons():
        with timed() as running:
            _run(*orchestra, "run", "../plan.toml")
        with timed() as landing:
            _run(*orchestra, "land", "bench")
    _require_landed(1)
    return running.seconds, landing.seconds


def _install_release(folder: Path) -> list[str]:
    """In a venv that borrows our dependencies. Its daemons start without PYTHONPATH."""
    archived = subprocess.run(["git", "archive", RELEASE], cwd=Path(__file__).parents[1], capture_output=True)
    if archived.returncode:
        raise Skipped(f"this clone lacks the commit {RELEASE}")
    _extract(archived.stdout, folder / "source")
    venv.create(folder / "venv", symlinks=True)
    [packages] = folder.glob("venv/lib/*/site-packages")
    (packages / "paths.pth").write_text(f"{folder / 'source'}\n{sysconfig.get_path('purelib')}\n")
    _run(sys.executable, "-m", "compileall", "-q", *map(str, folder.glob("source/orchestra/**/")))
    return [str(folder / "venv/bin/python"), "-P", "-m", "orchestra"]


def _source(name: str) -> Path:
    for archive in DOWNLOADS.glob("*.tar.gz"):
        if archive.name.lower().startswith(name):
            return archive
    raise Skipped(f"the source of {name} is not in {DOWNLOADS}")


def _make_repository(source: Path | None) -> None:
    """Enter a new repository that holds a source distribution, or one file."""
    if source:
        _extract(source.read_bytes(), Path("source"))
        next(Path("source").iterdir()).rename("repository")
    os.makedirs("repository", exist_ok=True)
    os.chdir("repository")
    Path("README").touch()
    Path("../.gitconfig").write_text("[user]\nname = Bench\nemail = bench@example.com\n[gc]\nauto = 0\n")
    _run("sh", "-ec", "git init -qb main; echo .venv >>.gitignore; git add -Af; git commit -qm A; git gc -q")
    os.sync()


def _extract(content: bytes, folder: Path) -> None:
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        for member in archive:  # Git refuses a repository that another user owns.
            member.uid, member.gid, member.uname, member.gname = os.getuid(), os.getgid(), "", ""
            archive.extract(member, folder)


def _write_plan(count: int, settings: str = "") -> None:
    tasks = (f'[[task]]\nkey = "t{n}"\nrun = "echo {n} >task{n}.txt"\n' for n in range(1, count + 1))
    Path("../plan.toml").write_text(f'name = "bench"\ncheck = "test -e README"\n{settings}\n{"".join(tasks)}')


def _require_landed(count: int) -> None:
    assert len(list(Path().glob("task*.txt"))) == count
    assert not subprocess.check_output(["git", "status", "--porcelain", "--", "task*.txt"])


def _run(*command: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
