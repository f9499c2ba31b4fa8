"""A director, a lead and a worker, each an MCP client with a narrower token than the one above."""

import os
import signal
from contextlib import AsyncExitStack

import anyio
from mcp import Client, MCPError, StdioServerParameters

from orchestra.workers.process.daemon import SERVER

from support import wait_until


async def connect(stack, token=None):
    env = {**os.environ, **({"ORCHESTRA_TOKEN": token} if token else {})}
    relay = StdioServerParameters(command="orchestra", args=["mcp"], env=env)
    client = await stack.enter_async_context(Client(relay))

    async def call(tool, /, **arguments):
        return (await client.call_tool(tool, arguments)).structured_content

    return call


async def hire(stack, boss, tmp_path, role, **scope):
    """Open a pane with a minted token, and connect as the agent in it would."""
    minted = await boss("mint_token", **scope)
    command = f"echo $ORCHESTRA_TOKEN > {role}; exec cat"
    pane = await boss(
        "open_pane", command=command, meta={"role": role}, env={"ORCHESTRA_TOKEN": minted["token"]}
    )
    own = wait_until(lambda: (tmp_path / role).exists() and (tmp_path / role).read_text().strip())
    return await connect(stack, own), pane["paneId"], minted


async def next_message(agent):
    (message,) = (await agent("read_messages", waitMs=60_000))["messages"]
    await agent("ack_messages", upTo=message["seq"])
    return message["sender"], message["body"]


async def do_a_task(worker):
    (task,) = (await worker("claim_task", queue="job", worker="w", leaseMs=600_000))["tasks"]
    return {"taskId": task["id"], "fencingToken": task["fencingToken"], "result": task["payload"].upper()}


async def reconnected(agent):
    """The one call that meets the dead connection gets an error."""
    try:
        return await agent("whoami")
    except MCPError:
        return await agent("whoami")


def test_an_organisation_works_a_job_through_a_crash_and_is_cut_off_by_one_revocation(home, tmp_path):
    async def story(stack):
        director = await connect(stack)
        lead, lead_id, lead_token = await hire(
            stack, director, tmp_path, "lead", subtree=True, queues=["job", "spare"]
        )
        rights = ["read", "write", "message"]
        worker, worker_id, _ = await hire(stack, lead, tmp_path, "worker", queues=["job"], rights=rights)
        assert (await lead("list_tasks", queue="payroll"))["code"] == "forbidden"
        assert (await worker("list_tasks", queue="spare"))["code"] == "forbidden"
        assert (await worker("open_pane"))["code"] == "forbidden"

        await director("send_message", to=lead_id, body="shout these words")
        for word in (await next_message(lead))[1].split():
            await lead("enqueue_task", queue="job", payload=word, goalId="shout")
        await lead("broadcast_subtree", body="the queue is full")
        await worker("ack_task", **await do_a_task(worker))
        half_done = await do_a_task(worker)

        killed = SERVER.pid(home)
        os.kill(killed, signal.SIGKILL)
        wait_until(lambda: SERVER.pid(home) != killed)
        assert [(await reconnected(one))["paneId"] for one in (director, lead, worker)] == [
            None,
            lead_id,
            worker_id,
        ]

        assert await next_message(worker) == (lead_id, "the queue is full")
        await worker("ack_task", **half_done)
        await worker("ack_task", **await do_a_task(worker))
        assert await next_message(lead) == ("orchestra", "Goal shout is done: 3 done.")
        results = [task["result"] for task in (await lead("list_tasks", queue="job"))["tasks"]]
        await lead("send_to_parent", body=" ".join(results))
        assert await next_message(director) == (lead_id, "SHOUT THESE WORDS")

        await director("revoke_token", token=lead_token["token"])
        assert [(await one("list_queues"))["code"] for one in (lead, worker)] == ["unauthenticated"] * 2
        chart = (await director("get_org_chart"))["members"]
        assert [(one["role"], one["depth"], one["status"]) for one in chart] == [
            ("lead", 0, "running"),
            ("worker", 1, "running"),
        ]

    async def main():
        async with AsyncExitStack() as stack:
            await story(stack)

    anyio.run(main)
