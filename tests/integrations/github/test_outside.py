"""From an issue to a draft, on servers that we did not write. Both are opt-in: see docs/design/testing.md."""

import json
import os
import socket
import subprocess
from contextlib import closing

import pytest
import requests

from orchestra.integrations.github.client.api import Api
from orchestra.integrations.github.client.records import IssueText

from .world import NAME, World
from support import git, wait_until

# At import, since each test's environment is cleared.
EMULATE = os.environ.get("GITHUB_EMULATE")
SEARCH_PATH = os.environ.get("PATH", "")
LIVE_REPO, LIVE_TOKEN = os.environ.get("GITHUB_LIVE_REPO"), os.environ.get("GITHUB_LIVE_TOKEN")
LABEL = "orchestra-smoke-test"


class Person:
    """Acts on the server without any of our code."""

    def __init__(self, api_url, name, token):
        self.url = f"{api_url}/repos/{name}"
        self.session = requests.Session()
        self.session.headers["Authorization"] = f"token {token}"
        self.session.trust_env = api_url.startswith("https")

    def __call__(self, verb, path="", **body):
        reply = self.session.request(verb, self.url + path, json=body or None, timeout=30)
        assert reply.ok, reply.text
        return reply.json() if reply.text else None

    def close(self):
        self.session.close()


def travel(world, person):
    """From a label to a draft. What it opened is closed again."""
    number = person("POST", "/issues", title="Orchestra's smoke test", body="Leave a mark.")["number"]
    try:
        person("POST", f"/issues/{number}/labels", labels=[LABEL])
        wait_until(lambda: world.ingest().get(f"#{number}") == "queue")
        assert world.sync() == ["label", "comment"]
        world.work()
        assert world.sync() == ["push", "pr-opened", "label", "unlabel", "comment"]
        assert world.sync() == [] and world.ingest()[f"#{number}"] == "already-queued"

        branch = f"hp/issue-{number}-{world.tasks[0].id8}"
        [pull] = [one for one in person("GET", "/pulls") if one["head"]["ref"] == branch]
        [comment] = person("GET", f"/issues/{number}/comments")
        labels = {label["name"] for label in person("GET", f"/issues/{number}")["labels"]}
        person("PATCH", f"/pulls/{pull['number']}", state="closed")
        assert pull["draft"] and pull["body"].startswith(f"Closes #{number}\n")
        assert pull["html_url"] in comment["body"] and labels == {LABEL, "hp:done"}
        assert git(world.clone, "ls-remote", "origin", branch).startswith(world.tasks[0].commit)
        git(world.clone, "push", "-q", "origin", f":{branch}")
    finally:
        person("PATCH", f"/issues/{number}", state="closed")


@pytest.fixture
def emulator(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, seed = f"http://127.0.0.1:{port}", tmp_path / "seed.json"
    github = {"users": [{"login": "acme"}], "repos": [{"owner": "acme", "name": "shop", "auto_init": True}]}
    seed.write_text(
        json.dumps({"tokens": {"made-up": {"login": "acme", "scopes": ["repo"]}}, "github": github})
    )
    options = {"service": "github", "host": "127.0.0.1", "port": port, "base-url": url, "seed": seed}
    argv = [EMULATE, "start", *(f"--{name}={value}" for name, value in options.items())]

    def is_up():
        assert server.poll() is None, "emulate did not start"
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(argv, env={**os.environ, "PATH": SEARCH_PATH}) as server:
        try:
            wait_until(is_up)
            yield url
        finally:
            server.kill()


@pytest.mark.skipif(not EMULATE, reason="GITHUB_EMULATE does not name the program of emulate@0.12.2")
def test_against_emulate(emulator, orchestra, clone, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "made-up")
    world = World(None, orchestra, clone, tmp_path)
    world.configure(apiUrl=emulator, label=LABEL)
    # It serves no git, so its address stands for our bare repository.
    git(clone, "remote", "set-url", "origin", f"{emulator}/{NAME}.git")
    git(clone, "config", f"url.{tmp_path}/.insteadOf", f"{emulator}/")
    with closing(Person(emulator, NAME, "made-up")) as person:
        # Nor GraphQL, without which nobody can say who edited an issue. So we refuse it.
        number = person("POST", "/issues", title="Unvouched")["number"]
        person("POST", f"/issues/{number}/labels", labels=[LABEL])
        assert "graphql" in world.notes("github_ingest", failing=True)[0]["detail"] and world.tasks == []
        person("PATCH", f"/issues/{number}", state="closed")
        monkeypatch.setattr(
            Api, "issue_text", lambda _, n: IssueText(body=person("GET", f"/issues/{n}")["body"])
        )
        travel(world, person)


@pytest.mark.skipif(
    not (LIVE_REPO and LIVE_TOKEN), reason="GITHUB_LIVE_REPO and GITHUB_LIVE_TOKEN are not set"
)
def test_against_github(orchestra, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", LIVE_TOKEN)
    monkeypatch.setenv("SMOKE_TOKEN", LIVE_TOKEN)
    helper = '!f() { echo username=x-access-token; echo "password=$SMOKE_TOKEN"; }; f'
    git(tmp_path, "config", "--global", "credential.https://github.com.helper", helper)
    git(tmp_path, "clone", "-q", f"https://github.com/{LIVE_REPO}.git", "clone")
    world = World(None, orchestra, tmp_path / "clone", tmp_path, LIVE_REPO)
    base = git(world.clone, "branch", "--show-current")
    world.configure(apiUrl="https://api.github.com", label=LABEL, base=base)
    with closing(Person("https://api.github.com", LIVE_REPO, LIVE_TOKEN)) as person:
        travel(world, person)
