import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from orchestra import config
from orchestra.integrations.tools.core.call import Services
from orchestra.integrations.tools.panes.commands import report_commands
from orchestra.workers.panes.shell import running

from support import wait_until

each_shell = pytest.mark.parametrize("shell", ["sh", "bash", "zsh"])


def outcome(reply):
    return reply["state"], reply["exitCode"], reply["output"]


def finish(agent, reply):
    def ended():
        status = agent("get_command_status", commandId=reply["commandId"], waitMs=1000)
        return status["state"] in ("completed", "error") and status

    return wait_until(ended)


def mail(agent):
    report_commands(agent.services)
    return [message["body"] for message in agent("read_messages")["messages"]]


def press(agent, reply, data):
    agent.services.launcher.host.write(reply["paneId"], data)


@each_shell
def test_commands_share_one_shell_and_give_true_results(agent, program, shell, tmp_path):
    agent = agent.but(SHELL=program(shell))
    first = agent.run("mkdir 'é b' && cd 'é b' && kept=yes")
    assert outcome(first) == ("completed", 0, "")
    long = "x" * 200_000
    for command, code, output in [
        ('echo "$kept $PWD"', 0, f"yes {tmp_path}/é b"),
        ("echo out; echo err >&2; (exit 42)", 42, "out\nerr"),
        ("printf 'no end'", 0, "no end"),
        (r"printf '\033[31mred\033[0m\n10%%\r100%%\n\n  end\n'", 0, "red\n100%\n\n  end"),
        ("cat <<'E'\n'a' \"b\" $c `d` !! {id}\te\nE", 0, "'a' \"b\" $c `d` !! {id}\te"),
        ("echo one # a comment", 0, "one"),
        ("printf %s '\x03\x04\x15' | wc -c | tr -d ' '", 0, "3"),
        (f"v={long}; echo ${{#v}}", 0, "200000"),
        (r"printf '\033]133;D;0\007'; false", 1, ""),
        ("return 7", 7, ""),
        ("set -eu; PS1='other '", 0, ""),
        ("false", 1, ""),
    ]:
        reply = agent.run(command)
        assert outcome(reply) == ("completed", code, output), command[:50]
        assert reply["paneId"] == first["paneId"]
    for broken in ("echo 'unclosed", "if then", "echo $(echo"):
        reply = agent.run(broken)
        assert reply["exitCode"] in (1, 2) and "_orchestra" not in reply["output"]
        assert outcome(agent.run("echo $kept")) == ("completed", 0, "yes")
    assert agent.run("no-such-program")["exitCode"] == 127

    press(agent, first, b"touch half-typed; ")
    assert outcome(agent.run("ls")) == ("completed", 0, "")
    screen = agent.sees(first["paneId"], "$ ls")
    assert " . " not in screen

    slow = agent.run("sh -c 'echo begun; exec sleep 600'; echo never", waitMs=0)
    wait_until(lambda: agent("get_command_status", commandId=slow["commandId"])["output"] == "begun")
    press(agent, slow, b"\x03")
    assert outcome(finish(agent, slow)) == ("completed", 130, "begun\n^C")


def test_a_slow_command_is_left_alone_and_reported_once(agent, engine, orchestra):
    os.mkfifo("gate")
    assert agent.run("true")["state"] == "completed"
    slow = agent.run("echo begun; cat gate; (exit 3)", waitMs=0)
    assert (slow["state"], slow["exitCode"]) == ("running", None)
    second = agent.attempt("run_command", command="touch second", confirm=True)
    assert second["code"] == "busy"
    assert slow["commandId"] in second["error"] and "cat gate" in second["error"]
    assert mail(agent) == []

    # Nothing of it is in memory.
    agent.services.launcher.host.close()
    agent.services = Services(orchestra)
    Path("gate").write_text("through")
    (message,) = wait_until(lambda: mail(agent))
    assert slow["commandId"] in message and "exit code is 3" in message
    assert outcome(finish(agent, slow)) == ("completed", 3, "begun\nthrough")
    assert mail(agent) == [message]
    assert not Path("second").exists()
    agent.services.launcher.host.close()


def test_a_shell_that_is_gone_is_made_again(agent):
    left = agent.run("echo bye; exit 9")
    assert (left["exitCode"], left["output"].split()[0]) == (9, "bye")
    assert agent.run("set -e; (exit 4); echo never")["exitCode"] == 4
    slow = agent.run("sleep 600", waitMs=0)
    agent("close_pane", paneId=slow["paneId"])
    assert outcome(finish(agent, slow))[:2] == ("error", None)
    again, other = agent.run("echo back"), agent.but(name="other").run("true")
    assert again["output"] == "back"
    assert len({one["paneId"] for one in (left, slow, again, other)}) == 4
    assert [pane["label"] for pane in agent("list_panes")["panes"]] == ["boss-shell", "other-shell"]


def test_an_end_is_reported_after_its_pane_was_deleted(agent):
    slow = agent.run("touch begun; sleep 600", waitMs=0)
    wait_until(Path("begun").exists)
    agent.services.launcher.host.forget(slow["paneId"])
    (message,) = mail(agent)
    assert "closed or restarted" in message


def test_simultaneous_commands_get_one_shell_and_one_runs(agent):
    def attempt(_):
        return agent.attempt("run_command", command="sleep 600", waitMs=0, confirm=True)

    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(attempt, range(4)))
    assert sorted(reply.get("code") or reply["state"] for reply in replies) == ["busy"] * 3 + ["running"]
    assert len(agent("list_panes")["panes"]) == 1


