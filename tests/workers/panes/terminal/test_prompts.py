import pytest

from orchestra.workers.panes.terminal.prompts import InputLine, find_prompt
from orchestra.workers.panes.terminal.screen import new_screen

RULE = "─" * 40


def prompt_of(*lines):
    screen = new_screen(80, 24)
    screen.feed("\r\n".join(lines).encode())
    return find_prompt(screen.rows())


@pytest.mark.parametrize(
    ("line", "awaiting_input", "dialog", "password"),
    [
        ("Overwrite it? [Y/n] ", True, True, False),
        ("Continue connecting (yes/no/[fingerprint])? ", True, True, False),
        ("Overwrite it? [Y/n] y", False, False, False),
        ("Press any key", True, False, False),
        ("What is your name?", True, False, False),
        ("~/code ❯ ", True, False, False),
        ("[sudo] password for dev: ", True, False, True),
        ("Enter passphrase for key 'id_ed25519':", True, False, True),
        ("test_password_reset: ok", False, False, False),
        ("Compiling", False, False, False),
    ],
)
def test_the_last_line_says_what_is_asked(line, awaiting_input, dialog, password):
    prompt = prompt_of("Was that it?", line, "")
    assert (prompt.awaiting_input, prompt.dialog, prompt.password) == (awaiting_input, dialog, password)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("❯\xa0", InputLine("", "empty")),
        ("❯ \x1b[2mrun the tests\x1b[0m", InputLine("run the tests", "suggestion")),
        ("❯ \x1b[7mr\x1b[0;2mun\x1b[0m", InputLine("run", "suggestion")),
        ("❯ run\x1b[2m the tests\x1b[0m", InputLine("run the tests", "typed")),
        ("❯ one\r\n  two", InputLine("one\ntwo", "typed")),
        ("a table", None),
    ],
)
def test_ghost_text_is_told_from_typed_text(content, expected):
    assert prompt_of(RULE, content, RULE, "footer").input_line == expected


def test_a_list_is_a_menu_only_with_a_choice_and_outside_the_conversation():
    assert prompt_of("❯ 1. Yes", "  2. No").dialog
    assert not prompt_of("1. First", "2. Second").dialog
    assert not prompt_of("❯ 1. First", "  2. Second", RULE, "❯ ", RULE).dialog
