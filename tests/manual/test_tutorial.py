"""The tutorial, followed from its first repository to its last command."""

import re
from pathlib import Path

from orchestra.workers.process.daemon import SERVER

from .pages import blocks, page_named
from .shell import pastes
from support import git

PAGE = page_named("tutorial")


def lines_of(output):
    """Without what differs between runs: ids, times, workers' names and the widths of columns."""
    steady = re.sub(r"\b[0-9a-f]{6,8}\b|\(\S+s, .*\)", "", output)
    return {" ".join(line.split()) for line in steady.splitlines()}


@pastes("tutorial")
def test_tutorial(shell, server, pane_host, home):
    summary, attempts, log = map(lines_of, blocks(PAGE, ""))
    repo = Path.home() / "greetings"
    shell.run("git config --global user.name Reader && git config --global user.email reader")
    shell.paste()

    (repo / "greetings.toml").write_text(blocks(PAGE, "toml")[0])
    assert summary <= lines_of(shell.paste())
    shown = shell.paste()
    assert attempts <= lines_of(shown) and "+Bonjour" in shown
    assert not list(repo.glob("*.txt"))

    assert "Hello\nBonjour\n" in shell.paste()
    assert log == lines_of(git(repo, "log", "--oneline"))

    (repo / "tasks.md").write_text(blocks(PAGE, "markdown")[0])
    shell.paste()
    newest = git(repo, "log", "-2", "--format=%s").splitlines()
    assert sorted(newest) == ["Add a German greeting", "Add a Spanish greeting"]
    assert (repo / "spanish.txt").read_text() == "Hola\n"

    shell.paste()
    assert SERVER.pid(home) is None
    assert shell.calls("claude") == []
