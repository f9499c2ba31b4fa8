"""The shell examples of the README and of the page about GitHub, against the fake."""

import os
from contextlib import closing
from pathlib import Path

import anyio
import mcp
import pytest

from orchestra.testing import ManualClock

from ..integrations.github.fake import TOKEN, FakeGitHub
from ..integrations.github.world import APPROVE
from .pages import blocks, page_named
from .shell import pastes
from support import git, make_repo

QUEUE = "github-acme-shop"


@pytest.fixture
def clone(tmp_path):
    """Its origin is a URL of acme/shop, for which git takes a bare repository."""
    clone, url = make_repo(tmp_path / "my-clone"), "https://github.invalid/acme/shop.git"
    git(clone, "clone", "-q", "--bare", ".", bare := tmp_path / "acme/shop.git")
    git(clone, "remote", "add", "origin", url)
    git(clone, "config", f"url.{bare}.insteadOf", url)
    return clone


@pytest.fixture
def hub(shell, clone, tmp_path):
    with closing(FakeGitHub(ManualClock())) as fake:
        shell.values |= {"github": fake.url, "github_token": TOKEN}
        yield fake.add_repo("acme/shop", tmp_path / "acme/shop.git")
    assert fake.violations == []


def tools_of(command):
    """Those that a client gets from this MCP server."""

    async def ask():
        server = mcp.StdioServerParameters(command=command[0], args=command[1:], env=dict(os.environ))
        async with mcp.Client(server) as client:
            return {tool.name for tool in (await client.list_tools()).tools}

    return anyio.run(ask)


@pastes("README")
def test_readme(shell, server, pane_host, hub, clone, orchestra, person):
    (clone / "tasks.md").write_text(blocks(page_named("README"), "markdown")[0])
    shell.cd(clone)
    shell.paste()
    assert git(clone, "ls-tree", "--name-only", "main").split() == [
        "README.md",
        "api.txt",
        "button.txt",
        "docs.txt",
    ]

    shell.paste()
    added = shell.calls("claude")[-1]
    assert added[:4] == ["mcp", "add", "orchestra", "--"]
    assert {"submit_plan", "spawn_workers"} <= tools_of(added[4:])

    # The test of the GitHub page takes an issue further.
    orchestra.queue(QUEUE).pause()
    issue = hub.open_issue()
    shell.run(f"export GITHUB_TOKEN={TOKEN}")
    shell.paste(through="github init")
    shell.start("github watch")
    shell.until(lambda: "is queued." in shell.output)
    shell.press("\x03")
    shell.finish(130)
    assert "hp:queued" in issue.labels

    shell.paste()
    [nightly] = person("list_schedules")["schedules"]
    assert (nightly["cron"], nightly["plan"]) == ("0 3 * * *", str(clone / "tasks.md"))


@pastes("how-to/use-github")
def test_github(shell, hub, orchestra):
    script = f"on-prompt 'You review' say '{APPROVE}'; on-prompt 'How to work' write fix.txt mended"
    issue = hub.open_issue(body=f"[[agent: {script}]]")
    shell.paste(through="github init")
    shell.start("github watch")
    shell.until(lambda: "is done: http" in shell.output)
    shell.press("\x03")
    shell.finish(130)
    [pull] = hub.pulls
    assert pull.draft and "Closes #1" in pull.body and "hp:done" in issue.labels
    assert git(hub.bare, "show", f"{pull.head}:fix.txt") == "mended"
    assert shell.calls("pytest") == [["-q"]]

    # Unattended, each way must find the program, the settings and the token. No more agents need run.
    orchestra.queue(QUEUE).pause()
    (folder := Path.home() / ".config/orchestra").mkdir(parents=True, exist_ok=True)
    (folder / "github.env").write_text(f"GITHUB_TOKEN={TOKEN}\n")
    by_cron = hub.open_issue()
    shell.paste()
    assert "hp:queued" in by_cron.labels

    by_systemd = hub.open_issue()
    shell.start("github watch")
    shell.until(lambda: "is queued." in shell.output)
    shell.terminate()
    shell.finish()
    assert "hp:queued" in by_systemd.labels

    by_actions = hub.open_issue()
    shell.paste()
    assert "hp:queued" in by_actions.labels
