import os
import subprocess

import psutil
import pytest

from orchestra import config
from orchestra.workers.panes.display.tmux import Tmux

from support import processes_marked, wait_until

pytestmark = pytest.mark.cold_daemons


def views(tmp_path):
    return [process for process in processes_marked(tmp_path) if "attach" in process.cmdline()]


def test_a_split_opens_once_and_is_the_persons(agent, tmux, tmp_path):
    agent = agent.but(**tmux.env)
    pane = agent.open("echo hello; exec cat", label="api; #(touch x)")
    shown = agent("show_pane", paneId="api; #(touch x)")
    split = shown["tmuxPane"]
    assert (shown["where"], tmux.panes(), tmux.focused()) == ("tmux", ["%0", split], "%0")
    tmux.sees(split, "hello")

    # A pane's environment names no tmux, and neither does the token in tmux's own make the view an agent's.
    hired = agent.hire()
    assert "TMUX" not in hired.origin.env
    again = hired("show_pane", paneId=pane, focus=True)
    assert (again["alreadyShown"], tmux.panes(), tmux.focused()) == (True, ["%0", split], split)
    tmux("set-environment", "-g", "ORCHESTRA_TOKEN", hired.origin.token)
    own = hired("show_pane")["tmuxPane"]
    tmux.sees(own, "ready")
    tmux("send-keys", "-t", own, "by hand", "Enter")
    agent.sees(hired.pane_id, "by hand")
    assert [one.get("manual") for one in agent("list_panes")["panes"]] == [None, True]
    commands = str([process.cmdline() for process in processes_marked(tmp_path)])
    assert hired.origin.token not in commands and agent.origin.token not in commands

    agent("close_pane", paneId=pane)
    wait_until(lambda: tmux.panes() == ["%0", own])


def test_without_the_rights_the_person_can_only_watch(agent, tmux, tmp_path):
    agent = agent.but(**tmux.env)
    pane = agent.open("echo hello; exec cat")
    limited = agent.but(agent("mint_token", paneIds=[pane], rights=["read", "write", "spawn"])["token"])
    assert "'input' right" in limited.attempt("show_pane", paneId=pane)["error"]
    assert limited.attempt("show_pane", paneId=agent.open(), readOnly=True)["code"] == "forbidden"
    tmux.sees(limited("show_pane", paneId=pane, readOnly=True)["tmuxPane"], "hello")
    assert [view.cmdline()[-1] for view in views(tmp_path)] == ["--read-only"]

    split = agent("show_pane", paneId=pane)["tmuxPane"]
    wait_until(lambda: tmux.panes() == ["%0", split])


def test_a_tmux_without_room_gets_a_window(agent, tmux):
    tmux("resize-window", "-x", "2", "-y", "5")
    split = agent.but(**tmux.env)("show_pane", paneId=agent.open(), focus=True)["tmuxPane"]
    assert (len(tmux("list-windows").splitlines()), tmux.focused()) == (2, split)


def test_views_never_squeeze_the_persons_pane(tmux, program):
    found = Tmux.find(tmux.env | {"PATH": os.path.dirname(program("tmux"))})
    for _ in range(3):
        found.split([program("sh"), "-c", "read line"])
    sizes = tmux("list-panes", "-a", "-F", "#{window_index}:#{pane_width}x#{pane_height}").split()
    assert sizes == ["0:80x30", "0:79x15", "0:79x14", "1:160x30"]


def test_a_window_opens_in_xterm(agent, program, display, home, tmp_path):
    config.set_value(home, "terminals.program", program("xterm"))
    agent = agent.but(DISPLAY=display)
    pane = agent.open(label="my api")
    assert agent("show_pane", paneId=pane)["where"] == "window"
    listing = [program("xwininfo"), "-display", display, "-root", "-tree"]
    wait_until(lambda: '"my api"' in subprocess.run(listing, capture_output=True, text=True).stdout)
    assert agent("show_pane", paneId=pane)["alreadyShown"]
    (view,) = wait_until(lambda: views(tmp_path))
    terminal = psutil.Process(view.ppid())
    assert terminal.name() == "xterm"
    agent("close_pane", paneId=pane)
    wait_until(lambda: not terminal.is_running())


def test_errors_say_what_is_missing(agent, home, tmp_path):
    pane = agent.open()
    for env in ({}, {"TMUX": f"{tmp_path}/gone,1,0"}):
        error = agent.but(**env).attempt("show_pane", paneId=pane)["error"]
        assert "no tmux and no display" in error and f"orchestra attach {pane}" in error

    # None of these programs connects to a display.
    agent = agent.but(DISPLAY="unused")
    assert "terminals.program" in agent.attempt("show_pane", paneId=pane)["error"]
    unstartable = tmp_path / "tmux"
    unstartable.write_text("#!/no/such/interpreter\n")
    unstartable.chmod(0o755)
    for setting, said in (
        ("nosuch", "'nosuch' was not found"),
        ("sh -c 'echo broken; exit 1'", "broken"),
        (str(unstartable), f"Cannot start {unstartable}"),
    ):
        config.set_value(home, "terminals.program", setting)
        assert said in agent.attempt("show_pane", paneId=pane)["error"]
    in_tmux = agent.but(TMUX=f"{tmp_path}/gone,1,0", PATH=str(tmp_path))
    assert f"Cannot start {unstartable}" in in_tmux.attempt("show_pane", paneId=pane)["error"]
