"""The stand-in agent on a terminal, under the name `claude`."""

import os

import pytest

from orchestra import config
from orchestra.integrations.tools.core.views import size
from orchestra.testing import agent
from orchestra.workers.panes.control import prompt_delivery, restarter
from orchestra.workspace import prompts

from support import wait_until


@pytest.fixture
def hire(manager, tmp_path, typing_on, monkeypatch):
    monkeypatch.setattr(prompt_delivery, "QUIET_MS", 0)
    path = f"{agent.install(tmp_path / 'bin').parent}:{os.environ['PATH']}"

    def hire(command="claude", account="work"):
        pane = manager.open(command, env={"PATH": path, "CLAUDE_CONFIG_DIR": str(tmp_path / account)})
        manager.sees(pane, "for shortcuts")
        return pane

    return hire


@pytest.fixture
def deliver(services):
    def deliver():
        prompt_delivery.deliver_all(services.launcher)
        return services.orchestra.database.read(prompts.next_of_each, services.site)

    return deliver


def transcript(manager, pane):
    return manager("read_pane", paneId=pane, mode="transcript", messages=50)


def asked(manager, pane):
    return [one["text"] for one in transcript(manager, pane)["messages"] if one["role"] == "user"]


def state(manager, pane):
    return manager("read_pane", paneId=pane, mode="screen").get("agent", {}).get("state")


def say(manager, pane, text):
    assert manager("prompt_pane", paneId=pane, text=text, confirm=True, settleMs=50)["settled"]


def test_state_and_transcript_come_from_the_panes_own_account(manager, hire, tmp_path):
    first, second = hire(), hire(account="private")
    assert state(manager, first) == "idle"
    say(manager, first, "[[agent: run true; wait-for go; say finished]]")
    wait_until(lambda: state(manager, first) == "working")
    (tmp_path / "go").touch()
    wait_until(lambda: state(manager, first) == "idle")
    read = transcript(manager, first)
    assert read["transcriptPath"].startswith(str(tmp_path / "work"))
    assert read["messages"][-1] == {"role": "assistant", "text": "finished"}
    assert {"name": "Bash", "detail": "true"} in [
        call for one in read["messages"] for call in one.get("toolCalls", ())
    ]
    assert transcript(manager, second)["messages"] == []
    outsider = manager.minted(paneIds=[second])
    assert outsider.denied("read_pane", paneId=first, mode="transcript")
    assert outsider.denied("queue_prompt", sessionId=read["sessionId"], text="x")
    assert manager.attempt("read_pane", paneId=manager.open(), mode="transcript")["code"] == "not-found"


def test_a_queued_prompt_waits_out_a_dialog_and_a_draft_and_arrives_once(
    engine, manager, hire, deliver, tmp_path
):
    pane = hire()
    say(manager, pane, "[[agent: ask touch allowed]]")
    wait_until(lambda: state(manager, pane) == "needs-input")
    for text in ("[[agent: say one]]\nsecond line", "[[agent: say two]]"):
        manager("queue_prompt", sessionId=transcript(manager, pane)["sessionId"], text=text)
    assert [prompt.tries for prompt in deliver()] == [0]
    assert state(manager, pane) == "needs-input"
    manager("send_input", paneId=pane, data="2draft", confirm=True)
    manager.sees(pane, "draft")
    assert [prompt.tries for prompt in deliver()] == [0]
    manager("send_keys", paneId=pane, keys=["ctrl+u"], confirm=True)
    wait_until(lambda: not deliver())
    assert asked(manager, pane)[1:] == ["[[agent: say one]]\nsecond line", "[[agent: say two]]"]
    assert not (tmp_path / "allowed").exists()


