import os
import re
from pathlib import Path

import pytest

from orchestra.workers.panes.display import pager

from support import cli, wait_until


def test_markdown_opens_beside_the_caller_and_scrolls(agent, tmux):
    items = "".join(f"- item {number}\r\n" for number in range(100))
    Path("my nötes.md").write_text(f"\ufeff# Plan\r\n\r\nSome **bold** words.\r\n\r\n{items}")
    reply = agent.but(**tmux.env)("open_document", path="my nötes.md")
    assert (reply["format"], reply["shown"]) == ("markdown", True)
    _, split = tmux.panes()
    tmux.sees(split, "Some bold words.")
    assert "item 99" not in agent.sees("my nötes.md", "Plan")
    tmux("send-keys", "-t", split, "End")
    tmux.sees(split, "item 99")
    tmux("send-keys", "-t", split, "q")
    wait_until(lambda: agent("list_panes")["panes"][0].get("exitCode") == 0)


@pytest.mark.parametrize("form", ["markdown", "diff", "code", "text"])
def test_contents_never_steer_the_terminal(form):
    text = "a \x1b]52;c;eA==\x07 \x9b2J \x1b[8m &#27;[2J &#x202e; [b](http://c/\x1b) [red]d[/red]\n"
    shown = re.sub(r"\x1b\[[0-9;]*m", "", "".join(pager.render(text, "x.py", form, 200)))
    assert shown.isprintable()
    assert r"\x1b]52" in shown and r"\x1b[8m" in shown and "[red]d[/red]" in shown


def test_a_scoped_caller_shows_only_its_own_files(agent, tmp_path, home):
    (own := tmp_path / "own").mkdir()
    (own / "a.py").write_text("print('mine')\n")
    (tmp_path / "own-not").write_text("theirs")
    (own / "link").symlink_to(tmp_path / "own-not")
    token = agent("mint_token", subtree=True)["token"]
    scoped = agent.hire(cwd=str(own), env={"ORCHESTRA_TOKEN": token})
    for path in ("own-not", "own/link", "own/../own-not", "missing"):
        assert "outside your scope" in scoped.attempt("open_document", path=path)["error"]
    opened = scoped("open_document", path="own/a.py")
    assert "1 print('mine')" in scoped.sees(opened["paneId"], "mine")

    (own / "token").symlink_to(home.path / "root.token")
    for path in (own / "token", home.settings_file, home.database):
        assert "secrets" in agent.attempt("open_document", path=str(path))["error"]


def test_what_cannot_be_shown_is_refused(agent):
    os.mkfifo("pipe")
    Path("binary").write_bytes(b"\x89PNG\0\0")
    Path("huge").write_text("x" * 3_000_000)
    for path, said in {
        "pipe": "regular file",
        ".": "regular file",
        "binary": "not text",
        "huge": "MiB",
        "missing": "No such file",
        "a\0": "NUL",
    }.items():
        assert said in agent.attempt("open_document", path=path)["error"]
    assert "either" in agent.attempt("open_document")["error"]
    assert agent("list_panes")["panes"] == []


def test_a_tasks_diff(agent, orchestra, repo):
    task = orchestra.queue("q").enqueue("x")
    assert "has not run" in agent.attempt("open_document", taskId=task.id)["error"]
    cli("worker", "--queue", "q", "--worktree", "--base", "main", "--", "sh", "-c", "echo new >f", cwd=repo)
    assert "+new" in agent.sees(agent("open_document", taskId=task.id)["paneId"], "+new")
