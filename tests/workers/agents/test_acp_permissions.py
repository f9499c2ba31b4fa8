import pytest

from orchestra.workers.agents.acp.permissions import Rules
from orchestra.workers.agents.fields import Fields

CHECK = 'pytest --junitxml="$(pwd)/report" > log'


@pytest.fixture
def allows(tmp_path):
    (tree := tmp_path / "tree").mkdir()
    (tree / "link").symlink_to(tmp_path)

    def allows(permissions="edit", **call):
        return Rules(permissions, [str(tree)], [CHECK], ["git", "npm test"], ["git push"]).allow(Fields(call))

    return allows


@pytest.mark.parametrize(
    "command",
    [
        *("git status", "npm test -- a 2>&1", "cd src && git add -A; git commit -m 'a; b > (c) #1'", CHECK),
        *("git --no-pager -C src log", "git -c user.name=A commit", "git --version"),
        *("git log >/dev/null", ["bash", "-lc", "git diff"], ["git", "commit", "-m", "a && b"]),
        'git commit -m "$(cat <<\'EOF\'\nAdd `a` (and "b")\n\nBody\nEOF\n)"',
    ],
)
def test_commands_that_are_allowed(allows, command):
    assert allows(kind="execute", title="Run", rawInput={"command": command})


@pytest.mark.parametrize(
    "command",
    [
        *(
            "",
            "gitk",
            "npm install",
            "git status && rm a",
            "git status | sh",
            "git status\nrm a",
            "git a & rm a",
        ),
        *("git push", "git  'push' origin", "git log > /etc/a", "git $(rm a)", 'git "`rm a`"', "git <(rm a)"),
        *("git -C . push", "git --no-pager push", "git -C .. reset --hard", "git --git-dir=../.git gc"),
        *("git -c alias.a='!rm a' a", "git -c user.name=A push"),
        *("cd .. && git status", "cd $HOME; git status", "A=1 git status", "git 'a", ["bash", "-c", "rm a"]),
        *("git a # '\nrm a\n'", "git $'\\''; rm a; git '", "git \"$(cat <<'E'\na\nE\nrm a\nE\n)\""),
    ],
)
def test_commands_that_are_refused(allows, command):
    assert not allows(kind="execute", rawInput={"command": command})


def test_the_title_is_the_command_where_there_is_no_other(allows):
    assert allows(kind="execute", title="git status") and not allows(kind="execute", title="rm a")
    assert not allows(kind="execute", title="git status", rawInput={"command": "rm a"})


@pytest.mark.parametrize("name", ["cwd", "workdir", "dir_path", "directory"])
def test_a_command_runs_only_inside_its_folders(allows, name):
    found = [allows(kind="execute", rawInput={"command": "git clean -f", name: one}) for one in ("a", "..")]
    assert found == [True, False]


def test_a_file_is_moved_only_inside_its_folders(allows):
    for to, is_allowed in (("b", True), ("../b", False)):
        assert allows(kind="move", rawInput={"path": "a", "destination": to}) == is_allowed
        assert allows(kind="edit", rawInput={"files": [{"filePath": "a", "movePath": to}]}) == is_allowed


def test_files_are_written_only_inside_its_folders(allows):
    assert allows(kind="edit", locations=[{"path": "new/a.txt"}])
    assert not allows(kind="edit") and not allows(kind="read")
    for path in ("../a", "link/a", "/etc/a", "~/a", ".git/config", ".GIT/config"):
        assert not allows(kind="edit", locations=[{"path": "a"}], content=[{"type": "diff", "path": path}])
    assert allows(kind="read", rawInput={"path": "a"}) and not allows(kind="read", rawInput={"path": "../a"})


def test_of_other_tools_only_ours_are_allowed(allows):
    for title in ("mcp__orchestra__get_task", "orchestra_get_task", "get_task (orchestra MCP Server)"):
        assert allows(kind="other", title=title) and not allows("none", kind="other", title=title)
    for call in ({"kind": "fetch"}, {"kind": "switch_mode"}, {"title": "mcp__mail__orchestra_send"}):
        assert not allows(**call) and allows("full", **call)
    for server in ("orchestra", "mail"):
        meta = {"gemini-cli": {"mcp": {"server_name": server}}}
        assert allows(kind="other", title="orchestra_send", _meta=meta) == (server == "orchestra")