def test_a_crash_between_the_text_and_its_enter_is_mended_without_typing_twice(
    manager, hire, deliver, monkeypatch
):
    pane = hire()
    manager("queue_prompt", sessionId=transcript(manager, pane)["sessionId"], text="[[agent: say hi]]")
    with monkeypatch.context() as patch:
        patch.setattr(prompt_delivery.Keyboard, "press", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            deliver()
    wait_until(lambda: not deliver())
    assert asked(manager, pane) == ["[[agent: say hi]]"]


def test_a_queued_prompt_passes_the_gates_when_queued_and_when_typed(manager, hire, deliver, home):
    pane = hire()
    session, minted = transcript(manager, pane)["sessionId"], manager("mint_token", paneIds=[pane])
    assert manager.holding(None).attempt("queue_prompt", sessionId=session, text="x")["refused"]
    manager.holding(minted["token"], ORCHESTRA_ALLOW_INPUT="1")(
        "queue_prompt", sessionId=session, text="too late"
    )
    config.set_value(home, "control.input", False)
    assert [prompt.tries for prompt in deliver()] == [0]
    manager("revoke_token", token=minted["token"])
    assert deliver() == []
    assert asked(manager, pane) == []
    (returned,) = manager("read_messages", paneId=f"token:{minted['tokenId']}")["messages"]
    assert returned["body"].endswith("too late")


@pytest.mark.parametrize("command", ["claude --model opus", "mkdir sub; cd sub && claude"])
def test_a_restart_resumes_the_conversation(manager, hire, deliver, services, command):
    pane = hire(command)
    say(manager, pane, "[[agent: say remembered]]")
    manager.sees(pane, "● remembered")
    before = transcript(manager, pane)
    assert manager("restart_pane", paneId=pane, resume=True, prompt="[[agent: say resumed]]")["resume"]
    wait_until(lambda: not deliver())
    manager.sees(pane, "● resumed")
    restarter.restart_panes(services.launcher)
    screen = manager.sees(pane, "for shortcuts")
    assert "● remembered" in screen
    assert ("opus" in screen) is ("opus" in command)
    after = transcript(manager, pane)
    assert (after["sessionId"], after["cwd"]) == (before["sessionId"], before["cwd"])


def test_a_tty_task_gets_the_keys_of_its_workers_pane(manager, person, services, orchestra):
    task = orchestra.queue("q").enqueue()
    command = 'printf "Your name? "; read name; printf "$name" > "$ORCHESTRA_RESULT_FILE"'
    (pane,) = manager("spawn_workers", queue="q", command=command, workerFlags=["--tty"])["paneIds"]
    manager.sees(pane, "Your name?")
    assert person("find_pane", name=task.id8)["paneId"] == pane
    assert [one["paneId"] for one in person("get_status")["running"]] == [pane]
    services.launcher.host.write(pane, b"Ada\r")
    assert wait_until(lambda: orchestra.task(task.id).result) == "Ada"


def test_a_command_that_a_dialog_cut_off_goes_back_and_one_that_ends_its_agent_is_done(
    manager, hire, deliver, monkeypatch
):
    def refuse(*_):
        raise prompt_delivery.Refused("A dialog opened.")

    pane = hire()
    session = transcript(manager, pane)["sessionId"]
    manager("queue_prompt", sessionId=session, text="!make deploy")
    with monkeypatch.context() as patch:
        patch.setattr(prompt_delivery.Keyboard, "submit", refuse)
        assert deliver() == []
    assert "not delivered. A dialog opened." in manager("read_messages")["messages"][0]["body"]

    manager("queue_prompt", sessionId=session, text="/exit")
    deliver()
    wait_until(lambda: manager("read_pane", paneId=pane)["status"] == "exited")
    assert deliver() == []


@pytest.mark.parametrize("text", ["/clear", "!make deploy"])
def test_a_command_that_a_crash_kept_from_being_typed_goes_back(manager, hire, deliver, monkeypatch, text):
    manager("queue_prompt", sessionId=transcript(manager, hire())["sessionId"], text=text)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(prompt_delivery.Keyboard, "submit", lambda *_: 1 / 0)
        deliver()
    assert deliver() == []
    (message,) = manager("read_messages")["messages"]
    assert "may not have been delivered" in message["body"] and text in message["body"]


def test_a_command_that_a_crash_left_in_the_box_is_entered(manager, hire, deliver, monkeypatch):
    pane = hire()
    manager("queue_prompt", sessionId=transcript(manager, pane)["sessionId"], text="/exit")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(prompt_delivery.Keyboard, "press", lambda *_: 1 / 0)
        deliver()
    manager.sees(pane, "/exit")
    deliver()
    wait_until(lambda: manager("read_pane", paneId=pane)["status"] == "exited")
    assert deliver() == [] and manager("read_messages")["messages"] == []


def test_a_shell_command_is_typed_once_and_a_long_message_is_cut_to_fit(manager, hire, deliver):
    pane = hire()
    manager("queue_prompt", sessionId=transcript(manager, pane)["sessionId"], text="!make deploy")
    assert [prompt.tries for prompt in deliver()] == [1]
    wait_until(lambda: manager("read_pane", paneId=pane, mode="screen")["inputLine"]["kind"] != "typed")
    wait_until(lambda: state(manager, pane) == "idle")
    assert deliver() == []
    say(manager, pane, f"[[agent: say {'long ' * 500}]]")

    def newest():
        return manager("read_pane", paneId=pane, mode="transcript", messages=1, maxChars=2000)

    wait_until(lambda: [one["text"][:9] for one in newest()["messages"]] == ["long long"])
    assert size(newest()) <= 2000
