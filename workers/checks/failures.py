"""How a check failed, in a form that tells the base's failure from a new one. In doubt, a failure is new.

Only what ran is compared. Whatever `pytest -x` or `a && b` did not reach runs once the base is fixed, since
the check still has to pass before the task is done.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self
from xml.etree import ElementTree

from orchestra.workers.process.escapes import strip_escapes

_LONGEST_LINE = 2000
_TOOK = r"(?: \(?[\d.]+ ?m?s\)?)?"
# Each has a failing test's name as its one group. Within a tuple, the first that finds any counts.
_FAILED_TESTS = [
    [re.compile(pattern) for pattern in patterns]
    for patterns in (
        (  # pytest's summary, or else the headings of its tracebacks
            r"(?:FAILED|ERROR(?= [^\[]*\.py)) ((?:[^\[]+?::[^\[]+?|[^\s\[(]+)(?:\[.*?\])?)(?: - .*)?",
            r"_+ (?!_ )(.+?) _+",
        ),
        (r"(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\S+ \(.+)",),  # unittest
        (rf"--- FAIL: (\S+){_TOOK}",),  # go test
        (r"test (.+?)(?: \(line \d+\))? \.\.\. FAILED", r"---- (.+) stdout ----"),  # cargo test
        (r"FAIL +(\S+ > .+)", r"● (?!Console$)(.+)", rf"[✕×] (.+?){_TOOK}"),  # vitest and jest
        (r"not ok (?:\d+ (?:- )?)?(?!.*# (?i:todo))(.+?)(?: # time=.*)?",),  # TAP
    )
]
# A test runner's totals. They change when a task adds a test that passes.
_TOTALS = re.compile(
    r"[= ]*(\d+ \w+, )*\d+ (failed|passed|errors?|skipped|deselected|xfailed|xpassed|warnings?)\b.* in \d.*"
    r"|FAILED \(\w+=\d+.*\)|test result: .*|Tests:? +\d+ .*|[#ℹ] fail \d+"
)
_FAILED_COUNT = re.compile(r"(\d+) (?:failed|errors?)\b|(?:(?:\(|, )(?:failures|errors)=|fail )(\d+)")
# Progress, and tests that passed, whose names may hold a word such as "error".
_HARMLESS = re.compile(
    r".*\b(PASSED|SKIPPED|XFAIL|XPASS)\b.*|.* \.\.\. (ok|ignored|skipped .*|expected failure)"
    r"|(ok|PASS|✓|✔|√|--- PASS:|--- SKIP:|=== (RUN|PAUSE|CONT|NAME)|# Subtest:)(\s.*)?"
    r"|(\S+ )?[.FEsxX]+( +\[ *\d+%\])?|[^\s:]+::\S+|[\d.]+s (call|setup|teardown) .*"
    r"|(Compiling|Checking|Downloading|Downloaded|Finished|Running) \S.*|Ran \d+ tests? in .*"
    r"|Test (Suites:|Files) .*|\d+ files? (already formatted|(would be )?left unchanged)\.?"
)
_COMPLAINT = re.compile(
    r"(?i:fail|error|panic|fatal|assert|exception|abort|fault|killed|timeout|would reformat)"
    r"|[✗✕✖×]|^E |^(--> )?\S+\.\w+:\d+|^[A-Z]+\d+ "
)
# What differs between two runs that fail alike. Any other number counts.
_VARYING = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\b\d{4}[-/]\d\d[-/]\d\d[T _]?|(?<![:\d])\d\d?:\d\d:\d\d([.,]\d+)?", "<time>"),
        (r"(?<![\w.\[])\d+(\.\d+)? ?([nµum]?s|secs?|seconds?)\b|(?<=duration_ms)[: ]+[\d.]+", "<time>"),
        (r"\b0x[0-9a-fA-F]{6,}|\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "<id>"),
        (r"\b(pytest-|popen-gw|go-build)\d+|(?<=/)\.?tmp[.\w-]{6,}", "<tmp>"),
        (r"/<tmp>(/<tmp>)+", "/<tmp>"),
        (r"(?<=[\w/'])\.\.\.[\w/.-]+", "..."),  # The end of a path or an address that pytest shortened.
        (r"(?i)\b(pid|process|port|goroutine|node)[ =:]+\d+|(?<=') \(\d+\)(?= panicked)", "<id>"),
        (r"(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\])(:|', )\d+", r"\1"),
        (r"(\.[A-Za-z]\w*)(:\d+(:\d+)?|\(\d+,\d+\))", r"\1"),
        (r"\bline \d+|^>? *\d* +\||^\[gw\d+\]( \[ *\d+%\])?| \[ *\d+%\]$", ""),
        (r"(?<=\(checked )\d+ source files?|\d+ files? (already formatted|would be left unchanged)", ""),
        (r"([-=_!\s])\1+", r"\1"),
    )
]


@dataclass(frozen=True, slots=True)
class Failure:
    exit_code: int
    tests: tuple[str, ...]
    # The rest are digests, in which a repeated line or test is repeated.
    # The failed tests of the JUnit report. None without a report.
    cases: tuple[str, ...] | None
    # The lines that complain. Where the output names no test, all lines but the harmless ones.
    lines: tuple[str, ...]
    # The complaints after the last test totals, which are another command's.
    later_lines: tuple[str, ...]
    # The last line, without its numbers: a sign of how far the check came.
    ending: str
    # False if something failed that we cannot name, because output was cut or tests could not be collected.
    is_complete: bool

    @classmethod
    def of(
        cls,
        exit_code: int,
        output: str,
        root: Path,
        junit: bytes | None = None,
        variable: Sequence[str] = (),
        *,
        is_truncated: bool = False,
    ) -> Self:
        """`variable` holds what differs between runs, such as the port and the attempt's folder."""
        own = _own_words(root, variable)
        shown = [
            line.strip() for line in own.sub("<run>", strip_escapes(output)).splitlines() if line.strip()
        ]
        named = _failed_tests(shown)
        totals = [number for number, line in enumerate(shown) if _TOTALS.fullmatch(line[:_LONGEST_LINE])]
        counted = sum(int(a or b) for number in totals for a, b in _FAILED_COUNT.findall(shown[number]))
        # A name is compared as it is, since any number in it may tell two tests apart.
        skipped = {*named, *totals}
        others = {
            number: line
            for number, line in enumerate(shown)
            if number not in skipped
            and not _HARMLESS.fullmatch(line[:_LONGEST_LINE])
            and (not named or _COMPLAINT.search(line))
        }
        later = [line for number, line in others.items() if totals and number > totals[-1]]
        tests = list(named.values())
        # Where no test is named in a form that we know, each failure must at least have a line of its own.
        shown_failures = len(named) or sum(line.startswith("FAIL") for line in others.values())
        is_complete = counted <= shown_failures and (not is_truncated or counted > 0)
        cases = None
        if (report := _parse(junit)) is not None:
            failed = list(_failed_cases(report))
            cases = _digests(own.sub("<run>", f"{suite} {name}") for suite, name in failed)
            if failed:
                tests, is_complete = [name for _, name in failed], not _has_collection_error(report)
        return cls(
            exit_code,
            tuple(dict.fromkeys(tests)),
            cases,
            _digests([*named.values(), *map(_steady, others.values())]),
            _digests(_steady(line) for line in later if _COMPLAINT.search(line)),
            "" if named or not shown else _digest(re.sub(r"\d+|s\b", "", _steady(shown[-1]))),
            is_complete,
        )

    @classmethod
    def from_json(cls, text: str) -> Self:
        values = json.loads(text)
        for name, value in values.items():
            values[name] = tuple(value) if isinstance(value, list) else value
        return cls(**values)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def adds_nothing_to(self, base: "Failure") -> bool:
        """Whether all that went wrong here also went wrong on the base, and at least as often."""
        if self.exit_code != base.exit_code or not self.is_complete:
            return False
        if (self.cases is None) != (base.cases is None):
            return False
        if self.cases:
            return _is_among(self.cases, base.cases or ()) and _is_among(self.later_lines, base.later_lines)
        # Less output is not enough: an earlier command of the check may have failed without a word.
        if base.cases or self.ending != base.ending or bool(self.lines) != bool(base.lines):
            return False
        return _is_among(self.lines, base.lines)


