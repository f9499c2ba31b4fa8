"""No shell block escapes the tests, and none gets out of them."""

import re
from contextlib import closing
from pathlib import Path

import pytest

from orchestra import config

from .examples import NOT_RUN, PLACEHOLDERS, blocks_to_run, is_named_by, shell_blocks
from .pages import PAGES, blocks
from .shell import Shell


def every_block():
    return [(page, block) for page, found in shell_blocks().items() for block in found]


def test_each_page_with_a_block_to_run_has_one_test():
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    pasted = re.findall(r'^@pastes\("(.+)"\)', tests, re.MULTILINE)
    assert sorted(pasted) == sorted(filter(blocks_to_run, shell_blocks()))


def test_each_exception_names_one_block():
    found = every_block()
    assert [entry for entry in NOT_RUN if sum(is_named_by(entry, *one) for one in found) != 1] == []


def test_each_placeholder_is_on_a_page():
    commands = "\n".join(command for _, block in every_block() for command in block)
    assert [text for text in PLACEHOLDERS if text not in commands] == []


@pytest.mark.parametrize(
    ("command", "api", "refusal"),
    [
        ("true https://other.invalid", "http://127.0.0.1", "could reach"),
        ("true git@other.invalid:a/b", "http://127.0.0.1", "could reach"),
        ("true", "https://other.invalid", "could reach"),
        ("PATH=/elsewhere true", "http://127.0.0.1", "sets PATH"),
        ("false", "http://127.0.0.1", "<exit 1>"),
    ],
)
def test_a_command_that_strays_or_fails_is_noticed(command, api, refusal, home, search_path):
    config.set_value(home, "github.repos", {"acme/shop": {"queue": "shop", "api_url": api}})
    with closing(Shell([[command]], search_path)) as shell, pytest.raises(AssertionError, match=refusal):
        shell.paste()


def test_no_command_hides_in_a_block_without_a_language():
    output = "".join(code for page in PAGES for code in blocks(page, ""))
    assert re.findall(r"^(?:\$|orchestra) [a-z].*", output, re.MULTILINE) == []
