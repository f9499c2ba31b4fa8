"""A pull request's title and body: the agent's summary in the repository's template, and the receipt."""

import re

from orchestra.integrations.github import templates, untrusted
from orchestra.integrations.github.client.records import Pull
from orchestra.integrations.github.jobs import Job, Kind
from orchestra.workers.git import Diffstat

LONGEST_TITLE = 72
_SECTION = re.compile(r"(?m)^(?=#{1,6} )")
_CLOSING = "**Its commit messages would also close these, once merged.** Squash and reword to avoid that."


def title(job: Job, prefix: str) -> str:
    return untrusted.shorten(f"[{prefix}] {_split(job)[0] or job.title}", LONGEST_TITLE)


def body(job: Job, change: Diffstat, template: str, below: Pull | None) -> str:
    """`below` is the pull request that it builds on."""
    origins = {Kind.ISSUE: f"Closes #{job.number}", Kind.CI: f"For the failed run {job.url}"}
    size = f"{change.files} file(s), +{change.insertions} -{change.deletions}"
    receipt = "\n".join(filter(None, [f"commit: {job.pushed}", f"change: {size}", job.receipt]))
    parts = [
        origins.get(job.kind, "For a goal that was run locally."),
        f"This builds on #{below.number}, and goes in after it." if below else "",
        _in_template(_split(job)[1], untrusted.as_rendered(untrusted.cut(template))),
        f"Receipt of `{job.id8}`:",
        untrusted.quoted(untrusted.cut(receipt)),
        templates.review_line(job),
        *([_CLOSING, untrusted.quoted("\n".join(job.also_closes[:50]))] if job.also_closes else []),
        "An agent wrote this. A person reviews and merges it: Orchestra can do neither.",
        templates.marker(job, "pr"),
    ]
    return "\n\n".join(filter(None, parts))


def _split(job: Job) -> tuple[str, str]:
    """The summary's title, if it begins with one, and the rest."""
    first, _, rest = job.summary.partition("\n")
    line = re.sub(r"(?i)^[#*\s]*(?:title\W*:\**)?", "", first).strip("* \r").removesuffix(".")
    is_section = first.startswith("##") and len(line.split()) < 3
    is_prose = len(line) > LONGEST_TITLE or line.endswith(":")
    if job.kind == Kind.GOAL or is_section or is_prose or " " not in line:
        return "", job.summary
    return untrusted.title(line, LONGEST_TITLE), rest.strip()


def _in_template(summary: str, template: str) -> str:
    """The agent is asked to fill it in. What it left out is added as it stands, for a person to see."""
    sections = [one.strip() for one in _SECTION.split(template) if one.strip()]
    lines = set(map(_words, summary.splitlines()))
    missing = [one for one in sections if _words(one.partition("\n")[0]) not in lines]
    parts = [summary, *missing]
    if missing and missing == sections and missing[0].startswith("#"):
        heading, _, rest = missing[0].partition("\n")
        parts = [heading, summary, rest, *missing[1:]]
    return "\n\n".join(untrusted.prose(one) for one in parts if one.strip())


def _words(line: str) -> str:
    return " ".join(re.findall(r"\w\w+", line.casefold()))
