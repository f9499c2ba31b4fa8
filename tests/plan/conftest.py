import pytest

from orchestra.integrations import caller_context
from orchestra.integrations.tools.core.call import Services
from orchestra.integrations.tools.core.dispatch import invoke

from callers import services

__all__ = ["services"]


@pytest.fixture
def submit(orchestra, repo, home):
    """Saves a plan in the repository and submits it, without workers."""
    own = Services(orchestra)

    def submit(plan, name="plan.toml", **arguments):
        (repo / name).write_bytes(plan if isinstance(plan, bytes) else plan.encode())
        arguments = {"path": str(repo / name), "cwd": str(repo), **arguments}
        return invoke(own, caller_context.of_this_process(home), "submit_plan", arguments)

    return submit
