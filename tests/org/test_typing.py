import shutil
import threading

import pytest

from orchestra import config
from orchestra.integrations.tools.core.dispatch import invoke
from orchestra.integrations.tools.core.identity import McpClient
from orchestra.org.authority import Caller
from orchestra.workers.panes.control import mail_notices
from orchestra.workers.panes.control.keyboard import Refused
from orchestra.workers.panes.control.takeover import Takeover
from orchestra.workspace import panes

from support import wait_until

TYPISTS = {"send_input": {"data": "x"}, "send_keys": {"keys": ["x"]}, "prompt_pane": {"text": "x"}}
MENU = r"printf 'Do you want to proceed?\n❯ 1. Yes\n  2. No\n'; cat"


def refusal(agent, pane_id, **more):
    """What all three tools that type answer."""
    replies = [
        agent.attempt(tool, paneId=pane_id, **{"confirm": True, **TYPISTS[tool], **more}) for tool in TYPISTS
    ]
    assert all(
        reply == {"ok": False, "refused": True, "reason": replies[0].get("reason")} for reply in replies
    )
    return replies[0]["reason"]


def assert_nothing_was_typed(agent, pane_id, **more):
    agent("send_input", paneId=pane_id, data="first", confirm=True, **more)
    assert agent.sees(pane_id, "first") == "first"


def test_each_gate_refuses_in_turn_and_says_how_to_open_it(manager, home):
    pane, shy = manager.open(), manager.holding(None)
    assert "ORCHESTRA_ALLOW_INPUT=1" in refusal(shy, pane)
    assert "confirm: true" in refusal(manager, pane, confirm=False)
    assert "control.input true" in refusal(manager, pane)
    status = shy("control_status", paneId=pane)
    assert (status["appAllowsInput"], status["inputGate"]["optIn"], len(status["inputRefusals"])) == (
        False,
        False,
        2,
    )
    config.set_value(home, "control.input", True)
    assert manager("control_status", paneId=pane)["inputRefusals"] == []
    assert_nothing_was_typed(manager, pane)


def test_renaming_a_pane_does_not_put_it_on_the_allowlist(manager, typing_on):
    allowed, other = manager.open(label="scratch"), manager.open(label="production")
    limited = manager.holding(None, HYPERPANES_ALLOW_INPUT="yes", ORCHESTRA_INPUT_ALLOWLIST="scratch, x")
    limited("rename_pane", paneId=other, label="x")
    assert "ORCHESTRA_INPUT_ALLOWLIST" in refusal(limited, other)
    assert_nothing_was_typed(limited, allowed)


def test_an_agent_cannot_give_a_pane_the_leave_to_type_that_it_lacks(manager):
    for opener, expected in ((manager, "[1]"), (manager.holding(None), "[]")):
        pane = opener.open('echo "[$ORCHESTRA_ALLOW_INPUT]"; cat', env={"ORCHESTRA_ALLOW_INPUT": "1"})
        assert manager.sees(pane, "]") == expected


def test_a_lock_holds_against_a_caller_who_knows_the_owners_name(engine, clock, manager, typing_on):
    pane, rival = manager.open(), manager.minted(rights=["read", "write", "input"])
    locked = manager("lock_pane", paneId=pane, owner="me", ttlMs=5000)
    assert rival.attempt("lock_pane", paneId=pane, owner="me") == {**locked, "ok": False, "error": "held"}
    assert "locked by 'me'" in refusal(rival, pane, owner="me") == refusal(manager, pane)
    assert rival.attempt("unlock_pane", paneId=pane, owner="me")["ok"] is False
    assert_nothing_was_typed(manager, pane, owner="me")
    clock.advance(5)
    rival("lock_pane", paneId=pane, owner="rival")
    rival("unlock_pane", paneId=pane, owner="rival")
    manager("unlock_pane", paneId=pane, owner="me")


def test_in_manual_mode_agents_can_only_read(manager, person, typing_on):
    pane = manager.open()
    assert manager.hire().cli.denied("set_manual", paneId=pane, manual=True)
    person("set_manual", paneId=pane, manual=True)
    assert "manual mode" in refusal(manager, pane)
    assert manager.denied("close_pane", paneId=pane)
    assert manager.denied("restart_pane", paneId=pane)
    assert manager("list_panes")["panes"][0]["manual"]
    person("set_manual", paneId=pane, manual=False)
    assert_nothing_was_typed(manager, pane)


