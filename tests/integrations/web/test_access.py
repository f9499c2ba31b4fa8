"""Who gets in, and what a client that reads slowly is sent."""

import json
import os
import subprocess
import time
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from orchestra.errors import Unauthenticated
from orchestra.integrations.web import access

from support import cli, cli_json, wait_until


def ask(link, method, path, **headers):
    connection = HTTPConnection(urlsplit(link).netloc)
    connection.request(method, path, headers=headers)
    response = connection.getresponse()
    response.body = response.read()
    connection.close()
    return response


def sign_in(link, **headers):
    return ask(link, "POST", "/session", **{"X-Orchestra-Link": link.partition("#link=")[2]}, **headers)


def socket(link, session=None, **headers):
    protocols = session and ["orchestra", f"session.{session}"]
    address = f"ws://{urlsplit(link).netloc}/socket"
    return connect(address, subprotocols=protocols, additional_headers=headers, proxy=None)


def until(client, kind):
    """The messages up to the next of this kind."""
    messages = [json.loads(client.recv(60))]
    while messages[-1]["type"] != kind:
        messages.append(json.loads(client.recv(60)))
    return messages


def test_the_way_in_and_the_pace_of_frames(link, person):
    assert link.startswith("http://127.0.0.1:")
    policy = ask(link, "GET", "/").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert ask(link, "GET", "/", Host="elsewhere.example").status == 403
    assert sign_in(link, Origin="http://elsewhere.example").status == 403
    signed_in = sign_in(link)
    assert "set-cookie" not in signed_in.headers and signed_in.headers["cache-control"] == "no-store"
    assert sign_in(link).status == 401
    session = json.loads(signed_in.body)["session"]

    for wrong in ({}, {"session": session + "x"}, {"Cookie": f"orchestra-{urlsplit(link).port}={session}"}):
        with socket(link, **wrong) as client, pytest.raises(ConnectionClosed, match="4401"):
            client.recv(60)
    with pytest.raises(InvalidStatus, match="403"), socket(link, session, Origin="http://127.0.0.1:1"):
        pass

    pane_id = person.open()
    with socket(link, session) as client:
        client.send("{not json")
        assert "Reload" in until(client, "problem")[-1]["error"]
        client.send(json.dumps({"type": "watch", "paneIds": [pane_id]}))
        assert len(until(client, "frames")[-1]["frames"][pane_id]["changed"]) == 24
        for letter in "abc":
            client.send(json.dumps({"type": "text", "paneId": pane_id, "data": letter}))
        person.sees(pane_id, "abc")
        client.send(json.dumps({"type": "call", "id": 1, "tool": "list_panes", "arguments": {}}))
        meanwhile = until(client, "reply")
        assert "frames" not in [message["type"] for message in meanwhile]
        assert meanwhile[-1]["reply"]["panes"][0]["manual"]
        client.send(json.dumps({"type": "drawn", "paneIds": [pane_id]}))
        frame = until(client, "frames")[-1]["frames"][pane_id]
        assert frame["changed"] == [[0, [["abc", 3, None, None, []]]]]
    wait_until(lambda: "manual" not in person("list_panes")["panes"][0])


def test_an_agent_gets_no_link(person):
    token = person("mint_token", queues=["q"])["token"]
    refused = cli("ui", env={**os.environ, "ORCHESTRA_TOKEN": token}, expect=1)
    assert "link=" not in refused.stdout and "person" in refused.stderr


def test_links_and_sessions_expire_and_hold_no_secret(home, person, monkeypatch):
    origin = person.origin._replace(env={"ORCHESTRA_TOKEN": person.origin.token, "EDITOR": "ed"})
    late, session = access.new_link(home, origin), access.redeem(home, access.new_link(home, origin))
    assert access.person_behind(home, session).env == {"EDITOR": "ed"}
    assert subprocess.run(["grep", "-rF", "-e", session, "-e", late, home.path]).returncode == 1
    with pytest.raises(Unauthenticated):
        access.check(home, late)

    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + access.LINK_SECONDS + 1)
    with pytest.raises(Unauthenticated, match="expired"):
        access.redeem(home, late)
    access.check(home, session)
    monkeypatch.setattr(time, "time", lambda: now + access.SESSION_SECONDS + 1)
    with pytest.raises(Unauthenticated):
        access.check(home, session)


def test_a_link_that_follows_a_stop_is_alive(link, home):
    for _ in range(3):
        cli("ui", "--stop")
        # Otherwise the next command would take the listener that is closing for its own.
        assert '"page\\":true' not in home.run_file("http.json").read_text()
        assert sign_in(cli_json("ui")["url"]).status == 200
