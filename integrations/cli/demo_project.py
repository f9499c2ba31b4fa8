"""The demo's repository, its plan, and the files that its stand-in scripts write."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

_START = {
    ".gitignore": "__pycache__/\n",
    "README.md": "Prose measures text. It counts the words in a text, and it tells how hard the text is.\n",
    "prose/__init__.py": "",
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

# The first attempt at `frequency` stops half way, to be killed. The second finds its module already there.
_STAND_IN = """set -e
key=$ORCHESTRA_TASK_KEY
if [ "$key" != frequency ] || [ "$ORCHESTRA_ATTEMPT" = 1 ]; then
  cp "$1/work/$key.py" prose/
  if [ "$key" = frequency ]; then touch "$1/half-way"; sleep 60; fi
fi
sleep 0.5
cp "$1/work/test_$key.py" tests/
"""

_PLAN = """name = "prose"
run = {run}
check = {check}
on_retry = "continue"

[[task]]
key = "words"
title = "Split text into words"

[[task]]
key = "frequency"
title = "Find the most used words"
after = ["words"]

[[task]]
key = "difficulty"
title = "Measure sentence length"
after = ["words"]

[[task]]
key = "report"
title = "Report both measures"
after = ["frequency", "difficulty"]
"""


def create(scratch: Path) -> Path:
    """Write it all under `scratch`, and return the repository."""
    commands = {
        "run": shlex.join(["sh", str(scratch / "stand-in.sh"), str(scratch)]),
        "check": shlex.join([sys.executable, "-m", "unittest"]),
    }
    plan = _PLAN.format(**{name: json.dumps(line, ensure_ascii=False) for name, line in commands.items()})
    files = {f"repository/{name}": text for name, text in (_START | {"plan.toml": plan}).items()}
    files["stand-in.sh"] = _STAND_IN
    for key, (module, expression, expected) in _WORK.items():
        files[f"work/{key}.py"] = module
        files[f"work/test_{key}.py"] = _TEST.format(key=key, expression=expression, expected=expected)
    for name, text in files.items():
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).write_text(text, encoding="utf-8")
    settings = (
        "user.name=Demo",
        "user.email=demo@example.invalid",
        "commit.gpgSign=false",
        "core.hooksPath=/dev/null",
    )
    git = ["git", *(word for setting in settings for word in ("-c", setting))]
    for arguments in (["init", "-q", "-b", "main"], ["add", "-A"], ["commit", "-q", "-m", "Start"]):
        subprocess.run([*git, *arguments], cwd=scratch / "repository", check=True)
    return scratch / "repository"
