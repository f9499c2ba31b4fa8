"""The commands, flags and arguments that the pages and the help name exist, in prose too."""

import json
import re
import shlex

import click
import pytest
from click.testing import CliRunner

from orchestra import config
from orchestra.integrations.cli.main import cli
from orchestra.integrations.tools.core.dispatch import find_tool
from orchestra.version import __version__

from .pages import blocks, each_page, prose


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
