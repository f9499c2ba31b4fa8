import pytest

from worker_process import Gate, WorkerProcess


@pytest.fixture
def queue(orchestra):
    return orchestra.queue("q")


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")


@pytest.fixture
def start_runner(tmp_path):
    started = []

    def start(*args, **options):
        started.append(WorkerProcess(tmp_path / f"runner-{len(started)}.log", "--queue=q", *args, **options))
        return started[-1]

    yield start
    for runner in started:
        runner.kill()
        runner.wait()
