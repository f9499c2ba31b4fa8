import json
import os
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from orchestra import InvalidInput
from orchestra.testing.agent import install
from orchestra.workers.agents.health import examine
from orchestra.workers.agents.registry import KNOWN, find_agent
from orchestra.workers.agents.request import McpServer, Request
from orchestra.workers.agents.template import Template

SERVER = McpServer(['/a "b"\\é😀/python', "-m", "orchestra", "mcp"], ["ORCHESTRA_TOKEN"])
ID = "01a2ac6f-0d22-7e90-ae7e-2b15e1fc3cc4"
each_agent = pytest.mark.parametrize("agent", KNOWN.values(), ids=KNOWN)


@pytest.fixture
def asked(tmp_path):
    env = {"HOME": os.environ["HOME"], "ORCHESTRA_TOKEN": "the-secret"}
    return Request(tmp_path / "scratch", tmp_path / "tree", env, check="cd api && pytest -q", mcp=SERVER)


def file_named(invocation, name):
    return next(text for path, text in invocation.files.items() if path.name == name)


def codex_settings(invocation):
    words = [word.removeprefix("--config=") for word in invocation.argv if word.startswith("--config=")]
    return tomllib.loads("\n".join(words))


def template(*command, **more):
    return find_agent("mine", {"mine": Template(command, **more)})


@each_agent
@pytest.mark.parametrize("permissions", ["none", "edit", "full"])
def test_the_token_is_written_nowhere_and_only_scratch_is_touched(agent, permissions, asked, tmp_path):
    Path(os.environ["HOME"], ".gemini/tmp").mkdir(parents=True)
    before = set(tmp_path.rglob("*"))
    invocation = agent.invocation(replace(asked, permissions=permissions))
    invocation.write_files()
    invocation.write_files()
    everything = f"{invocation.argv} {invocation.env} {invocation.files} {asked}"
    assert "the-secret" not in everything
    assert all(path.is_relative_to(asked.scratch) for path in set(tmp_path.rglob("*")) - before)
    assert any(word in everything for word in ("bypass", "danger", "yolo")) == (permissions == "full")
    assert ("-m" in f"{invocation.files}".split('"') or '"-m"' in f"{invocation.argv}") == (
        permissions != "none"
    )


@each_agent
def test_a_model_cannot_pass_for_an_option(agent, asked):
    assert "--model=--yolo" in agent.invocation(replace(asked, model="--yolo")).argv


def test_each_part_of_a_command_line_is_allowed(asked):
    asked = replace(
        asked, allow=["npm run *", "git"], check="make 2>&1 | tee 'a|b'; python -c \"f(1); g()\"\n"
    )
    assert asked.commands == ["git", "npm run", "make 2>&1", "tee 'a|b'", 'python -c "f(1); g()"']
    assert (asked.forbidden_commands, replace(asked, allow=["git push"]).forbidden_commands) == (
        ["git push"],
        [],
    )


def test_claude(asked, tmp_path):
    invocation = KNOWN["claude"].invocation(replace(asked, dollars=1.5, account=tmp_path / "second"))
    assert "--max-budget-usd=1.5000" in invocation.argv
    assert invocation.env == {"CLAUDE_CONFIG_DIR": str(tmp_path / "second"), "CLAUDE_CODE_MAX_RETRIES": "5"}
    rules = json.loads(file_named(invocation, "claude-settings.json"))["permissions"]
    assert {"mcp__orchestra", "Bash(git *)", "Bash(pytest -q)"} <= set(rules["allow"])
    assert "Bash(git push *)" in rules["deny"]
    assert KNOWN["claude"].invocation(replace(asked, env={"CLAUDE_CODE_MAX_RETRIES": "9"})).env == {}


