"""The shell examples of the pages about panes, and about seeing and hearing them."""

import json

from orchestra import config
from orchestra.workers import Worker

from ..workers.panes.display.conftest import program, tmux
from .pages import blocks, page_named
from .shell import pastes
from support import wait_until

__all__ = ["program", "tmux"]


@pastes("reference/panes")
def test_panes(shell, server, pane_host, person):
    pane_id = shell.paste(through="pane open").strip()
    person.sees(pane_id, "ready on port 3000")
    assert shell.calls("npm") == [["run", "dev"]]
    assert pane_id in shell.paste(through="pane list")
    assert shell.paste(through="pane read") == "ready on port 3000\n"
    shell.start("attach", takes_signals=False)
    shell.until(lambda: "ready on port 3000" in shell.output)
    shell.press("\x1d")
    assert "detached" in shell.finish()
    shell.paste()
    assert person("list_panes")["panes"] == []


@pastes("reference/workspaces")
def test_workspaces(shell, server, pane_host, person, tmp_path):
    (tmp_path / "web").mkdir()
    (tmp_path / "dev.json").write_text(blocks(page_named("reference/workspaces"), "json")[0])
    shell.paste()
    windows = person("get_workspace")["windows"]
    tabs = [[(tab["layout"], len(tab["panes"])) for tab in window["tabs"]] for window in windows]
    assert tabs == [[("main-stack", 2), ("auto", 1)], [("rows", 2)]]
    wait_until(lambda: len(shell.calls("npm")) == 3 and shell.calls("pytest"))
    assert sorted(shell.calls("npm")) == [["run", "dev"], ["run", "dev"], ["test"]]
    assert shell.calls("pytest") == [["-x"]]


@pastes("reference/visible-terminals")
def test_visible_terminals(tmux, shell, server, pane_host, person, orchestra, repo):
    (repo / "docs").mkdir()
    (repo / "docs/plan.md").write_text("First the endpoint.\n")
    plan = {"name": "export", "task": [{"key": "api", "run": "echo an endpoint > api.txt"}]}
    Worker(orchestra.queue(person("submit_plan", plan=plan, cwd=str(repo))["queue"]), cwd=repo).run()
    person.open("echo listening; exec cat", label="api")
    shell.cd(repo)
    shell.run("export TMUX={TMUX} TMUX_PANE={TMUX_PANE}".format(**tmux.env))

    shell.paste()
    [_, split] = tmux.panes()
    assert tmux.focused() == split
    tmux.sees(split, "listening")

    for words in ("First the endpoint.", "+an endpoint"):
        opened = json.loads(shell.paste(through="open_document"))
        person.sees(opened["paneId"], words)
    assert len(tmux.panes()) == 4


@pastes("reference/speech-and-browser")
def test_speech_and_browser(shell, home):
    shell.paste()
    assert list(config.load(home).speech.command) == ["espeak-ng", "-v", "en-gb", "{text}"]
    shell.paste()
    browser = config.load(home).browser
    assert browser.enabled and list(browser.origins) == ["localhost", "127.0.0.1", "https://127.0.0.1:8443"]
