"""An edit runs the steps that it changes again, and no others."""

import os
import runpy
import subprocess
import sys

import pytest

from orchestra.workers import Pipeline
from orchestra.workers.pipeline.code_hash import code_hash, has_changed

HELPERS = """
import time
SCALE = 2
LOADED = time.time()
def scaled(n): return n * SCALE
def other(): return "unused"
MODE = None
def configure(mode):
    global MODE
    MODE = mode
"""
PROGRAM = '''
import functools, os, time
from dataclasses import dataclass
import helpers
from helpers import LOADED, scaled

helpers.configure(21)
LIMIT = 10
PROMPTS = {"a": "first"}
PROMPTS["b"] = "second"
STARTED = time.time()
OUT = f"/tmp/{STARTED}"
CALLS = []
COUNT = 0
UNUSED = 100
result = "a global"

@dataclass
class Box:
    size: int = 4
    def grown(self): return self.size + margin()

def margin(): return 5

class Hooks:
    def __init__(self): self.all = []
HOOKS = Hooks()
@HOOKS.all.append
def hook(): return 31

def repeated(times):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args): return function(*args) * times
        return wrapper
    return decorate

@functools.cache
def cached(n): return n - 6 if n < 9 else cached(n - 1)

def make(factor, offset):
    began = time.time()
    table = [11]
    @repeated(7)
    def step(n: int, limit: int = LIMIT, offset=offset) -> int:
        """Says something."""
        global COUNT
        COUNT += 1
        CALLS.append((STARTED, OUT, LOADED, began, helpers.MODE, HOOKS))
        from lazy import late
        result = scaled(n) + factor + Box().grown() + cached(n) + helpers.SCALE + late() + table[0]
        return min(result, limit) + len(PROMPTS) + sum(x for x in {"p", "q"} if x == 8)
    return step

step = make(3, 12)
'''


@pytest.fixture
def hash_with(tmp_path, monkeypatch):
    def hash_with(old="", new="", calls=0):
        folder = tmp_path / os.urandom(4).hex()
        folder.mkdir()
        files = {"program": PROGRAM, "helpers": HELPERS, "lazy": "def late(): return 13"}
        assert any(old in text for text in files.values())
        for name, text in files.items():
            (folder / f"{name}.py").write_text(text.replace(old, new))
        with monkeypatch.context() as patch:
            patch.syspath_prepend(folder)
            try:
                step = __import__("program").step
                for _ in range(calls):
                    step(1)
                return code_hash(step)
            finally:
                for name in files:
                    sys.modules.pop(name, None)

    return hash_with


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("min(result", "max(result"),
        ("x == 8", "x == 0"),
        ("n: int", "n: float"),
        ("LIMIT = 10", "LIMIT = 11"),
        ('"first"', '"other"'),
        ('"second"', '"other"'),
        ("size: int = 4", "size: int = 5"),
        ("return 5", "return 6"),
        ("n * SCALE", "n + SCALE"),
        ("SCALE = 2", "SCALE = 3"),
        ("n - 6", "n - 7"),
        ("repeated(7)", "repeated(8)"),
        ("make(3,", "make(4,"),
        (", 12)", ", 0)"),
        ("[11]", "[12]"),
        ("return 13", "return 14"),
        ("return 31", "return 32"),
        ("configure(21)", "configure(22)"),
    ],
)
def test_an_edit_of_what_a_function_uses_counts(hash_with, old, new):
    assert has_changed(hash_with(), hash_with(old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import helpers\n", "import helpers\n\n\n# A comment.\n"),
        ("Says something.", "Says more."),
        ("min(result, limit)", "min(\n    result,  # Why.\n    limit,\n)"),
        ('"p"', "'p'"),
        ("UNUSED = 100", "UNUSED = 101"),
        ("a global", "hidden by a local"),
        ('"unused"', '"still unused"'),
    ],
)
def test_other_edits_and_the_state_of_the_process_do_not(hash_with, old, new):
    assert hash_with() == hash_with(old, new, calls=2)
    assert hash_with().startswith("source:")


def hashes_of(program, folder):
    (path := folder / f"{os.urandom(4).hex()}.py").write_text(program)
    return [code_hash(step) for step in runpy.run_path(str(path))["steps"]]


@pytest.mark.parametrize(
    "setting",
    [
        "MODE = 1\nif MODE == 0:\n    TABLE = ['a']\nelse:\n    TABLE = ['b']",
        "TABLE = []\nfor number in range(1):\n    TABLE.append('a')",
        "for TABLE in [{'size': 1}]:\n    pass",
        "TABLE = {}\ndef register(one): TABLE[one.__name__] = one\n@register\ndef parse(): return 1",
        "TABLE = {}\ndef setup(): TABLE['x'] = 1\nsetup()",
        "TABLE = {}\ndef setup(n): TABLE.update(x=n)\ndef main(n): setup(n)\nmain(1)",
        "TABLE = {}\ndef setup(): TABLE['x'] = 5\nif 1: setup()",
        "TABLE = {}\ndef fill(table): table['x'] = 1\nfill(TABLE)",
        "TABLE = None\ndef init():\n    global TABLE\n    size = 1\n    TABLE = size\ninit()",
        "def init(size=1):\n    global TABLE\n    TABLE = size\ninit()",
        "TABLE = {}\ndef on(key):\n    def add(one): TABLE[key] = one\n    return add\n"
        "@on(1)\ndef parse(): pass",
        "import collections\nTABLE = collections.defaultdict(list)\n"
        "@TABLE['a'].append\ndef parse(): return 1",
        "import functools\n@functools.singledispatch\ndef TABLE(x): pass\n"
        "@TABLE.register\ndef _(x: int): return 1\n@TABLE.register\ndef _(x: str): pass",
    ],
    ids=[
        *(
            "branch",
            "loop",
            "loop-variable",
            "registry",
            "setup",
            "argument",
            "condition",
            "passed",
            "global",
        ),
        *("default", "registry-key", "nested-registry", "singledispatch"),
    ],
)
def test_what_decides_a_variables_contents_counts(tmp_path, setting):
    program = f"{setting}\nsteps = [lambda: TABLE]"
    before = hashes_of(program, tmp_path)
    assert before == hashes_of(program, tmp_path) != hashes_of(program.replace("1", "0"), tmp_path)


