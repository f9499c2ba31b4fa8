import os
import signal

import psutil

from orchestra.workers.panes.control.restarter import RESTARTER
from orchestra.workers.process.daemon import PANE_HOST, SERVER

from support import cli_json, is_running, wait_until


def environment(call, pane_id):
    return psutil.Process(call.panes()[pane_id]["pid"]).environ()


def inside(call, pane_id):
    return call.holding(environment(call, pane_id)["ORCHESTRA_TOKEN"])


def open_cat(call, **arguments):
    return call("open_pane", command="cat", args=["-"], **arguments)["paneId"]


def test_a_restarted_pane_has_no_more_than_its_restarter(engine, call):
    pane, other = open_cat(call, env={"ORCHESTRA_ALLOW_INPUT": "1", "KEPT": "yes"}), open_cat(call)
    old = inside(call, pane)
    assert list(old.panes()) == [pane, other]
    scoped = call.minted(paneIds=[pane])
    assert "No conversation is known" in scoped.refusal("restart_pane", paneId=pane, resume=True)
    scoped("restart_pane", paneId=pane)
    new = inside(call, pane)
    assert list(new.panes()) == [pane]
    assert "unauthenticated" in old.refusal("list_panes")
    assert environment(call, pane)["KEPT"] == "yes"
    assert not any(name.endswith("ALLOW_INPUT") for name in environment(call, pane))
    call("revoke_token", token=scoped.origin.token)
    assert "unauthenticated" in new.refusal("list_panes")
    assert "revoked" in call.refusal("restart_pane", paneId=pane)
    assert call.panes()[pane]["status"] == "running"


def test_revoking_a_restarted_pane_ends_what_it_issued_before(call):
    pane = open_cat(call)
    child = inside(call, pane).minted(queues=["q"])
    call("restart_pane", paneId=pane)
    child("list_queues")
    call("revoke_token", paneId=pane)
    assert "unauthenticated" in child.refusal("list_queues")


def test_panes_outlive_their_host_as_exited(call, home):
    pane = open_cat(call)
    host = PANE_HOST.pid(home)
    os.kill(host, signal.SIGKILL)
    wait_until(lambda: not is_running(host))
    assert call.tabs()[0]["panes"][0]["status"] == "exited"
    call("restart_pane", paneId=pane)
    assert call.panes()[pane]["status"] == "running"


def test_restarting_the_app(served, home, tmp_path):
    pane = open_cat(served)
    finished = served("open_pane", command="echo once >> ran")["paneId"]
    wait_until(lambda: served.panes()[finished]["status"] == "exited")

    def pids():
        return SERVER.pid(home), PANE_HOST.pid(home), served.panes()[pane].get("pid")

    for scope, expected in ("gui", [True, False, False]), ("full", [True, True, True]):
        before = pids()
        assert cli_json("call", "restart_app", f'{{"scope": "{scope}"}}')["restarting"]
        wait_until(lambda: RESTARTER.pid(home) is None)
        assert all(pids())
        assert [old != new for old, new in zip(before, pids(), strict=True)] == expected
    assert served.panes()[pane]["status"] == "running"
    assert (tmp_path / "ran").read_text() == "once\n"
