"""`python -m benchmarks.soak [MINUTES]`: does anything grow while a fleet is left running?

Panes print, tasks arrive, and clients come and go, all at a steady rate. Samples go to stderr, and the
verdicts to stdout. It exits 1 if something grew.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from benchmarks.client import RELAY, Client, session, stopping_daemons
from benchmarks.measure import PAYLOAD, isolated
from benchmarks.table import machine
from orchestra import NewTask, Orchestra
from orchestra.home import Home
from orchestra.workers.process.daemon import PANE_HOST, SERVER

PANES = 50
BEAT_SECONDS = 1
SAMPLES = 40
HISTORY = 10_000
TICKER = r"i=0; while sleep 2; do i=$((i+1)); printf '\033[32mline %d\033[0m of some light output\n' $i; done"
# Each queue, how its worker is started, and the beats between its tasks.
QUEUES = {
    "plain": ({"command": 'echo "$ORCHESTRA_TASK_PAYLOAD"'}, 1),
    "trees": ({"command": 'echo "$ORCHESTRA_TASK_PAYLOAD" > made', "isolation": "worktree"}, 10),
}
NEW_SESSION_BEATS = 10
# By unit, how much higher the last quarter's median may be than the second quarter's.
FLAT = {"MB": 2.0, "descriptors": 2, "threads": 2}

Sample = dict[tuple[str, str], float]


def soak(seconds: float) -> float:
    """How many figures grew."""
    _make_repository()
    _make_history()
    with stopping_daemons() as home, session(RELAY) as client:
        panes = [client.call("open_pane", command=TICKER, shell="sh")["paneId"] for _ in range(PANES)]
        for queue, (how, _) in QUEUES.items():
            flags = {"count": 2, "layout": "single-pane", "workerFlags": ["--forever"]}
            client.call("spawn_workers", queue=queue, **flags, **how)
        samples = []
        began = time.monotonic()
        for beat in _beats(seconds):
            # Before the beat's tasks, since an attempt under way holds descriptors of its own.
            if (elapsed := time.monotonic() - began) >= len(samples) * seconds / SAMPLES:
                samples.append(_sample(home))
                print(f"{elapsed:5.0f}s", *(f"{n:7.1f}" for n in samples[-1].values()), file=sys.stderr)
            _work(client, panes, beat)
        done = sum(one["counts"]["done"] for one in client.call("list_queues")["queues"]) - HISTORY
        print(f"{machine()}. {seconds / 60:g} minutes, {PANES} panes. Tasks done: {done}.\n")
    return _report(samples)


def _make_repository() -> None:
    git = ["git", "-c", "user.name=Soak", "-c", "user.email=soak@example.com"]
    os.mkdir("repository")
    os.chdir("repository")
    subprocess.run([*git, "init", "-q", "-b", "main"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Begin"], check=True)


def _make_history() -> None:
    """SQLite caches up to 2 MB a connection. From an empty file, that fills as slowly as a leak."""
    with Orchestra.open() as orchestra:
        queue = orchestra.queue("plain")
        queue.enqueue_many([NewTask(PAYLOAD)] * HISTORY)
        while claims := queue.claim("earlier", count=500):
            queue.ack_many(claims)


def _beats(seconds: float) -> Iterator[int]:
    began = time.monotonic()
    for beat in range(int(seconds / BEAT_SECONDS)):
        if time.monotonic() - began > seconds:
            return
        time.sleep(max(began + beat * BEAT_SECONDS - time.monotonic(), 0))
        yield beat


def _work(client: Client, panes: list[str], beat: int) -> None:
    for queue, (_, every) in QUEUES.items():
        if beat % every == 0:
            client.call("enqueue_task", queue=queue, payload=f"task {beat}", requestId=f"{queue}-{beat}")
    client.call("read_pane", paneId=panes[beat % len(panes)], mode="screen")
    if beat % NEW_SESSION_BEATS == 0:
        with session(RELAY) as brief:
            pane = brief.call("open_pane", command="echo hello", shell="sh")["paneId"]
            brief.call("send_message", to=pane, body="hello")
            brief.call("get_overview")
            brief.call("close_pane", paneId=pane)


def _sample(home: Home) -> Sample:
    server, host = (psutil.Process(daemon.pid(home) or -1) for daemon in (SERVER, PANE_HOST))
    workers = [one for one in host.children() if _is_worker(one)]
    supervisors = [one for worker in workers for one in worker.children() if _is_supervisor(one)]
    groups = {"server": [server], "pane host": [host], "workers": workers, "supervisors": supervisors}
    sample: Sample = {}
    for name, group in groups.items():
        sample[name, "MB"] = sum(one.memory_info().rss for one in group) / 1e6
        sample[name, "descriptors"] = sum(one.num_fds() for one in group)
        sample[name, "threads"] = sum(one.num_threads() for one in group)
    sample["WAL", "MB"] = Path(f"{home.database}-wal").stat().st_size / 1e6
    return sample


def _is_worker(process: psutil.Process) -> bool:
    return "--forever" in _command(process)


def _is_supervisor(process: psutil.Process) -> bool:
    return any("supervisor" in word for word in _command(process))


def _command(process: psutil.Process) -> list[str]:
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []


def _report(samples: list[Sample]) -> int:
    """The first quarter warms up: imports, pools and caches fill."""
    print("| Median of each quarter | 1st | 2nd | 3rd | 4th | Result |\n|" + " --- |" * 6)
    grown = 0
    for name, unit in samples[0]:
        figures = [sample[name, unit] for sample in samples]
        quarters = [median(figures[len(figures) * n // 4 : len(figures) * (n + 1) // 4]) for n in range(4)]
        grown += (grew := quarters[3] - quarters[1] > FLAT[unit])
        cells = [f"{name}, {unit}", *(f"{n:.1f}" for n in quarters), "**grew**" if grew else "flat"]
        print(f"| {' | '.join(cells)} |", flush=True)
    return grown


if __name__ == "__main__":
    minutes = float(sys.argv[1]) if sys.argv[1:] else 20
    sys.exit(int(bool(isolated(partial(soak, minutes * 60)))))