def _own_words(root: Path, variable: Sequence[str]) -> re.Pattern[str]:
    words = sorted({str(root), str(root.resolve()), *variable} - {""}, key=len, reverse=True)
    return re.compile("|".join(rf"(?<!\d){re.escape(word)}(?!\d)" for word in words))


def _failed_tests(lines: Sequence[str]) -> dict[int, str]:
    """Their names, by the number of the line that gives each."""
    short = [(number, line) for number, line in enumerate(lines) if len(line) <= _LONGEST_LINE]
    named: dict[int, str] = {}
    for patterns in _FAILED_TESTS:
        for pattern in patterns:
            if found := {number: match[1] for number, line in short if (match := pattern.fullmatch(line))}:
                named |= found
                break
    return dict(sorted(named.items()))


def _parse(junit: bytes | None) -> ElementTree.Element | None:
    try:
        report = ElementTree.fromstring(junit or b"")
    except (ElementTree.ParseError, LookupError, ValueError):  # The last two are for its encoding.
        return None
    return report if report.tag in ("testsuites", "testsuite") else None


def _failed_cases(report: ElementTree.Element) -> Iterator[tuple[str, str]]:
    """Each one's suite and name, once for each time that it failed."""
    for suite in report.iter():
        for case in suite.findall("testcase"):
            name = "::".join(filter(None, (case.get("classname"), case.get("name"))))
            yield from ((suite.get("name", ""), name) for part in case if part.tag in ("failure", "error"))


def _has_collection_error(report: ElementTree.Element) -> bool:
    return any(
        error.get("message") in ("collection failure", "internal error") for error in report.iter("error")
    )


def _steady(line: str) -> str:
    for pattern, replacement in _VARYING:
        line = pattern.sub(replacement, line)
    return line.strip()


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()


def _digests(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(map(_digest, texts)))


def _is_among(some: Sequence[str], others: Sequence[str]) -> bool:
    return Counter(some) <= Counter(others)
