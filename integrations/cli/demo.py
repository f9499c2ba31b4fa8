"""`orchestra demo`: four tasks run and land, though a worker is killed and two of them conflict."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import click

from orchestra.integrations.cli import text
from orchestra.integrations.cli.base import WHOLE, Client, Reply, command
from orchestra.integrations.cli.run import follow_to_end


@command()
def demo(_: Client) -> int:
    """Run a small plan in a scratch repository. It needs no account and leaves nothing behind.

    Example: orchestra demo
    """
    import tempfile

    from orchestra.integrations.cli import demo_project

    click.echo(
        "Four tasks build a small library, each in its own checkout, and each must pass the tests.\n"
        "A script stands in for the coding agent. The queue, workers, panes and git are the real ones.\n"
        "Half way, the demo kills one of its workers. Then two tasks conflict, and the agent repairs that.\n"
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
    submitted = client.call("submit_plan", path="plan.toml", workers=2, land=True, maxChars=WHOLE)
    over = threading.Event()
    director = threading.Thread(target=_direct, args=[client, scratch, over])
    director.start()
    try:
        failed = follow_to_end(client, submitted, None, land=True)
    finally:
        over.set()
        director.join()
    if failed:
        return failed
    killed, resumed = _task(client, "frequency")["history"][:2]
    conflict = _task(client, "difficulty")["history"][0]["error"]
    click.echo(
        f"\nThe killed attempt's uncommitted work was saved under {killed['savedRef']},\n"
        f"and {resumed['worker']} went on from there.\n"
        f"'difficulty' changed the same line as 'frequency'. {conflict}\n"
        "The agent repaired that, and main now has one checked commit for each task:\n"
    )
    return _show_main()


def _task(client: Client, key: str) -> Reply:
    task: Reply = client.call("get_task", taskId=key, maxChars=WHOLE)["task"]
    return task


def _direct(client: Client, scratch: Path, over: threading.Event) -> None:
    """Stage the faults: kill the worker of `frequency`, and hold `difficulty` until that task is done."""
    while not (scratch / "half-way").exists():
        if over.wait(0.05):
            return
    name = _task(client, "frequency")["claimedBy"]
    pid = next(worker["pid"] for worker in client.call("get_status")["workers"] if worker["name"] == name)
    click.secho(f"Killing {name} (pid {pid}) with SIGKILL, in the middle of 'frequency'.", fg="yellow")
    os.kill(pid, signal.SIGKILL)
    while _task(client, "frequency")["state"] in ("queued", "claimed"):
        if over.wait(0.1):
            return
    (scratch / "frequency-done").touch()


def _show_main() -> int:
    for program, *arguments in (
        ["cat", "prose/__init__.py"],
        ["python", "-m", "prose.report", "README.md"],
        ["python", "-m", "unittest"],
        ["git", "log", "--oneline"],
    ):
        click.echo(text.dim(f"$ {program} {' '.join(arguments)}"))
        argv = [sys.executable if program == "python" else program, *arguments]
        done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        click.echo(done.stdout, nl=program != "git")
        if done.returncode:
            return 1
    return 0
