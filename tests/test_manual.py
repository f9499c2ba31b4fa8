"""The README, the manual and the help say only what the product does."""

import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from orchestra import config
from orchestra.integrations.cli.main import cli
from orchestra.integrations.tools.dispatch import find_tool
from orchestra.plan.source import Source
from orchestra.version import __version__
from orchestra.workers.plans import draft_plan

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def blocks(page, *languages):
    return [code for language, code in FENCE.findall(page.read_text()) if language in languages]


def prose(page):
    return FENCE.sub("", page.read_text())


def script_of(page):
    inline = re.findall(r"`(orchestra [a-z][^`|\n]*)`", prose(page))
    return "\n".join([*blocks(page, "sh", "console", "cron", "ini", "yaml"), *inline])


def commands(command=cli, path=()):
    yield path, command
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, (*path, name))


def calls(script):
    """The words after each `orchestra` that a shell would run, up to the end of that command."""
    for line in script.replace("\\\n", " ").splitlines():
        for found in re.finditer(r"(?:^|&&|\||;|\$\(| -- |: |/bin/)\s*(?:\w+=\S+ +)*orchestra (?=\S)", line):
            lexer = shlex.shlex(line[found.end() :], posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            words = []
            for word in iter(lexer.get_token, None):
                if word == "--" or (word and set(word) <= set(lexer.punctuation_chars)):
                    break
                words.append(word)
            yield words


def unknown_words(words):
    """The commands and flags among them that do not exist."""
    command, unknown, words = cli, [], iter(words)
    for word in words:
        if re.match(r"--?[a-zA-Z]", word):
            flags = {flag: one for one in command.params for flag in one.opts + one.secondary_opts}
            if option := flags.get(word.partition("=")[0]):
                if isinstance(command, click.Group) and not option.is_flag and "=" not in word:
                    next(words, None)
            elif word != "--help" and not command.context_settings.get("ignore_unknown_options"):
                unknown.append(word)
        elif isinstance(command, click.Group):
            if word not in command.commands:
                return [*unknown, word]
            command = command.commands[word]
    return unknown


def test_a_wrong_command_or_flag_is_noticed():
    script = "cd x && orchestra --db a.db pane lst\nA=1 orchestra worker -q b --quick -- make -k  # orchestra"
    assert [unknown_words(words) for words in calls(script)] == [["lst"], ["--quick"]]


@each_page
def test_the_commands_on_a_page_exist(page):
    assert [(words, wrong) for words in calls(script_of(page)) if (wrong := unknown_words(words))] == []


@each_page
def test_the_links_on_a_page_resolve(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not anchor or not target.exists():
            return target.exists()
        headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
        return anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]

    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    assert [link for link in links if not resolves(link)] == []


def test_the_readme_links_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def programs():
    """The examples that stand alone: they begin with an import. The README's and its twin run once."""
    found = {}
    for page in PAGES:
        for number, code in enumerate(blocks(page, "python")):
            if code.startswith(("from ", "import ")):
                found.setdefault("".join(code.split()), pytest.param(code, id=f"{page.stem}-{number}"))
    return found.values()


@pytest.mark.parametrize("code", programs())
def test_a_python_example_runs(code, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "example.py").write_text(code)
    monkeypatch.setattr(sys, "argv", ["example.py"])
    runpy.run_path(str(tmp_path / "example.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines() == re.findall(r"^print\(.*# (.*)", code, re.MULTILINE)


def samples(language):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(blocks(page, language))
        if not code.startswith("# Codex")
    ]


@pytest.mark.parametrize("code", samples("toml"))
def test_a_toml_example_is_a_plan_or_valid_settings(code, repo, home):
    if "[[task]]" in code:
        assert draft_plan(Source.from_text(code, "plan.toml"), repo).tasks
    else:
        home.settings_file.parent.mkdir(parents=True, exist_ok=True)
        home.settings_file.write_text(code)
        assert config.load(home) != config.Settings()


@pytest.mark.parametrize("code", samples("markdown"))
def test_a_markdown_example_is_a_plan(code, repo):
    (repo / "tasks.md").write_text(code)
    assert draft_plan(Source.from_file(repo / "tasks.md"), repo).tasks


@each_page
def test_the_settings_and_tool_calls_on_a_page_are_accepted(page, home):
    for words in calls(script_of(page)):
        match words:
            case ["config", "set", key, value]:
                config.set_value(home, key, config.parse_value(value))
            case ["call", name, arguments] if name != "TOOL":
                find_tool(name).parse(json.loads(arguments))


def test_each_help_has_a_true_example_of_its_command():
    for path, command in commands():
        examples = list(calls(command.help.partition("Example")[2]))
        assert any(tuple(words[: len(path)]) == path for words in examples), path
        assert not any(map(unknown_words, examples)), path
        assert "Example" in CliRunner().invoke(cli, [*path, "--help"]).output, path


def test_version():
    assert CliRunner().invoke(cli, ["--version"]).output == f"orchestra {__version__}\n"


@pytest.mark.parametrize(
    ("typed", "offered"), [("sta", "status"), ("github wa", "watch"), ("run --bud", "--budget")]
)
def test_completion(typed, offered):
    asked = {"COMP_WORDS": f"orchestra {typed}", "COMP_CWORD": str(len(typed.split()))}
    env = {"_ORCHESTRA_COMPLETE": "bash_complete", **asked}
    assert CliRunner().invoke(cli, env=env, prog_name="orchestra").output == f"plain,{offered}\n"


@pytest.mark.parametrize(("no_color", "is_coloured"), [(None, True), ("", True), ("1", False)])
def test_no_color(no_color, is_coloured):
    done = CliRunner().invoke(cli, ["show", "nothing"], env={"NO_COLOR": no_color}, color=True)
    assert "error:" in done.stderr
    assert ("\x1b[" in done.stderr) == is_coloured
