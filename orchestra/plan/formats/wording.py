"""What a list says only in words: that work is finished or put aside, or only verifies. Mostly English."""

import re

FINISHED_HEADING = re.compile(
    r"[✓✔]|\[x\]|^\W*(?:recently\s+)?(?:done|completed|finished)(?:\s+(?:tasks|items|work))?\W*(?:\(.*\))?$",
    re.IGNORECASE,
)
LEGEND = re.compile(r"\W*(?:(?:task|status|checkbox|priority)\s+)*legend\W*", re.IGNORECASE)
NOTES_HEADING = re.compile(r"\W*(?:notes?|references|links|resources|open questions)\W*", re.IGNORECASE)

_ASIDE = (
    r"deferred|postponed|skip(?:ped)?|cancell?ed|dropped|removed|deleted|superseded|obsolete|n/a|not needed"
    r"|out[ -]of[ -]scope|won['’]?t ?(?:do|fix)"
)
_DONE = r"done|completed?|fixed|✅"
_ASIDE_HEADING = re.compile(rf"[\W\d]*(?:{_ASIDE})(?:\s+(?:tasks|items|work))?\W*(?:\(.*\))?", re.IGNORECASE)
_SAYS_ASIDE = re.compile(rf"(?<![\w-])(?:{_ASIDE})\b", re.IGNORECASE)
# A task's number or id, with its tags.
_ID = r"[*`]*(?:T[0-9]+|[0-9]+\.)[0-9a-z.]*[*`:]*(?:\s+\[\w+\])*"
_OPENS_ASIDE = re.compile(rf"(?:{_ID}\s+)?[*_(\[]+(?:{_ASIDE})[*_)\]:.]", re.IGNORECASE)
# "~~Use A~~ Use B" is a correction, and still to be done.
_STRUCK = re.compile(
    rf"~~{_ID}|(?:{_ID}\s+)?~~(?:(?!~~).)+~~(?:[ \t]*(?:\([^\n]*\))?$|\W*(?i:{_ASIDE}|{_DONE})(?!\w))",
    re.DOTALL | re.MULTILINE,
)
# What models write in a box in place of a mark.
STATUS = rf"(?i:{_ASIDE}|{_DONE}|todo|wip|pending|blocked|partial|in.progress)"

_KIND = (
    r"(?:final|manual|integration|e2e|end.to.end|build|runtime|regression|smoke|acceptance|test(?:s|ing)?)"
)
_CHECKPOINT = (
    rf"(?:\w+\W+){{0,2}}check-?point\b|(?:{_KIND}\W+)*verification\b"
    r"|.{0,6}(?:检查点|チェックポイント|체크포인트)"
)
_VERIFIES = (
    r"(?:(?:manual|final)(?:ly)?\W+)?(?:verif\w+|(?:re-?)?run|execute|inspect|smoke|assert|determine|measure"
    r"|(?:confirm|review|audit)(?! (?:dialog|modal|button|page|screen|form|log)\b)|investigate"
    r"|(?:re|sanity|double|spot).?check|read (?:the )?existing|manual(?:ly)?\W+\w+|final\W+\w+)\b"
    r"|验证|確認|确认|运行|检查"
)
# "Validate the input" and "Test the parser" ask for code.
_MAY_VERIFY = (
    r"(?:validate|check|ensure|make sure|test|perform)(?: no\b|\b.*\b(?:that|whether|all|still"
    r"|pass(?:es)?|green|suite|builds?|lint|quickstart|manual(?:ly)?|works?|regressions?"
    r"|end.to.end|audit|review|env\w*|via)\b)"
)
_ONLY_VERIFIES = re.compile(rf"\W*(?:{_CHECKPOINT}|{_VERIFIES}|{_MAY_VERIFY})", re.IGNORECASE)
_SAYS_SO = re.compile(r"\((?:may change nothing|(?P<must>must change a file))\)", re.IGNORECASE)
_WRITES = re.compile(r"\W*(?:add|build|create|document|fix|implement|remove|update|write)\b", re.IGNORECASE)
# Not "Email verification" or "Input validation", which are features.
_VERIFYING_HEADING = re.compile(
    rf"(?:^|[\d:&,/+]|\band\b)\W*(?:{_KIND}\W+)*(?:verif\w+|validation|QA|smoke|acceptance)\b|验证",
    re.IGNORECASE,
)


def only_verifies(text: str, heading: str = "") -> bool:
    """A guess from its first words, unless it says. Such a task is done even if it changes no file."""
    if said := _SAYS_SO.search(text):
        return not said["must"]
    first = text.partition("\n")[0][:300]
    return not _WRITES.match(first) and bool(
        _ONLY_VERIFIES.match(first) or _VERIFYING_HEADING.search(heading[:300])
    )


def is_struck(text: str) -> bool:
    """Perhaps only in part, with a remark that says why."""
    return bool(_STRUCK.match(text))


def is_done_mark(mark: str) -> bool:
    return bool(re.fullmatch(_DONE, mark, re.IGNORECASE))


def is_put_aside(mark: str, first_line: str, headings: list[str]) -> bool:
    """`[-]` and `[~]` mean "in progress" to some writers and "skipped" to others, who then say so."""
    return bool(
        (mark and _SAYS_ASIDE.search(f"{mark} {first_line}"))
        or _OPENS_ASIDE.match(first_line)
        or any(map(_ASIDE_HEADING.fullmatch, headings))
    )
