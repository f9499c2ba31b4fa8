import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestra.workers.process.supervisor import Supervisor

from .harness import sh

RUNNER = """
import os, pathlib, signal, sys
from orchestra import locks
from orchestra.workers.process.supervisor import Supervisor

def run(script):
    return supervisor.run(["sh", "-c", script], cwd=".", env=os.environ, output=lambda data: None)

with Supervisor(pathlib.Path("write.lock")) as supervisor:
    exec(sys.argv[1])
"""


@pytest.fixture
def supervisor():
    with Supervisor(None) as supervisor:
        supervisor.begin(600)
        yield supervisor


@pytest.fixture
def background(supervisor):
    with ThreadPoolExecutor() as pool:
        yield lambda script, **options: pool.submit(sh, supervisor, script, **options)
        supervisor.close()


@pytest.fixture
def start_runner():
    runners = []

    def start(code):
        argv = [sys.executable, "-c", RUNNER, code]
        runners.append(subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, start_new_session=True))
        return runners[-1]

    yield start
    for runner in runners:
        with runner:
            runner.kill()
