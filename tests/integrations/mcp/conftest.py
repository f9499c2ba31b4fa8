import os
from contextlib import asynccontextmanager

import pytest
from mcp import Client, StdioServerParameters

from orchestra.integrations import caller_context
from orchestra.integrations.tools.core.call import Services
from orchestra.integrations.tools.core.dispatch import invoke


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def services(orchestra):
    services = Services(orchestra)
    yield services
    if "launcher" in vars(services):
        services.launcher.host.close()


@pytest.fixture
def person(services, home):
    """Calls a tool in this process, as the root."""

    def call(tool, /, **arguments):
        reply = invoke(services, caller_context.of_this_process(home), tool, arguments)
        assert reply.get("ok", True), reply
        return reply

    return call


@pytest.fixture
def through_relay():
    @asynccontextmanager
    async def connect(*flags, token=None, **options):
        env = os.environ | ({"ORCHESTRA_TOKEN": token} if token else {})
        relay = StdioServerParameters(command="orchestra", args=["mcp", *flags], env=env)
        async with Client(relay, **options) as client:
            yield client

    return connect
