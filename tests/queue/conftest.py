import pytest


@pytest.fixture
def queue(engine, clock, orchestra):
    """A queue on each engine, on a clock that moves only when told."""
    return orchestra.queue("build")
