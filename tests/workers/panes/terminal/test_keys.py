import pytest

from orchestra.errors import InvalidInput
from orchestra.workers.panes.terminal.keys import encode_keys, encode_paste
from orchestra.workers.panes.terminal.screen import Modes

KEYS = {
    " Return ": "\r",
    "ESC": "\x1b",
    "space": " ",
    "backspace": "\x7f",
    "shift+tab": "\x1b[Z",
    "backtab": "\x1b[Z",
    "up": "\x1b[A",
    "end": "\x1b[F",
    "pgdn": "\x1b[6~",
    "del": "\x1b[3~",
    "f1": "\x1bOP",
    "F5": "\x1b[15~",
    "f12": "\x1b[24~",
    "shift+f1": "\x1b[1;2P",
    "ctrl+f11": "\x1b[23;5~",
    "ctrl+shift+left": "\x1b[1;6D",
    "Ctrl+C": "\x03",
    "ctrl+space": "\0",
    "ctrl+]": "\x1d",
    "alt+enter": "\x1b\r",
    "alt+ctrl+h": "\x1b\b",
    "alt++": "\x1b+",
    "shift+g": "G",
    "G": "G",
    "é": "é",
}


@pytest.mark.parametrize("name", KEYS)
def test_a_key_is_sent_as_xterm_sends_it(name):
    assert encode_keys([name], Modes()) == KEYS[name].encode()


def test_cursor_keys_follow_the_mode():
    keys = encode_keys(["up", "home", "ctrl+up"], Modes(application_cursor=True))
    assert keys == b"\x1bOA\x1bOH\x1b[1;5A"


def test_every_unknown_key_is_named():
    with pytest.raises(InvalidInput, match=r"'entr', 'f13', 'ctrl\+é', ''\. Did you mean 'enter'"):
        encode_keys(["entr", "tab", "f13", "ctrl+é", ""], Modes())


def test_a_paste_is_bracketed_only_on_request():
    assert encode_paste("a\nb\r\n\tc", Modes()) == b"a\rb\r\tc"
    assert encode_paste("a", Modes(bracketed_paste=True)) == b"\x1b[200~a\x1b[201~"


@pytest.mark.parametrize("text", ["a\x1b[201~b", "\x1b[20\x1b[201~1~", "\x9b201~\x03"])
def test_a_paste_cannot_close_its_bracket(text):
    inside = encode_paste(text, Modes(bracketed_paste=True))[6:-6]
    assert inside.decode().isprintable()