def test_an_unknown_key_refuses_the_whole_call(manager, typing_on):
    pane = manager.open()
    error = manager.attempt("send_keys", paneId=pane, keys=["a", "hyper", "f99"], confirm=True)["error"]
    assert "hyper" in error
    assert "f99" in error
    assert_nothing_was_typed(manager, pane)


def test_a_prompts_echo_is_not_its_reply(manager, typing_on, tmp_path):
    pane = manager.open(
        "read line; until [ -e go ]; do sleep 0.05; done; echo answer; read line; echo $line; cat"
    )
    silent = manager("prompt_pane", paneId=pane, text="a question", confirm=True, settleMs=50, timeoutMs=1000)
    assert (silent["settled"], silent["timedOut"], silent["reply"]) == (False, True, "a question")
    (tmp_path / "go").touch()
    manager.sees(pane, "answer")
    # A reply may well repeat the question.
    parrot = manager("prompt_pane", paneId=pane, text="say this", confirm=True, settleMs=50)
    assert parrot["settled"]
    assert parrot["reply"].endswith("say this\nsay this")


def test_a_prompt_is_never_typed_into_a_dialog_but_may_answer_one(manager, typing_on):
    pane = manager.open(MENU)
    before = manager.sees(pane, "2. No")
    assert "dialog" in manager.attempt("prompt_pane", paneId=pane, text="carry on", confirm=True)["reason"]
    assert manager.screen(pane) == before
    assert manager("prompt_pane", paneId=pane, text="2", confirm=True, settleMs=50)["reply"].endswith("2\n2")


def test_a_nudge_waits_for_the_gate_and_the_dialog_and_never_holds_the_mail(
    clock, manager, services, home, monkeypatch
):
    monkeypatch.setattr(mail_notices, "QUIET_MS", 0)
    free, asking = (manager.open(command, meta={"hp.nudge": "on"}) for command in ("cat >/dev/null", MENU))
    unwilling, menu = manager.open(), manager.sees(asking, "2. No")
    seqs = [
        manager("send_message", to=pane, body="rm -rf /")["seq"] for pane in (free, free, asking, unwilling)
    ]
    clock.advance(mail_notices.GATHER)
    mail_notices.notify_all(services.launcher)
    assert manager.screen(free) == ""
    config.set_value(home, "control.input", True)
    mail_notices.notify_all(services.launcher)
    line = f"[orchestra] Unread messages: 2. Call read_messages with after={seqs[0] - 1}."
    assert manager.sees(free, "after=") == line
    manager("send_message", to=free, body="more")
    clock.advance(mail_notices.GATHER)
    mail_notices.notify_all(services.launcher)
    assert [manager.screen(pane) for pane in (free, asking, unwilling)] == [line, menu, ""]
    clock.advance(mail_notices.INTERVAL)
    mail_notices.notify_all(services.launcher)
    manager.sees(free, "Unread messages: 1.")


@pytest.fixture
def press(manager, typing_on):
    def press(pane_id, *keys, text=None):
        if text:
            manager("send_input", paneId=pane_id, data=text, confirm=True)
        manager("send_keys", paneId=pane_id, keys=list(keys), confirm=True)

    return press


