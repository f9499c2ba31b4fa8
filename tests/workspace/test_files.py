import json
import shlex

import pytest

from orchestra.errors import InvalidInput
from orchestra.workspace import flags, spec

from support import cli

CAT = {"command": "cat"}
ONE = {"panes": [CAT]}


def test_errors_have_dotted_paths(call):
    wrong = {"groups": [{"layout": "spiral", "sizes": [0], "color": "red", "panes": [{"comand": "x"}]}]}
    errors = call("validate_workspace", spec=wrong)["errors"]
    paths = {error.partition(": ")[0].removeprefix("groups.0.") for error in errors}
    assert paths == {"layout", "sizes.0", "color", "panes.0.comand"}
    assert any("Did you mean 'command'?" in error for error in errors)
    assert call.attempt("launch_workspace", spec=wrong)["errors"] == errors
    for empty in ({}, [], None, "{", {"panes": []}, {"format": "hyperpanes", "version": 2, "workspace": ONE}):
        assert call("validate_workspace", spec=empty)["valid"] is False


def test_the_first_form_with_panes_is_used(call):
    given = {"windows": [{"groups": []}], "groups": [ONE, ONE], "panes": [CAT] * 5}
    for form in (given, json.dumps(given), {"format": "hyperpanes", "version": 1, "workspace": given}):
        assert call("validate_workspace", spec=form)["summary"] == {"windows": 1, "tabs": 2, "panes": 2}


@pytest.mark.parametrize(
    "given",
    [
        {
            "name": "dev",
            "layout": "rows",
            "panes": [{"command": "echo 'a b'", "label": "-l", "fontSize": 9}, CAT],
        },
        {"windows": [{"title": "w", "groups": [{"title": "t", **ONE}, ONE]}, {"groups": [ONE]}]},
        {"groups": [{"title": "alone", **ONE}]},
    ],
)
def test_the_command_line_gives_the_same_workspace(call, given):
    words = shlex.split(call("build_workspace", spec=given)["cli"]["command"])[3:]
    assert spec.parse({"windows": flags.parse(words).windows}).all_windows == spec.parse(given).all_windows


def test_flags_before_any_pane_are_defaults():
    (window,) = flags.parse(["--cwd=d", "-c", "a", "--command", "b", "--cwd", "e"]).windows
    assert [pane["cwd"] for pane in window["groups"][0]["panes"]] == ["d", "e"]


@pytest.mark.parametrize("line", ["", "-c", "-l x -c a", "--tabs -c a", "a.json b.json", "a.json -c a"])
def test_wrong_flags_are_refused(line):
    with pytest.raises(InvalidInput):
        flags.parse(line.split())


def test_building_replaces_only_workspaces_within_reach(call, tmp_path, monkeypatch):
    rich = {"groups": [{"zoomed": 0, "panes": [{"meta": {"a": "b", "n": 1}}]}]}
    built = call("build_workspace", spec=rich, path="w.json")
    assert built["cli"]["jsonOnlyFields"] == ["zoomed", "meta", "pane without a command"]
    assert built["workspace"]["groups"][0]["panes"] == [{"meta": {"a": "b"}}]
    call("build_workspace", spec=ONE, path="w.json")
    assert json.loads((tmp_path / "w.json").read_text()) == ONE
    (tmp_path / "package.json").write_text('{"name": "mine"}')
    assert "not a workspace" in call.refusal("build_workspace", spec=ONE, path="package.json")
    assert (tmp_path / "package.json").read_text() == '{"name": "mine"}'
    assert "ends in .json" in call.refusal("build_workspace", spec=ONE, path="notes.txt")
    monkeypatch.chdir(tmp_path / "user")
    scoped = call.minted(queues=["q"])
    scoped("build_workspace", spec=ONE, path="sub/w.json")
    assert "scope" in scoped.refusal("build_workspace", spec=ONE, path="../w.json")


def test_a_file_is_launched_as_it_is_written(engine, call, tmp_path):
    (tmp_path / "mé" / "src").mkdir(parents=True)
    second = {
        "title": "two",
        "sizes": [3, 1],
        "focused": 1,
        "panes": [{**CAT, "cwd": "src", "fontSize": 9}, CAT],
    }
    window = {"title": "main", "bounds": {"width": 800}, "active": 1, "groups": [ONE, second]}
    text = json.dumps({"windows": [window, {"groups": [ONE]}]}, indent=1).replace("\n", "\r\n")
    (tmp_path / "mé" / "w.hyperpanes").write_text(text, encoding="utf-8-sig")
    launched = call("launch_workspace", path="mé/w.hyperpanes", launcher="/no/such", requestId="r")
    assert call("launch_workspace", path="mé/w.hyperpanes", requestId="r") == launched
    main, _ = call("get_workspace")["windows"]
    tab = main["tabs"][1]
    assert (main["title"], main["bounds"], main["activeTabId"]) == ("main", {"width": 800}, tab["tabId"])
    left, right = tab["panes"]
    assert (left["cwd"], left["fontSize"], left["status"]) == (str(tmp_path / "mé" / "src"), 9, "running")
    assert right["rect"] == {"x": 0.75, "y": 0, "width": 0.25, "height": 1}
    assert tab["focusedPaneId"] == right["paneId"]


def test_a_launch_is_whole_or_nothing(call, tmp_path):
    (tmp_path / "broken").write_text("#!/no/such/interpreter\n")
    (tmp_path / "broken").chmod(0o755)
    for bad in ({"cwd": "missing"}, {"command": "./broken", "args": ["x"]}):
        call.refusal("launch_workspace", spec={"groups": [ONE, {"panes": [bad]}]}, requestId="r")
        assert call("get_workspace")["windows"] == []


def test_the_commands(call, tmp_path):
    (tmp_path / "w.json").write_text('{"panes": [{"colour": "red"}]}')
    assert "panes.0.colour" in cli("workspace", "validate", "w.json", expect=2).stdout
    assert "opened 2 panes" in cli("workspace", "launch", "--name", "dev", "-c", "cat", "-c", "cat").stdout
    cli("workspace", "launch", "--into-current", "-c", "cat", "-l", "third")
    (tab,) = call.tabs()
    assert (tab["title"], [pane["label"] for pane in tab["panes"]]) == ("dev", ["cat", "cat", "third"])
