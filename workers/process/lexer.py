"""Pygments, in a process of its own.

Some texts take its regular expressions minutes. In the server they would hold up every thread meanwhile.
"""

import contextlib
import json
import signal
import subprocess
import sys
import threading
from functools import lru_cache
from itertools import groupby

from pygments.token import Token

# For each line, its kinds of token with their lengths.
Kinds = list[list[tuple[str, int]]]

# The first that fits counts.
_KINDS = (
    (Token.Comment.Preproc, "keyword"),
    (Token.Comment, "comment"),
    (Token.Keyword.Constant, "constant"),
    (Token.Keyword, "keyword"),
    (Token.Operator.Word, "keyword"),
    (Token.String, "string"),
    (Token.Number, "constant"),
    (Token.Name.Builtin, "constant"),
    (Token.Name.Constant, "constant"),
    (Token.Name.Attribute, "constant"),
    (Token.Name.Function, "name"),
    (Token.Name.Class, "name"),
    (Token.Name.Decorator, "name"),
    (Token.Name.Exception, "name"),
    (Token.Name.Tag, "tag"),
    (Token.Generic.Heading, "constant"),
    (Token.Generic.Subheading, "constant"),
)
# Of CPU time for one text, so that a busy machine loses no colours.
_LIMIT_SECONDS = 2.0
_TURN_SECONDS = 10.0


class Lexer:
    """The process starts with the first text, and ends when its input does."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._remembered = lru_cache(maxsize=64)(self._ask)

    def kinds(self, name: str, text: str) -> Kinds | None:
        """None if the language of the file `name` is unknown, or the text takes too long."""
        if not self._lock.acquire(timeout=_TURN_SECONDS):
            return None
        try:
            return self._remembered(name, text)
        finally:
            self._lock.release()

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()

    def _ask(self, name: str, text: str) -> Kinds | None:
        if self._process is None or self._process.poll() is not None:
            self.close()
            command = [sys.executable, "-P", "-m", __name__]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        process = self._process
        assert process.stdin and process.stdout
        try:
            process.stdin.write(f"{json.dumps([name, text])}\n".encode())
            process.stdin.flush()
            found: Kinds | None = json.loads(process.stdout.readline())
        except (BrokenPipeError, ValueError):  # It has run out of time, or a lexer has crashed.
            self.close()
            return None
        return found


def _lex(name: str, text: str) -> Kinds | None:
    from pygments.lexers import find_lexer_class_for_filename

    lexer = find_lexer_class_for_filename(name)
    tokens = lexer().get_tokens_unprocessed(text) if lexer else ()
    kinds = [kind for _, token, value in tokens for kind in [_kind_of(token)] * len(value)]
    if len(kinds) != len(text):
        return None
    found, at = [], 0
    for line in text.split("\n")[:-1]:
        found.append([(kind, len(list(same))) for kind, same in groupby(kinds[at : at + len(line)])])
        at += len(line) + 1
    return found


@lru_cache
def _kind_of(token: tuple[str, ...]) -> str:
    return next((kind for family, kind in _KINDS if token[: len(family)] == family), "")


if __name__ == "__main__":
    for asked in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, _LIMIT_SECONDS)  # Its signal ends the process.
        print(json.dumps(_lex(*json.loads(asked))), flush=True)
