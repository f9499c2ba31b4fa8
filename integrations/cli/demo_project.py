"""The demo's repository, its plan, and the files that the stand-in agent writes."""

import json
import shlex
import sys
from pathlib import Path

from orchestra.workers.git.command import Git

_START = {
    ".gitignore": "__pycache__/\n",
    "README.md": "Prose measures text. It counts the words in a text, and it tells how hard the text is.\n",
    "prose/__init__.py": "MEASURES = []\n",
    "tests/__init__.py": "",
}

# For each task: its module, an expression that uses it, and the right value.
_WORK = {
    "words": (
        """import re


def words(text):
    return re.findall(r"[a-z']+", text.lower())
""",
        """words("It's a Test.")""",
        ["it's", "a", "test"],
    ),
    "frequency": (
        """from collections import Counter

from prose.words import words


def frequency(text, top=3):
    return Counter(words(text)).most_common(top)
""",
        'frequency("to be or not to be", 2)',
        [("to", 2), ("be", 2)],
    ),
    "difficulty": (
        """import re

from prose.words import words


def difficulty(text):
    sentences = len(re.findall(r"[.!?]+", text)) or 1
    return len(words(text)) / sentences
""",
        'difficulty("One two. Three four five six!")',
        3.0,
    ),
    "report": (
        """import sys
from pathlib import Path

from prose.difficulty import difficulty
from prose.frequency import frequency


def report(text):
    common = ", ".join(word for word, _ in frequency(text))
    return f"{difficulty(text):g} words a sentence; most used: {common}"


if __name__ == "__main__":
    print(report(Path(sys.argv[1]).read_text()))
""",
        'report("Go on. Go home.")',
        "2 words a sentence; most used: go, on, home",
    ),
}

_TEST = """import unittest

from prose.{key} import {key}


class Test(unittest.TestCase):
    def test_{key}(self):
        self.assertEqual({expression}, {expected!r})
"""

# What the stand-in agent does in each task. `frequency` and `difficulty` start from the same commit, and
# change the same line. The first is killed half way, and the second is held until the first is done.
_SCRIPTS = {
    "words": "{module}; {test}",
    "frequency": """
        on-attempt 1 wait-for {scratch}/both-began
        on-attempt 1 {module}
        on-attempt 1 write prose/__init__.py 'MEASURES = ["frequency"]'
        on-attempt 1 write {scratch}/half-way
        on-attempt 1 sleep 60
        {test}
    """,
    "difficulty": """
        on-attempt 1 write {scratch}/both-began
        on-attempt 1 {module}
        on-attempt 1 {test}
        on-attempt 1 write prose/__init__.py 'MEASURES = ["difficulty"]'
        on-attempt 1 wait-for {scratch}/frequency-done
        on-attempt 2 write prose/__init__.py 'MEASURES = ["frequency", "difficulty"]'
    """,
    "report": "{module}; {test}",
}

_PLAN = """name = "prose"
agent = "stand-in"
check = {check}
on_retry = "continue"

[[task]]
key = "words"
title = "Split text into words"
prompt = {words}

[[task]]
key = "frequency"
title = "Find the most used words"
prompt = {frequency}
after = ["words"]

[[task]]
key = "difficulty"
title = "Measure sentence length"
prompt = {difficulty}
after = ["words"]

[[task]]
key = "report"
title = "Report both measures"
prompt = {report}
after = ["frequency", "difficulty"]
"""


def _prompt(scratch: Path, key: str) -> str:
    def copy(name: str, folder: str) -> str:
        return f"run {shlex.quote(shlex.join(['cp', str(scratch / 'work' / name), folder]))}"

    steps = {"module": copy(f"{key}.py", "prose"), "test": copy(f"test_{key}.py", "tests")}
    script = _SCRIPTS[key].format(scratch=shlex.quote(str(scratch)), **steps)
    return f"Write prose/{key}.py and its test. [[agent: cost 0; {script}]]"


def create(scratch: Path) -> Path:
    """Write it all under `scratch`, and return the repository."""
    texts = {key: _prompt(scratch, key) for key in _WORK}
    texts["check"] = shlex.join([sys.executable, "-m", "unittest"])
    plan = _PLAN.format(**{name: json.dumps(text, ensure_ascii=False) for name, text in texts.items()})
    files = {f"repository/{name}": text for name, text in (_START | {"plan.toml": plan}).items()}
    for key, (module, expression, expected) in _WORK.items():
        files[f"work/{key}.py"] = module
        files[f"work/test_{key}.py"] = _TEST.format(key=key, expression=expression, expected=expected)
    for name, text in files.items():
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).write_text(text, encoding="utf-8")
    # In its own config, since a landing commits with the user's identity, signature and hooks.
    settings = {
        "user.name": "Demo",
        "user.email": "demo@example.invalid",
        "commit.gpgSign": "false",
        "core.hooksPath": "/dev/null",
    }
    for arguments in (
        ["init", "-q", "-b", "main"],
        *(["config", name, value] for name, value in settings.items()),
        ["add", "-A"],
        ["commit", "-q", "-m", "Start"],
    ):
        Git(scratch / "repository").run(*arguments)
    return scratch / "repository"