@pytest.mark.parametrize(
    "body",
    [
        "prompt = f'Use {size}'",
        "first = [1]; prompt = str(first)",
        "prompt = []\n    for word in 'ab'[:1]: prompt.append(word)",
    ],
    ids=["parameter", "local", "loop"],
)
def test_what_a_closures_variable_was_made_from_counts(tmp_path, body):
    made = "steps = [make(1)]" if "size" in body else "steps = [make(2)]"
    program = f"def make(size):\n    {body}\n    return lambda: prompt\n{made}"
    before = hashes_of(program, tmp_path)
    assert before == hashes_of(program, tmp_path) != hashes_of(program.replace("1", "0"), tmp_path)


@pytest.mark.parametrize(
    "rest",
    [
        "def other(): TABLE['x'] = 1",
        "def setup():\n    TABLE = {}\n    TABLE['x'] = 1\nsetup()",
        "def main():\n    TABLE['x'] = 5\n    return 1\nmain()",
        "from orchestra.workers import Pipeline\n@Pipeline('p').task\ndef other(): TABLE['x'] = 1\nother()",
    ],
    ids=["never-called", "local", "other-statement", "another-step"],
)
def test_code_that_does_not_fill_a_variable_on_load_does_not_count(tmp_path, rest):
    program = f"TABLE = {{}}\n{rest}\nsteps = [lambda: TABLE]"
    assert hashes_of(program, tmp_path) == hashes_of(program.replace("1", "0"), tmp_path)


def test_each_function_that_a_loop_makes_has_its_own_default(tmp_path):
    program = "steps = []\nfor size in (1, 2):\n    steps.append(lambda size=size: size)"
    first, second = hashes_of(program, tmp_path)
    edited, same = hashes_of(program.replace("1", "3"), tmp_path)
    assert edited != first and same == second
    assert hashes_of(program.replace("2", "3"), tmp_path)[0] == first


def test_the_code_that_runs_counts_and_not_a_file_that_was_edited_since(tmp_path):
    (path := tmp_path / "program.py").write_text("def step(): return 1")
    old = runpy.run_path(str(path))["step"]
    path.write_text("def step(): return 22")
    assert has_changed(code_hash(old), code_hash(runpy.run_path(str(path))["step"]))


def test_another_python_alone_changes_nothing():
    assert not has_changed("cpython-311:a", "cpython-312:b")
    assert has_changed("cpython-311:a", "cpython-311:b")


FLOW = """
from orchestra.workers import Pipeline

flow = Pipeline("edited")

def note(name):
    with open("ran", "a") as file:
        print(name, file=file)

@flow.task
def words() -> list[str]:
    note("words")
    return ["a", "bb"]

@flow.task
def length(word: str) -> int:
    note("length")
    return len(word) * 1

@flow.task
def total(sizes: list[int], _paid: str) -> int:
    note("total")
    return sum(sizes)

before = flow.shell("echo before >> ran")
summed = total(length.map(words()), before)
flow.run(flow.shell("echo after >> ran", after=summed, key="after"))
print(flow.run(summed))
"""
EDITED = FLOW.replace("* 1", "* 2")
ALL = ["after", "before", "length", "length", "total", "words"]


@pytest.fixture
def run(tmp_path):
    def run(program, from_file=True):
        (tmp_path / "ran").write_text("")
        (tmp_path / "flow.py").write_text(program)
        arguments = ["flow.py"] if from_file else ["-c", program]
        done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return int(done.stdout), sorted((tmp_path / "ran").read_text().split())

    return run


@pytest.mark.parametrize("from_file", [True, False])
def test_a_changed_step_and_what_depends_on_it_run_again(run, from_file):
    assert run(FLOW, from_file) == (3, ALL)
    assert run(f"# Moved down.\n{FLOW}", from_file) == (3, [])
    assert run(EDITED, from_file) == (6, ["after", "length", "length", "total"])
    assert run(EDITED, from_file) == (6, [])


def test_what_the_release_stored_is_kept_and_the_next_edit_counts(released, run):
    assert released.python(FLOW) == "3"
    assert run(FLOW) == (3, [])
    assert run(EDITED) == (6, ["after", "length", "length", "total"])


def test_an_edit_beside_a_change_of_attempts(engine):
    def run(factor, attempts):
        flow = Pipeline("p")
        scaled = flow.task(name="scaled")(lambda n: n * factor)
        same = flow.task(name="same", max_attempts=attempts)(lambda: 1)
        return flow.run(scaled(same()))

    assert [run(2, 1), run(3, 4), run(2, 4)] == [2, 3, 2]
