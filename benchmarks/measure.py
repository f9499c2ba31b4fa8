"""Running trials in turn, each in a process and a home of its own."""

import importlib.util
import multiprocessing
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

ROUNDS = int(os.environ.get("BENCH_ROUNDS", "3"))
PAYLOAD = "x" * 200
FORK = multiprocessing.get_context("fork")

# Works in the current directory, and returns one figure or several.
Trial = Callable[[], float | tuple[float, ...]]


class Skipped(Exception):
    """A peer is not installed."""


def require_modules(*names: str) -> None:
    for name in names:
        if importlib.util.find_spec(name) is None:
            raise Skipped(f"{name} is not installed")


def require_program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise Skipped(f"{name} is not on PATH")


def medians(*trials: Trial, rounds: int = ROUNDS) -> list[list[float]]:
    """For each trial, the median of each of its figures. They take turns, so that all meet the same noise."""
    results: list[list[tuple[float, ...]]] = [[] for _ in trials]
    turns = list(zip(trials, results, strict=True))
    for _ in range(rounds):
        for trial, its_results in turns:
            figures = isolated(trial)
            its_results.append(figures if isinstance(figures, tuple) else (figures,))
        turns.reverse()
    return [[statistics.median(figure) for figure in zip(*runs, strict=True)] for runs in results]


def isolated(trial: Trial) -> float | tuple[float, ...]:
    with (
        tempfile.TemporaryDirectory(prefix="orchestra-bench-") as folder,
        ProcessPoolExecutor(1, FORK, _move_into, (folder,)) as process,
    ):
        return process.submit(trial).result()


def _move_into(folder: str) -> None:
    """Neither we nor a peer may find the user's own settings, state or servers."""
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    os.environ.clear()
    os.environ.update(kept, HOME=folder, TMPDIR=folder, LANG="C.UTF-8", ORCHESTRA_HOME=f"{folder}/home")
    os.chdir(folder)


@dataclass
class Stopwatch:
    seconds: float = 0


@contextmanager
def timed() -> Iterator[Stopwatch]:
    watch, began = Stopwatch(), time.perf_counter()
    yield watch
    watch.seconds = time.perf_counter() - began


def wait_until(condition: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"A trial was still waiting after {seconds:g}s.")
        time.sleep(0.005)


def cpu_percent(pid: int, seconds: float) -> float:
    """Of one core, while this process sleeps."""
    import psutil

    process = psutil.Process(pid)
    process.cpu_percent()
    time.sleep(seconds)
    return process.cpu_percent()
