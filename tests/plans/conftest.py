import pytest

from orchestra.integrations import origin
from orchestra.integrations.tools.call import Services
from orchestra.integrations.tools.dispatch import invoke

from callers import services

__all__ = ["services"]


@pytest.fixture
def submit(orchestra, repo, home):
    """Saves a plan in the repository and submits it, without workers."""
    own = Services(orchestra)

    def submit(plan, name="plan.toml", **arguments):
        (repo / name).write_bytes(plan if isinstance(plan, bytes) else plan.encode())
        arguments = {"path": str(repo / name), "cwd": str(repo), **arguments}
        return invoke(own, origin.of_this_process(home), "submit_plan", arguments)

    return submit