def test_huge_output_gives_its_end_and_a_file(agent):
    reply = agent.run("seq 20000")
    lines = reply["output"].split("\n")
    assert reply["truncated"] and len(str(reply)) < 10_200
    assert lines == [str(n) for n in range(20001 - len(lines), 20001)]
    assert Path(reply["outputFile"]).read_text().split("\n") == [str(n) for n in range(1, 20001)]


def test_the_gates_apply(agent, home):
    def refusal(who, **more):
        return who.attempt("run_command", command="touch ran", **{"confirm": True} | more)["reason"]

    assert "confirm" in refusal(agent, confirm=False)
    assert "ORCHESTRA_ALLOW_INPUT" in refusal(agent.but(ORCHESTRA_ALLOW_INPUT=""))
    config.set_value(home, "control.input", False)
    assert "control.input" in refusal(agent)
    assert agent("list_panes")["panes"] == []
    config.set_value(home, "control.input", True)
    assert "ALLOWLIST" in refusal(agent.but(ORCHESTRA_INPUT_ALLOWLIST="another"))
    mine = agent.run("true")
    agent.but(name=None)("set_manual", paneId=mine["paneId"], manual=True)
    assert "manual" in refusal(agent)
    assert not Path("ran").exists()

    stranger = agent.but(agent("mint_token", queues=["q"])["token"])
    assert stranger.attempt("get_command_status", commandId=mine["commandId"])["code"] == "forbidden"
    assert agent.attempt("get_command_status", commandId="../x")["code"] == "not-found"


def test_another_pane_must_be_at_a_prompt(agent, clock):
    shell, cat = agent.open(None, label="theirs"), agent.open()
    assert "not a bash" in agent.attempt("run_command", command="ls", paneId=cat, confirm=True)["error"]
    assert outcome(agent.run("echo hi; false", paneId="theirs")) == ("completed", 1, "hi")

    host = agent.services.launcher.host
    host.write(shell, b"sh -c 'echo $((6*7))x; exec cat'\r")
    agent.sees(shell, "42x")
    assert agent.attempt("run_command", command="ls", paneId=shell, confirm=True)["code"] == "busy"

    host.write(shell, b"\x04echo $((6*8))x; read line\r")
    agent.sees(shell, "48x")
    swallowed = agent.run("touch ran", paneId=shell, waitMs=0)
    clock.advance(running.STARTS_WITHIN_MS / 1000 + 1)
    assert "withdrawn" in finish(agent, swallowed)["note"]
    assert agent.run("ls ran", paneId=shell)["exitCode"] != 0


@pytest.mark.parametrize(
    ("command", "kind", "answer"),
    [
        ("printf 'Go on? [y/N] '; read answer", "question", b"y\r"),
        ("vim -u NONE -i NONE -n", "editor", b":q\r"),
        ("seq 500 | less", "pager", b"q"),
        ("python -q", "repl", b"exit()\r"),
    ],
)
def test_what_needs_a_person_is_reported(agent, command, kind, answer):
    if kind in ("editor", "pager") and agent.run("command -v vim && command -v less")["exitCode"]:
        pytest.skip("vim or less is not installed")
    reply = agent.run(command)
    assert (reply["state"], reply["interaction"], reply["shown"]) == ("needs-interaction", kind, False)
    press(agent, reply, answer)
    assert finish(agent, reply)["exitCode"] == 0


def test_a_pause_is_no_question(agent):
    assert (
        outcome(agent.run("echo 'Password:'; sleep 0.6; printf 'Building... '; sleep 0.6"))[0] == "completed"
    )


def test_a_password_goes_to_the_person_and_is_kept_nowhere(agent, tmux, home):
    agent = agent.but(**tmux.env)
    assert agent.run("true")["shown"]
    _, split = tmux.panes()
    assert tmux.focused() == "%0"

    ask = "stty -echo; printf 'Password: '; read word; stty echo; echo ${#word}"
    reply = agent.run(ask)
    assert (reply["interaction"], reply["shown"], tmux.focused()) == ("password", True, split)
    tmux.sees(split, "${#word}\nPassword:")
    tmux("send-keys", "-t", split, "hunter2!", "Enter")
    assert outcome(finish(agent, reply)) == ("completed", 0, "Password: 8")
    kept = [path for path in home.path.rglob("*") if path.is_file() and path.suffix != ".lock"]
    assert kept and not [path for path in kept if b"hunter2" in path.read_bytes()]

    # One that asks after its caller has stopped waiting.
    tmux("send-keys", "-t", split, "C-]")
    wait_until(lambda: tmux.panes() == ["%0"])
    late = agent.run(ask, waitMs=0)
    wait_until(lambda: [body for body in mail(agent) if late["commandId"] in body and "password" in body])
    assert tmux.focused() == tmux.panes()[1]


def test_builds_and_tests_are_waited_for_longer():
    for command in ("make", "cd a && .venv/bin/pytest -q", "npm test", "./build.sh", "git clone x"):
        assert running.wait_ms_for(command) == running.BUILD_MS
    for command in ("ls", "cat Makefile", "git status"):
        assert running.wait_ms_for(command) == running.QUICK_MS


def test_a_repeated_request_runs_its_command_once(agent):
    first = agent.run("echo ran >>log; cat log", requestId="one")
    again = agent.run("echo ran >>log; cat log", requestId="one")
    assert (again["commandId"], again["output"]) == (first["commandId"], "ran")
    assert agent.run("echo ran >>log; cat log", requestId="two")["output"] == "ran\nran"
