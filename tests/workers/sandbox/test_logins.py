"""A login that is refreshed while a copy of it is in a sandbox. Every token here is made up."""

import base64
import json
import shutil
from pathlib import Path

import pytest

from orchestra import Spec
from orchestra.workers.agents.registry import KNOWN
from orchestra.workers.sandbox.login import copy_credentials

from support import wait_until
from worker_process import working

FILES = {"claude": ".credentials.json", "codex": "auth.json", "gemini": ".gemini/oauth_creds.json"}


def login_of(agent, number, user="ada", **more):
    jwt = f"e30.{base64.urlsafe_b64encode(json.dumps({'sub': user}).encode()).decode().rstrip('=')}.{number}"
    tokens = {"id_token": jwt, "access_token": f"a{number}", "refresh_token": f"r{number}"}
    return {
        "claude": {
            "claudeAiOauth": {"accessToken": f"a{number}", "refreshToken": f"r{number}", "expiresAt": number}
        },
        "codex": {"tokens": tokens | {"account_id": "mine"}, "last_refresh": f"2030-01-0{number}T00:00:00Z"},
        "gemini": tokens | {"expiry_date": number},
    }[agent] | more


def write(path, login):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(login))


def read(path):
    return json.loads(path.read_text())


@pytest.fixture
def lent(tmp_path):
    """Gives the user's file, a sandbox's copy, and what passes a refresh between them."""

    def lent(agent, name="sandbox"):
        if not (own := tmp_path / "account" / FILES[agent]).exists():
            write(own, login_of(agent, 1))
        (tmp_path / name).mkdir()
        login = copy_credentials(KNOWN[agent], tmp_path / "account", tmp_path / name)
        return own, login.account / FILES[agent], login.tokens.exchange

    return lent


@pytest.mark.parametrize("agent", FILES)
def test_only_the_tokens_come_back_and_they_reach_other_sandboxes(lent, agent):
    (own, copy, exchange), (_, other, exchange_other) = lent(agent), lent(agent, "other")
    for number in (2, 3):
        write(copy, login_of(agent, number, OPENAI_API_KEY="planted"))
        exchange(), exchange_other()
        assert read(own) == read(other) == login_of(agent, number)
    assert own.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[" * 100_000,
        "[]",
        json.dumps({"tokens": None}),
        json.dumps(login_of("codex", 2)).replace('"r2"', '""'),
        json.dumps(login_of("codex", 2)).replace('"r2"', '{"a": 1}'),
        json.dumps(login_of("codex", 2, "someone-else")),
    ],
    ids=["empty", "deep", "list", "logged-out", "blank", "no-text", "another-user"],
)
def test_what_is_no_refresh_stays_inside(lent, text):
    own, copy, exchange = lent("codex")
    copy.write_text(text)
    exchange()
    assert read(own) == login_of("codex", 1)


def test_a_refresh_that_leaves_a_field_out_is_kept(lent):
    own, copy, exchange = lent("gemini")
    for number in (2, 3):
        write(copy, {name: value for name, value in login_of("gemini", number).items() if name != "id_token"})
        exchange()
        assert read(own) == login_of("gemini", number, id_token=login_of("gemini", 1)["id_token"])


def test_the_users_own_login_and_logout_stand(lent):
    own, copy, exchange = lent("claude")
    write(copy, login_of("claude", 2)), write(own, login_of("claude", 3))
    exchange()
    assert read(own) == read(copy) == login_of("claude", 3)
    write(copy, login_of("claude", 4)), own.unlink()
    exchange()
    assert not own.exists()


def test_no_link_in_the_copy_is_followed(lent, tmp_path):
    own, copy, exchange = lent("claude")
    write(outside := tmp_path / "outside" / copy.name, login_of("claude", 2))
    shutil.rmtree(copy.parent)
    copy.parent.symlink_to(outside.parent)
    exchange()
    assert read(own) == login_of("claude", 1)
    write(own, login_of("claude", 3))
    with pytest.raises(OSError, match="Not a directory"):
        exchange()
    assert read(outside) == login_of("claude", 2)


def test_an_agents_refresh_is_kept_while_it_runs_and_as_it_ends(programs, orchestra, queue, repo):
    write(own := Path.home() / ".claude/.credentials.json", login_of("claude", 1))
    second, third = (
        f"echo '{json.dumps(login_of('claude', number))}' >\"$CLAUDE_CONFIG_DIR/.credentials.json\""
        for number in (2, 3)
    )
    (programs / "claude").write_text(
        f"#!/bin/sh\nend() {{ {third}; exit; }}\ntrap end INT\n{second}\nsleep 600 & wait\n"
    )
    (programs / "claude").chmod(0o755)
    queue.enqueue(spec=Spec(prompt="Work.", agent="claude", sandbox=True))
    with working(queue, cwd=repo):
        wait_until(lambda: read(own) == login_of("claude", 2))
    assert read(own) == login_of("claude", 3)