def test_codex_gets_the_git_folders_and_only_our_server(asked, tmp_path):
    (tmp_path / "config.toml").write_text('[mcp_servers."my.own"]\ncommand = "x"\n')
    invocation = KNOWN["codex"].invocation(replace(asked, git_folders=[Path("/r/.git")], account=tmp_path))
    assert "--add-dir=/r/.git" in invocation.argv
    servers = codex_settings(invocation)["mcp_servers"]
    ours = servers["orchestra"]
    assert [ours["command"], *ours["args"]] == SERVER.argv
    assert (ours["env_vars"], ours["required"]) == (["ORCHESTRA_TOKEN"], True)
    assert servers["my.own"] == {"enabled": False}


def test_gemini_keeps_the_users_login_and_settings(asked):
    own = Path(os.environ["HOME"], ".gemini")
    own.mkdir()
    (own / "GEMINI.md").write_text("Be brief.")
    (own / "settings.json").write_text(
        '\ufeff{ // mine\r\n"proxy": "http://p" /* too */, "mcpServers": {"own": {}}}'
    )
    invocation = KNOWN["gemini"].invocation(asked)
    invocation.write_files()
    folder = Path(invocation.env["GEMINI_CLI_HOME"], ".gemini")
    settings = json.loads((folder / "settings.json").read_text())
    assert (settings["proxy"], list(settings["mcpServers"])) == ("http://p", ["orchestra"])
    assert settings["mcpServers"]["orchestra"]["env"] == {"ORCHESTRA_TOKEN": "$ORCHESTRA_TOKEN"}
    assert (folder / "GEMINI.md").read_text() == "Be brief."
    (own / "settings.json").write_text("{")
    with pytest.raises(InvalidInput, match=r"settings\.json is not a JSON object"):
        KNOWN["gemini"].invocation(asked)


def test_a_template_fills_its_placeholders_and_drops_those_without_a_value(asked):
    agent = template(
        "mine", "--yes", "--limit={dollars}", "-m", "{model}", "${HOME}", '{"a":1}', "{{x}}", "{cwd}"
    )
    rest = ["${HOME}", '{"a":1}', "{x}", str(asked.cwd)]
    assert agent.invocation(asked).argv == ["mine", "--yes", *rest]
    filled = agent.invocation(replace(asked, model="a {cwd}; b", dollars=2))
    assert filled.argv == ["mine", "--yes", "--limit=2.0000", "-m", "a {cwd}; b", *rest]


def test_a_templates_account(asked, tmp_path):
    asked = replace(asked, account=tmp_path)
    assert template("mine", account_variable="MINE").invocation(asked).env == {"MINE": str(tmp_path)}
    assert template("mine", "{account}").invocation(asked).argv == ["mine", str(tmp_path)]
    with pytest.raises(InvalidInput, match="account_variable"):
        template("mine").invocation(asked)


def test_mistakes_name_their_fix():
    with pytest.raises(InvalidInput, match="Did you mean 'claude'"):
        find_agent("claud")
    with pytest.raises(InvalidInput, match="The prompt comes on stdin"):
        template("mine", "{prompt}")
    with pytest.raises(InvalidInput, match="has no command"):
        template()
    with pytest.raises(InvalidInput, match="not a conversation's id"):
        KNOWN["claude"].resume("--dangerously-skip-permissions")


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("claude", "", "claude --resume"),
        ("claude", "/bin/claude --model opus fix-it", "/bin/claude --model opus --resume"),
        ("claude", "env A=1 claude -c --verbose fix-it", "env A=1 claude --verbose --resume"),
        ("claude", "claude --add-dir a b -r old --session-id=x", "claude --add-dir a b --resume"),
        ("codex", "codex -c a=1 resume old fix-it", "codex -c a=1 resume"),
        ("codex", "codex resume --last --no-daemon", "codex --no-daemon resume"),
        ("gemini", "gemini -i fix-it --model=m -- more", "gemini --model=m --resume"),
    ],
)
def test_resuming_keeps_the_options_and_does_not_repeat_the_first_prompt(name, before, after):
    assert KNOWN[name].resume(ID, before.split()) == [*after.split(), ID]


@each_agent
def test_an_agent_that_is_not_installed(agent):
    health = examine(agent, os.environ)
    assert health.path is None
    assert f"npm install -g {agent.package}" in health.fix


