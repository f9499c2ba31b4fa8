"""`orchestra attach`, `pane` and `config`. A second pane plays the person's terminal."""

import pytest

from orchestra import config

from support import cli, cli_json, wait_until


@pytest.fixture
def viewer(person, services):
    def attach(*arguments):
        # It leaves its pane's process tree, as a person's terminal is outside it.
        script = (
            "import os, sys, orchestra.integrations.caller_context as o; o.recover_identity = lambda: None\n"
            "[os.environ.pop(n) for n in ('ORCHESTRA_TOKEN', 'ORCHESTRA_PANE_ID', 'HYPERPANES_PANE_ID')]\n"
            "from orchestra.__main__ import main; main()"
        )
        return person("open_pane", command="python", args=["-c", script, "attach", *arguments])["paneId"]

    return attach


def is_manual(person, pane_id):
    return any(pane.get("manual") for pane in person("list_panes")["panes"] if pane["paneId"] == pane_id)


@pytest.mark.parametrize("detach", [b"\x1d", b"\x1b[27;5;93~"])
def test_attach_repaints_follows_resizes_types_and_detaches(person, services, viewer, detach):
    host = services.launcher.host
    pane = person.open("echo before; while read line; do stty size; done", label="shell")
    person.sees(pane, "before")
    terminal = viewer("shell")
    person.sees(terminal, "before")
    host.write(terminal, b"\x1b[?1;2c")
    host.resize(terminal, 100, 30)
    wait_until(lambda: host.processes([pane])[pane].cols == 100)
    assert not is_manual(person, pane)
    host.write(terminal, b"hello\r")
    assert person.sees(terminal, "30 100") == "before\nhello\n30 100"
    assert is_manual(person, pane)
    host.write(terminal, detach)
    person.sees(terminal, "[shell: detached]")
    assert not is_manual(person, pane)
    assert host.processes([pane])[pane].status == "running"


def test_read_only_attach_types_nothing_and_ends_with_the_pane(person, services, viewer):
    pane = person.open("echo ready; cat", label="shell")
    terminal = viewer(pane, "--read-only")
    person.sees(terminal, "ready")
    services.launcher.host.write(terminal, b"intrusion\r")
    services.launcher.host.write(pane, b"live\r")
    person.sees(terminal, "live\nlive")
    person("close_pane", paneId=pane)
    person.sees(terminal, "[shell: exited]")
    assert "intrusion" not in person.screen(pane)


def test_a_pane_cannot_attach_to_type_around_the_gates(person):
    person.open(label="shell")
    person.sees(person.open("orchestra attach shell; cat"), "is for a person")


def test_the_pane_commands(person):
    pane = cli(
        "pane", "open", "-l", "echo\x1b[2J", "--", "sh", "-c", "read a; echo got $a; cat"
    ).stdout.strip()
    assert "control.input true" in cli("pane", "send", pane, "hi", expect=1).stderr
    cli("config", "set", "control.input", "true")
    cli("pane", "send", pane, "hi")
    person.sees(pane, "got hi")
    assert cli("pane", "read", pane).stdout == "hi\ngot hi\n"
    assert "echo\\x1b[2J" in cli("pane", "list").stdout
    cli("pane", "close", pane)
    assert cli_json("pane", "list")["panes"] == []


def test_config_keeps_the_file_as_written_and_refuses_what_is_wrong(home):
    home.folder()
    home.settings_file.write_bytes("\ufeff# mine\r\n[control]\r\nnudges = false  # quiet\r\n".encode())
    cli("config", "set", "control.expose", "agents")
    assert "Did you mean 'input'" in cli("config", "set", "control.inptu", "true", expect=2).stderr
    assert "control.input" in cli("config", "set", "control.input", "maybe", expect=2).stderr
    assert cli("config", "get", "control.nudges").stdout == "false\n"
    assert home.settings_file.read_text() == '# mine\n[control]\nnudges = false  # quiet\nexpose = "agents"\n'
    config.set_value(home, "control.expose", None)
    assert config.load(home).control.expose == "all"
