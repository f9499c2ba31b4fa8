"""The shell examples of the pages, as commands to type."""

import re
import shlex
from datetime import datetime

from cronsim import CronSim

from .pages import FENCE, PAGES, name_of, prose

# What a reader replaces. The names in braces are `Shell.values`, which a test fills in.
PLACEHOLDERS = {
    "TASK": "{task}",
    "1a2b3c4d": "{task:.8}",
    "ID": "{token_id}",
    "TOKEN": "{token}",
    "URL": "{url}",
    "HOST": "127.0.0.1",
    "7420": "{port}",
    "https://ntfy.example.com": "https://127.0.0.1",
    "https://staging.example.com": "https://127.0.0.1:8443",
    "postgresql://orchestra@db.example.com/orchestra": "{database}",
    "git@example.com:team/project.git": "{remote}",
    "GITHUB_TOKEN=...": "GITHUB_TOKEN={github_token}",
    "${{ secrets.ORCHESTRA_GITHUB_TOKEN }}": "{github_token}",
    # Without the flag, it would opt in to the real GitHub.
    "github init": "github init --api-url {github}",
    "/path/to/orchestra": "{home}/.local/bin/orchestra",
    "/home/me": "{home}",
    "%h": "{home}",
    # These may hold a real agent.
    "/usr/local/bin:/usr/bin:/bin": "{programs}",
}

# The blocks that the suite cannot run, by their page and first command.
NOT_RUN = {
    ("README", "make demo"): "installs packages, and runs this suite; the CLI tests run the demo",
    ("tutorial", "python3 -m venv"): "installs packages",
    ("contributing", "make test"): "runs this suite, and real agent CLIs",
    ("design/performance", "make bench"): "installs packages, and takes minutes",
    ("design/testing", "orchestra selftest"): "30 s of faults, then 1,000; its own tests cause 15",
    ("design/testing", "GITHUB_LIVE_REPO="): "writes to github.com",
}

_PLACEHOLDER = re.compile("|".join(rf"(?<![\w$]){re.escape(text)}(?!\w)" for text in PLACEHOLDERS))
# As under cron or systemd, nothing comes from the user's shell. The tests' home is not the default one.
_BARE = 'env -i HOME="$HOME" ORCHESTRA_HOME="$ORCHESTRA_HOME"'


def filled_in(command, values):
    code, *comment = command.partition("  # ")
    return _PLACEHOLDER.sub(lambda found: PLACEHOLDERS[found[0]].format(**values), code) + "".join(comment)


def _sh(code):
    return [line for line in code.replace("\\\n", "").splitlines() if line.strip()]


def _cron(code):
    variables, commands = [], []
    for line in _sh(code):
        if re.match(r"\w+=", line):
            variables.append(line)
            continue
        *times, command = line.split(maxsplit=5)
        CronSim(" ".join(times), datetime.now())
        assert "%" not in command, "cron takes a % for the end of the command"
        commands.append(f"(cd && {_BARE} {' '.join(variables)} /bin/sh -c {shlex.quote(command)})")
    return commands


def _systemd(code):
    files, variables, commands = (
        re.findall(rf"^{key}=(.*)", code, re.MULTILINE)
        for key in ("EnvironmentFile", "Environment", "ExecStart")
    )
    words = " ".join([_BARE, *variables, *(f"$(cat {file})" for file in files)])
    return [f"(cd && exec {words} {command})" for command in commands]


def _actions(code):
    variables = " ".join(map("=".join, re.findall(r"^ +([A-Z_]+): (.*)", code, re.MULTILINE)))
    steps = re.findall(r"\brun: (.*)", code)
    return [f'(cd && {_BARE} PATH="$PATH" {variables} bash -ec {shlex.quote(step)})' for step in steps]


_READERS = {"sh": _sh, "cron": _cron, "ini": _systemd, "yaml": _actions}
# Any other language is refused, so that `bash` or `console` cannot hide an example. "" is for output.
_NOT_SHELL = ("", "json", "markdown", "mermaid", "python", "toml")


def shell_blocks():
    """Each page's blocks, as lists of commands. One that two pages have belongs to the first."""
    found, seen = {}, set()
    for page in PAGES:
        assert not re.search("```|^ *~~~", prose(page), re.MULTILINE), f"{page} has a fence of another form"
        for language, code in FENCE.findall(page.read_text()):
            if language not in _NOT_SHELL and code not in seen:
                assert language in _READERS, f"{page} has a block of {language}, which no test reads"
                seen.add(code)
                found.setdefault(name_of(page), []).append(_READERS[language](code))
    return found


def is_named_by(entry, page, block):
    return page == entry[0] and block[0].startswith(entry[1])


def blocks_to_run(page):
    return [block for block in shell_blocks()[page] if not any(is_named_by(e, page, block) for e in NOT_RUN)]
