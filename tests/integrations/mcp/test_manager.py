import json

import pytest

from support import git


@pytest.mark.anyio
async def test_a_small_job_is_cheap(through_relay, repo, monkeypatch):
    monkeypatch.chdir(repo)
    replies = []

    def task(key, *after):
        script = f"append {key}.txt done; say I added {key}.txt, with tests, and they pass."
        return {"key": key, "prompt": f"Add {key}.\n[[agent: {script}]]", "after": after}

    async with through_relay("--tools", "manager") as client:

        async def call(tool, /, **arguments):
            replies.append((await client.call_tool(tool, arguments)).content[0].text)
            reply = json.loads(replies[-1])
            assert reply["ok"], reply
            return reply

        top = {"name": "job", "agent": "stand-in", "check": "test -f README.md"}
        first = await call("submit_plan", plan={**top, "task": list(map(task, "abcd"))}, workers=2)
        await call("submit_plan", plan={**top, "task": [task("e", "a", "b")]})
        wait = {"goalId": first["goalId"], "timeoutMs": 150_000}
        done = await call("wait_tasks", **wait, after=first["cursor"])
        assert done["counts"] == {"done": 5}
        third = next(one["id"] for one in done["tasks"] if one["key"] == "c")
        assert "+done" in (await call("read_task_diff", taskId=third))["diff"]
        await call("redo_task", taskId=third, feedback="One more line.")
        redone = await call("wait_tasks", **wait, after=done["cursor"])
        assert [(one["key"], one["state"]) for one in redone["tasks"]] == [("c", "done")]
        assert (await call("land_goal", **wait))["state"] == "landed"
    print(len(replies), sum(map(len, replies)), *replies, sep="\n")
    assert len(replies) <= 8 and sum(map(len, replies)) <= 8000
    assert (git(repo, "rev-list", "--count", "HEAD"), (repo / "c.txt").read_text()) == ("6", "done\ndone\n")
