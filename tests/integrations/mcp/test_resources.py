import asyncio
import json
import os
import signal

import anyio
import pytest
from mcp.shared.exceptions import MCPError
from mcp.shared.subscriptions import ResourcesListChanged, ResourceUpdated

from orchestra.errors import Forbidden, NotFound
from orchestra.integrations import caller_context
from orchestra.integrations.mcp import resources
from orchestra.integrations.mcp.subscriptions import LISTING, TOOL_LIST, Subscriber
from orchestra.integrations.server.connection import Connection
from orchestra.integrations.server.notifier import Notifier
from orchestra.integrations.tools.core.identity import McpClient
from orchestra.workers.process.daemon import PANE_HOST, SERVER

pytestmark = pytest.mark.anyio


def connection(services, token=None):
    root = caller_context.of_this_process(services.orchestra.home)
    return Connection(services, root._replace(token=token or root.token), McpClient(tools=("worker",)))


async def test_a_current_client_listens_across_a_crash(through_relay, person, services, home):
    pane = person("open_pane", command="cat", label="echo")["paneId"]
    output = f"orchestra://pane/{pane}/output"
    async with through_relay() as client:
        assert [(one.uri, one.name) for one in (await client.list_resources()).resources] == [
            (output, "echo")
        ]
        assert len((await client.list_resource_templates()).resource_templates) == 3
        with pytest.raises(MCPError, match="The forms are"):
            await client.read_resource("orchestra://nothing")
        async with client.listen(resource_subscriptions=[output], resources_list_changed=True) as changes:

            async def hear(wanted):
                while await anext(changes) != wanted:
                    pass

            os.kill(SERVER.pid(home), signal.SIGKILL)
            # Something may have been missed, so both are reported.
            assert {await anext(changes), await anext(changes)} == {
                ResourceUpdated(output),
                ResourcesListChanged(),
            }
            services.launcher.host.write(pane, b"after the crash\n")
            await hear(ResourceUpdated(output))
            old_name = output.replace("orchestra", "hyperpanes")
            assert "after the crash" in (await client.read_resource(old_name)).contents[0].text
            person("close_pane", paneId=pane)
            await hear(ResourcesListChanged())


async def test_each_read_and_notice_is_under_the_scope_of_the_moment(services, person):
    mine, other = (person("open_pane", command="cat")["paneId"] for _ in range(2))
    task, hidden = (person("enqueue_task", queue=queue, payload="")["id"] for queue in ("q", "hidden"))
    token = person("mint_token", paneIds=[mine], queues=["q"])["token"]
    scoped, notifier = connection(services, token), Notifier(services)
    subscriber, witness = Subscriber(scoped, notifier), Subscriber(connection(services), notifier)
    assert [one.uri for one in await scoped.look(resources.listing)] == [f"orchestra://pane/{mine}/output"]
    for path in (f"pane/{other}/output", f"pane/{other}/messages", f"task/{hidden}"):
        with pytest.raises(Forbidden):
            await resources.read(scoped, f"orchestra://{path}")
        with pytest.raises(Forbidden):
            await subscriber.add(ResourceUpdated(f"orchestra://{path}"))
    with pytest.raises(NotFound):
        await resources.read(scoped, "orchestra://task/00000000")

    mail, state = f"orchestra://pane/{mine}/messages", f"orchestra://task/{task}"
    for uri in (mail, state):
        await subscriber.add(ResourceUpdated(uri))
    heard, witnessed = asyncio.Queue(), asyncio.Queue()
    async with anyio.create_task_group() as jobs:
        jobs.start_soon(subscriber.run, heard.put)
        jobs.start_soon(witness.run, witnessed.put)
        person("send_message", to=mine, body="hello")
        assert await heard.get() == ResourceUpdated(mail)
        assert json.loads((await resources.read(scoped, mail)).text)["messages"][0]["body"] == "hello"
        person("claim_task", queue="q", worker="w", leaseMs=600_000)
        assert await heard.get() == ResourceUpdated(state)
        assert json.loads((await resources.read(scoped, state)).text)["task"]["state"] == "claimed"

        person("revoke_token", token=token)
        await witness.add(ResourceUpdated(mail))
        for _ in range(3):
            person("send_message", to=mine, body="too late")
            await witnessed.get()
        assert heard.empty()
        jobs.cancel_scope.cancel()


async def test_a_slow_subscriber_gets_one_notice_for_many_changes(services, person, home):
    subscriber = Subscriber(connection(services), Notifier(services))
    mail, last = (f"orchestra://pane/bridge:{name}/messages" for name in ("slow", "last"))
    for key in (ResourceUpdated(mail), ResourceUpdated(last), LISTING):
        await subscriber.add(key)
    sending, receiving = anyio.create_memory_object_stream()
    with sending, receiving:
        async with anyio.create_task_group() as jobs:
            jobs.start_soon(subscriber.run, sending.send)
            for _ in range(30):
                person("send_message", to="bridge:slow", body="more")
                await anyio.sleep(0.005)
            person("send_message", to="bridge:last", body="end")
            heard = []
            while (event := await receiving.receive()) != ResourceUpdated(last):
                heard.append(event)
            # The one that it was stuck on, and one for all the rest.
            assert heard in ([ResourceUpdated(mail)], [ResourceUpdated(mail)] * 2)
            jobs.cancel_scope.cancel()
    assert PANE_HOST.pid(home) is None


async def test_the_tool_list_changes_with_the_rights(services, person):
    subscriber, heard = Subscriber(connection(services), Notifier(services)), asyncio.Queue()
    await subscriber.add(TOOL_LIST)
    person("set_config", key="control.writes", value=False)
    async with anyio.create_task_group() as jobs:
        jobs.start_soon(subscriber.run, heard.put)
        assert await heard.get() == TOOL_LIST
        jobs.cancel_scope.cancel()