def test_health(tmp_path):
    env = {**os.environ, "PATH": str(tmp_path / "bin")}
    path = install(tmp_path / "bin")
    health = examine(KNOWN["claude"], env)
    assert (health.path, health.version, health.logged_in, health.fix) == (str(path), "0.0.0", True, None)
    codex = path.rename(path.with_name("codex"))
    codex.write_text('#!/bin/sh\necho codex-cli 1.2.3; test "$1" = --version\n')
    assert (
        f"not logged in with CODEX_HOME={tmp_path}. Run `codex login`"
        in examine(KNOWN["codex"], env, tmp_path).fix
    )
    codex.write_text("#!/bin/sh\necho node is too old >&2; exit 1\n")
    assert "does not run: node is too old" in examine(KNOWN["codex"], env).fix
    assert examine(template("codex"), env).fix is None
    assert "not on PATH" in examine(template("absent"), env).fix


def test_claudes_default_folder_is_named_by_no_variable(asked):
    usual = Path(asked.env["HOME"], ".claude")

    def variable(account, **env):
        request = replace(asked, account=account, env={**asked.env, **env})
        return KNOWN["claude"].invocation(request).environment(request.env).get("CLAUDE_CONFIG_DIR")

    assert variable(Path("~/.claude")) is variable(usual, CLAUDE_CONFIG_DIR="/another") is None
    assert variable(usual, CLAUDE_CONFIG_DIR=str(usual)) == str(usual)
    assert variable(Path("~/.claude-work")) == f"{usual}-work"


def test_gemini_is_not_told_that_it_runs_in_github_actions(asked):
    env = {**asked.env, "GITHUB_SHA": "abc", "SURFACE": "Github"}
    given = KNOWN["gemini"].invocation(replace(asked, env=env)).environment(env)
    assert given.keys() == {*asked.env, "GEMINI_CLI_HOME"}


def test_codex_may_listen_for_a_check_unless_its_own_settings_decide(asked):
    def network(**changes):
        settings = codex_settings(KNOWN["codex"].invocation(replace(asked, **changes)))
        return "sandbox_workspace_write" in settings and settings["features"]["network_proxy"]

    assert network() == {"enabled": True, "allow_local_binding": True}
    assert not network(check=None) and not network(permissions="none")
    (own := Path(asked.env["HOME"], ".codex/config.toml")).parent.mkdir()
    own.write_text("sandbox_workspace_write.network_access = false")
    assert not network()


def test_an_attached_image_is_left_out_of_codexs_resume_line():
    argv = ["codex", "-ia.png", "-mgpt-5", "a prompt", "-i", "b.png", "-cx=1"]
    assert KNOWN["codex"].resume(ID, argv) == ["codex", "-mgpt-5", "-cx=1", "resume", ID]


def test_a_check_may_also_be_run_without_its_report(asked):
    check = 'pytest -q --junitxml="$ORCHESTRA_JUNIT_FILE"'
    assert replace(asked, check=check).commands == ["git", check, "pytest -q"]


NAME = {"type": "object", "properties": {"name": {"type": "string", "default": ""}}}


@pytest.mark.parametrize(
    ("schema", "is_passed"),
    [
        ({"type": "object", "properties": {"who": {"$ref": "#/$defs/N"}}, "$defs": {"N": NAME}}, True),
        ({"type": "array", "items": NAME}, False),
        ({"type": "object", "properties": {"any": {"type": "object"}}}, False),
        ({"type": "object", "properties": {"one": {"oneOf": [NAME]}}}, False),
    ],
)
def test_codex_gets_only_a_schema_that_its_strict_mode_takes(schema, is_passed, tmp_path):
    files = (
        KNOWN["codex"].invocation(Request(tmp_path, tmp_path, {"HOME": str(tmp_path)}, schema=schema)).files
    )
    strict = {
        "type": "object",
        "properties": {"name": {"type": "string"}},
        "required": ["name"],
        "additionalProperties": False,
    }
    assert [json.loads(text)["$defs"]["N"] for text in files.values()] == [strict] * is_passed
