"""`orchestra demo`: a diamond of tasks through the real machinery, with a worker killed on the way."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import click

from orchestra.integrations.cli import text
from orchestra.integrations.cli.base import WHOLE, Client, command
from orchestra.integrations.cli.run import follow_to_end


@command()
def demo(_: Client) -> int:
    """See it work, in a scratch repository. It needs no account and leaves nothing behind.

    Example: orchestra demo
    """
    import tempfile

    from orchestra.integrations.cli import demo_project

    click.echo(
        "Four tasks build a small library, each in its own git worktree, and each must pass the tests.\n"
        "Scripts stand in for coding agents. The queue, workers, panes and git are the real ones.\n"
        "Half way, the demo kills one of its workers.\n"
    )
    with tempfile.TemporaryDirectory(prefix="orchestra-demo-") as folder:
        scratch = Path(folder).resolve()
        for name in [name for name in os.environ if name.startswith(("ORCHESTRA_", "HYPERPANES_", "GIT_"))]:
            del os.environ[name]
        os.environ["ORCHESTRA_HOME"] = str(scratch / "home")
        os.chdir(demo_project.create(scratch))
        for number in (signal.SIGTERM, signal.SIGHUP):
            # Unlike a real run, the demo must not go on without its terminal.
            signal.signal(number, signal.default_int_handler)
        client = Client()
        client.stay_local()
        try:
            return _run(client, scratch)
        finally:
            client.call("stop_daemons", panes=True)
            client.close()
            os.chdir("/")


def _run(client: Client, scratch: Path) -> int:
    submitted = client.call("submit_plan", path="plan.toml", workers=2, maxChars=WHOLE)
    over = threading.Event()
    killer = threading.Thread(target=_kill_a_worker, args=[client, scratch / "half-way", over])
    killer.start()
    try:
        failed = follow_to_end(client, submitted, None)
    finally:
        over.set()
        killer.join()
    if failed:
        return failed
    first, second = client.call("get_task", taskId="frequency")["task"]["history"][:2]
    click.echo(
        f"\nThe killed attempt's uncommitted work was saved under {first['savedRef']},\n"
        f"and {second['worker']} went on from there. The last commit holds the work of all four tasks:\n"
    )
    return _try_result(client.call("get_task", taskId="report")["task"]["commit"])


def _kill_a_worker(client: Client, signpost: Path, over: threading.Event) -> None:
    while not signpost.exists():
        if over.wait(0.05):
            return
    status = client.call("get_status")
    name = next(task["claimedBy"] for task in status["running"] if task["key"] == "frequency")
    pid = next(worker["pid"] for worker in status["workers"] if worker["name"] == name)
    click.secho(f"Killing {name} (pid {pid}) with SIGKILL, in the middle of 'frequency'.", fg="yellow")
    os.kill(pid, signal.SIGKILL)


def _try_result(commit: str) -> int:
    subprocess.run(
        ["git", "-c", "core.hooksPath=/dev/null", "checkout", "--quiet", "--detach", commit], check=True
    )
    for arguments in (["-m", "prose.report", "README.md"], ["-m", "unittest"]):
        click.echo(text.dim(f"$ python {' '.join(arguments)}"))
        done = subprocess.run(
            [sys.executable, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        click.echo(done.stdout)
        if done.returncode:
            return 1
    click.secho("The combined result passes its tests, and no work was lost.", fg="green")
    return 0
