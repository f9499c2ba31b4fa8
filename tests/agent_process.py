"""Runs an agent the way that a runner does."""

import subprocess
import tempfile

from orchestra.workers.panes.client import Launch


def run(agent, request, prompt):
    """Its report and its lines of progress. It is stopped if it gets stuck."""
    invocation = agent.invocation(request)
    invocation.write_files()
    reader, lines = agent.reader(request.model), []
    with tempfile.NamedTemporaryFile() as errors, open(errors.name, "rb") as stderr:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
        env = invocation.environment(request.env)
        with subprocess.Popen(invocation.argv, cwd=request.cwd, env=env, **pipes) as process:
            process.stdin.write(prompt.encode())
            process.stdin.close()
            while data := process.stdout.read1():
                lines += reader.feed_stderr(stderr.read()) + reader.feed(data)
                if reader.stuck:
                    process.terminate()
        lines += reader.feed_stderr(stderr.read()) + reader.flush()
    print(*lines, sep="\n")
    return reader.report(process.returncode), lines


def open_pane(host, pane_id, argv, cwd, env):
    """The pid of a new pane's program."""
    env = {**env, "TERM": "xterm-256color"}
    return host.spawn([Launch(pane_id, argv, str(cwd), env, cols=120, rows=40)])[0].pid