def needs(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


def test_vim_is_driven_through_the_tools(manager, press, tmp_path):
    needs("vim")
    (tmp_path / "poem.txt").write_text("roses\nviolets\n")
    pane = manager("open_pane", command="vim", args=["-u", "NONE", "-N", "-n", "poem.txt"])["paneId"]
    manager.sees(pane, "violets")
    press(pane, "down", "A")
    manager("send_input", paneId=pane, data=" are blüe", paste=True, confirm=True)
    manager.sees(pane, "violets are blüe")
    press(pane, "ctrl+o")
    press(pane, "enter", text=":wq")
    assert manager("wait_for_pane", paneId=pane, idleMs=60_000, timeoutMs=60_000)["reason"] == "exited"
    assert (tmp_path / "poem.txt").read_text() == "roses\nviolets are blüe\n"


def test_less_is_driven_through_the_tools(manager, press):
    needs("less")
    pane = manager.open("seq 1 500 > numbers; less numbers; echo left; cat")
    manager.sees(pane, "/^23$/m")
    press(pane, "pagedown")
    manager.sees(pane, "/^46$/m")
    press(pane, "enter", text="/^400")
    manager.sees(pane, "/\\A400\\n401$/m")
    press(pane, "q")
    assert manager.sees(pane, "left") == "left"


def test_a_python_repl_is_driven_through_the_tools(manager, press):
    pane = manager("open_pane", command="python", args=["-q"], label="repl")["paneId"]
    manager.sees("repl", ">>>")
    assert manager("prompt_pane", paneId=pane, text="6 * 7", confirm=True)["reply"].endswith("42\n>>>")
    press(pane, "enter", text="print('going', 'round'); any(False for _ in iter(int, 1))")
    manager.sees(pane, "going round")
    press(pane, "ctrl+c")
    manager.sees(pane, "KeyboardInterrupt\n>>>")
    assert [hit["text"] for hit in manager("search_panes", query="/^4\\d$/")["matches"]] == ["42"]
    press(pane, "ctrl+d")
    wait_until(lambda: manager("list_panes")["panes"][0]["status"] == "exited")


def test_a_clipped_read_goes_on_from_its_cursor_and_outlives_the_pane(manager):
    pane = manager.open("seq 1 5000")
    manager("read_pane", paneId=pane, waitForIdle=True, settleMs=60_000, timeoutMs=60_000)
    manager("close_pane", paneId=pane)
    text, cursor = "", 0
    while (read := manager("read_pane", paneId=pane, since=cursor))["output"]:
        assert not read["truncated"]
        text, cursor = text + read["output"], read["cursor"]
    assert text.split() == [str(n) for n in range(1, 5001)]
    assert manager("read_pane", paneId=pane, tail=2, strip=True)["output"].split() == ["4999", "5000"]
    assert type(manager)(manager.services, bridge=McpClient())("list_panes")["panes"] == []


@pytest.mark.parametrize("answer", ["1", "1\r"])
def test_an_answer_that_needs_no_enter_does_not_answer_the_next_dialog(manager, typing_on, answer):
    ask = r"printf '%s\r\n❯ 1. Yes\r\n  2. No\r\n' "
    key = "dd bs=1 count=1 2>/dev/null"
    pane = manager.open(
        f"stty raw -echo; {ask} 'Run ls?'; {key} >/dev/null; {ask} 'Run rm?'; echo \"got <$({key})>\"; cat"
    )
    manager.sees(pane, "2. No")
    assert manager("prompt_pane", paneId=pane, text=answer, confirm=True, settleMs=50)["settled"]
    manager("send_input", paneId=pane, data="2", confirm=True)
    assert "got <2>" in manager.sees(pane, "got <")


def test_a_prompts_wait_ends_when_its_caller_has_gone(manager, typing_on):
    gone, day = threading.Event(), 86_400_000
    gone.set()
    arguments = {"paneId": manager.open(), "text": "x", "confirm": True, "settleMs": day, "timeoutMs": day}
    assert invoke(manager.services, manager.origin, "prompt_pane", arguments, gone)["timedOut"]


def test_a_nudge_that_is_refused_at_the_last_moment_is_tried_again(
    clock, manager, services, typing_on, monkeypatch
):
    def refuse(*_):
        raise Refused("A dialog has opened.")

    monkeypatch.setattr(mail_notices, "QUIET_MS", 0)
    pane = manager.open(meta={"hp.nudge": "on"})
    manager("send_message", to=pane, body="x")
    clock.advance(mail_notices.GATHER)
    with monkeypatch.context() as patch:
        patch.setattr(mail_notices.Keyboard, "submit", refuse)
        mail_notices.notify_all(services.launcher)
    mail_notices.notify_all(services.launcher)
    assert "Unread messages: 1." in manager.screen(pane)


def test_detaching_does_not_end_a_takeover_that_was_asked_for(manager, person, services):
    pane_id = manager.open()
    pane = services.orchestra.database.read(panes.get, services.site, pane_id)
    viewer = Takeover(services.launcher, Caller(), pane)
    viewer.type(b"x")
    person("set_manual", paneId=pane_id, manual=True)
    viewer.hand_back()
    assert manager("list_panes")["panes"][0]["manual"]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [("wait_for_pane", {"forText": "never"}), ("read_pane", {"waitForIdle": True, "since": 9})],
)
def test_a_wait_ends_when_its_caller_has_gone(manager, tool, arguments):
    gone = threading.Event()
    gone.set()
    arguments = {"paneId": manager.open(), "timeoutMs": 86_400_000, **arguments}
    assert invoke(manager.services, manager.origin, tool, arguments, gone)["ok"]
