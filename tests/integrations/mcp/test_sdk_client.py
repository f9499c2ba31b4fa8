import json
import os

import anyio
import pytest
from mcp import Client, StdioServerParameters

from support import git


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_diamond_runs_in_worktrees(mode, repo):
    async def session():
        relay = StdioServerParameters(command="orchestra", args=["mcp"], env=dict(os.environ), cwd=repo)
        async with Client(relay, mode=mode) as client:

            async def call(tool, /, **arguments):
                result = await client.call_tool(tool, arguments)
                assert json.loads(result.content[0].text) == result.structured_content
                assert result.is_error is not result.structured_content["ok"]
                return result.structured_content

            assert (client.protocol_version >= "2026") is (mode == "auto")
            names = {tool.name for tool in (await client.list_tools()).tools}
            assert {"enqueue_task", "spawn_workers", "submit_plan", "read_pane", "read_task_diff"} <= names
            assert "stop_daemons" not in names
            assert (await call("stop_daemons"))["code"] == "not-found"
            assert "Did you mean 'queue'?" in (await call("list_tasks", queu="q"))["error"]
            ids = {}
            for name, after in {"a": "", "b": "a", "c": "a", "d": "bc"}.items():
                parents = [ids[parent] for parent in after]
                ids[name] = (await call("enqueue_task", queue="q", payload=name, dependsOn=parents))["id"]
            command = 'echo done > "$ORCHESTRA_TASK_PAYLOAD"'
            spawn = {"queue": "q", "command": command, "count": 2, "isolation": "worktree", "requestId": "r"}
            assert await call("spawn_workers", **spawn) == await call("spawn_workers", **spawn)
            return await call("wait_tasks", taskIds=list(ids.values()), timeoutMs=120_000)

    tasks = anyio.run(session)["tasks"]
    assert [(task["state"], task["attempts"]) for task in tasks] == [("done", 1)] * 4
    assert git(repo, "ls-tree", "--name-only", tasks[-1]["branch"]).split() == ["README.md", *"abcd"]
    assert git(repo, "rev-parse", tasks[-1]["branch"]) == tasks[-1]["commit"]
    assert git(repo, "status", "--porcelain") == ""
