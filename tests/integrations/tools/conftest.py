import json

import pytest

from orchestra.integrations import caller_context
from orchestra.integrations.tools.core.call import Services
from orchestra.integrations.tools.core.dispatch import invoke
from orchestra.integrations.tools.core.views import as_json
from orchestra.workers import Worker


@pytest.fixture
def services(orchestra):
    return Services(orchestra)


@pytest.fixture
def call(services, home, repo):
    def call(tool, /, client=None, token=None, **arguments):
        caller = caller_context.of_this_process(home)._replace(cwd=str(repo))
        caller = caller._replace(token=token) if token else caller
        return json.loads(as_json(invoke(services, caller, tool, arguments, client=client)))

    return call


@pytest.fixture
def finish(call, orchestra):
    """Runs the goal `g`. A task is a key, which writes KEY.txt, or a table."""

    def finish(*tasks, **defaults):
        tables = [{"key": task} if isinstance(task, str) else task for task in tasks]
        tables = [{"run": f"echo {table['key']} > {table['key']}.txt", **table} for table in tables]
        reply = call("submit_plan", plan={"name": "g", "max_attempts": 1, "task": tables, **defaults})
        assert reply["ok"], reply
        Worker(orchestra.queue(reply["queue"]), retry_delay=0).run()
        return {task.key: task for task in orchestra.queue(reply["queue"]).tasks()}

    return finish
