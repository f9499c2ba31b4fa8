import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from guardian.harness import sh

from orchestra.workers.runner.guardian import Guardian

RUNNER = """
import os, pathlib, signal, sys
from orchestra import locks
from orchestra.workers.runner.guardian import Guardian

def run(script):
    return guardian.run(["sh", "-c", script], cwd=".", env=os.environ, output=lambda data: None)

with Guardian(pathlib.Path("write.lock")) as guardian:
    exec(sys.argv[1])
"""


@pytest.fixture
def guardian():
    with Guardian(None) as guardian:
        guardian.begin(600)
        yield guardian


@pytest.fixture
def background(guardian):
    with ThreadPoolExecutor() as pool:
        yield lambda script, **options: pool.submit(sh, guardian, script, **options)
        guardian.close()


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
