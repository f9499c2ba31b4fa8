"""Looking for text in a pane. It runs in the caller's thread, so no pattern can hold up the host."""

from collections.abc import Iterator, Sequence

from orchestra import limits
from orchestra.errors import InvalidInput
from orchestra.workers.panes.output import Output
from orchestra.workers.panes.raw import read_onward

MATCH_SECONDS = 1.0
MAX_PATTERN = 10_000
_READ_CHARACTERS = 1024 * 1024
_OVERLAP_BYTES = 16 * 1024
_LONG_LINE = 2000


class Pattern:
    def __init__(self, query: str, *, is_regex: bool, ignore_case: bool = False) -> None:
        # Unlike `re`, it can give up, and it lets other threads run meanwhile.
        import regex  # type: ignore[import-untyped, unused-ignore]

        if not 0 < len(query) <= MAX_PATTERN:
            raise InvalidInput(f"The text to look for must have 1 to {MAX_PATTERN} characters.")
        source = limits.check_regex(query) if is_regex else regex.escape(query)
        flags = regex.MULTILINE | (regex.IGNORECASE if ignore_case else 0)
        try:
            self._compiled = regex.compile(source, flags)
        except (regex.error, RecursionError) as error:
            raise InvalidInput(f"{query!r} is not a regular expression: {error}.") from error

    def find(self, text: str) -> int | None:
        """Where the first match begins."""
        try:
            found = self._compiled.search(text, timeout=MATCH_SECONDS, concurrent=True)
        except TimeoutError as error:
            raise InvalidInput(
                f"The regular expression {self._compiled.pattern!r} takes over {MATCH_SECONDS:g} s. "
                "Simplify it: repeats inside repeats are the usual cause."
            ) from error
        return int(found.start()) if found else None

    def rows_in(self, rows: Sequence[str], cols: int) -> Iterator[int]:
        """The rows in which a match begins. It may run on from a full row into the next."""
        for index, row in enumerate(rows):
            start = self.find(row)
            if start is None and len(row) >= cols:
                start = self.find("".join(rows[index : index + 2]))
            if start is not None and start < max(len(row), 1):
                yield index


class PatternWatcher:
    """Watches for a pattern in new output, which may scroll away, and on the screen, where it may be
    drawn in pieces."""

    def __init__(self, pattern: Pattern, output: Output, since: int, *, trust_screen: bool) -> None:
        self._pattern = pattern
        self._output = output
        self._since = self._searched = since
        self._trust_screen = trust_screen

    def sees_in_output(self, end: int) -> bool:
        while self._searched < end:
            # Going back a little finds a match that came in two parts.
            start = max(self._since, self._searched - _OVERLAP_BYTES)
            read = read_onward(self._output, start, strip=True, limit=_READ_CHARACTERS)
            # It lands in the middle of a line, whose rest must not pass for a whole one.
            skipped = 0 if start == self._since else read.text.find("\n", 0, _LONG_LINE) + 1
            if self._pattern.find(read.text[skipped:]) is not None:
                return True
            self._searched = read.cursor
            if not read.more:
                break
        return False

    def sees_on_screen(self, text: str) -> bool:
        if self._pattern.find(text) is not None:
            return self._trust_screen
        # Whatever matches from now on is new.
        self._trust_screen = True
        return False
