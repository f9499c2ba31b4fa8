import itertools
import os
import subprocess
from pathlib import Path

import pytest

from orchestra.workers.checks.failures import Failure

PYTEST = 'python -m pytest -p no:cacheprovider --junitxml="$ORCHESTRA_JUNIT_FILE"'
CASES = """
import os, pytest, tempfile, time
@pytest.mark.parametrize("n", {cases})
def test_t(n, tmp_path):
    print(time.time())
    is_good = n not in {bad}
    assert is_good, (object(), f"pid {{os.getpid()}} {{tmp_path}}", tempfile.mktemp())
"""
UNITTEST = """
import unittest
class T(unittest.TestCase):
    def test_t(self):
        for n in {cases}:
            with self.subTest(n=n):
                self.assertFalse(n in {bad}, object())
"""


@pytest.fixture
def run(tmp_path):
    numbers = itertools.count()

    def failure(check, bad, cases=(1, 2, 3), source=CASES, before="", junit=False):
        folder = tmp_path / f"attempt-{next(numbers)}"
        (tree := folder / "tree").mkdir(parents=True)
        (tree / "test_errors.py").write_text(before + source.format(cases=cases, bad="BAD") + f"BAD = {bad}")
        report = folder / "junit.xml"
        env = os.environ | {"PYTEST_DEBUG_TEMPROOT": str(tmp_path)}
        env |= {"ORCHESTRA_JUNIT_FILE": str(report)} if junit else {}
        done = subprocess.run(
            ["sh", "-c", f"exec 2>&1; {check}"], cwd=tree, env=env, stdout=subprocess.PIPE, text=True
        )
        xml = report.read_bytes() if report.exists() else None
        found = Failure.of(done.returncode, done.stdout, tree, xml, [str(folder)])
        assert Failure.from_json(found.to_json()) == found
        return found

    return failure


def said(*lines, code=1, **options):
    return Failure.of(code, "\n".join(lines), Path("/tree"), **options)


@pytest.mark.parametrize(("flags", "junit"), [("-q", False), ("-v -n2", False), ("-rN", False), ("-q", True)])
def test_pytest(run, flags, junit):
    check = f"{PYTEST} {flags}"
    base = run(check, [1, 3], junit=junit)
    assert sorted(name[-9:] for name in base.tests) == ["test_t[1]", "test_t[3]"]
    more = "def test_error_is_raised(): pass\n\n"
    assert run(check, [1, 3], (4, 3, 2, 1), before=more, junit=junit).adds_nothing_to(base)
    assert run(check, [3], junit=junit).adds_nothing_to(base)
    assert not run(check, [1, 2], junit=junit).adds_nothing_to(base)


@pytest.mark.parametrize("flags", ["", "-v"])
def test_unittest(run, flags):
    check = f"python -m unittest {flags}"
    base = run(check, [1], source=UNITTEST)
    assert base.tests == ("test_t (test_errors.T.test_t) (n=1)",)
    assert run(check, [1], (1, 2, 3, 4), UNITTEST, before="\n\n").adds_nothing_to(base)
    assert not run(check, [2], source=UNITTEST).adds_nothing_to(base)


def test_a_run_that_stops_at_its_first_failure(run):
    base = run(f"{PYTEST} -x", [2])
    assert run(f"{PYTEST} -x", [2]).adds_nothing_to(base)
    assert not run(f"{PYTEST} -x", [1, 2]).adds_nothing_to(base)


def test_a_collection_error_or_a_missing_report_is_new(run):
    broken = run(PYTEST, [], before="import absent\n", junit=True)
    assert not broken.adds_nothing_to(broken)
    assert not run(PYTEST, [1]).adds_nothing_to(run(PYTEST, [1], junit=True))
    assert said("FAILED t[1]", junit=b"<testsuites><testsu").tests == ("t[1]",)


@pytest.mark.parametrize("junit", [False, True])
def test_another_command_of_the_check_fails(run, junit):
    base = run(PYTEST, [1], junit=junit)
    assert not run(f"{PYTEST} && false", [], junit=junit).adds_nothing_to(base)
    assert not run(f"{PYTEST}; echo 'a.py:1:1: F401 unused'; false", [1], junit=junit).adds_nothing_to(base)


def test_output_that_was_cut_hides_nothing():
    base = said("FAILED t[1]", "FAILED t[3]", "2 failed in 0.1s")
    assert said("FAILED t[3]", "1 failed, 1 passed in 0.2s", is_truncated=True).adds_nothing_to(base)
    assert not said("FAILED t[3]", "2 failed in 0.1s").adds_nothing_to(base)
    assert not said("error: x", is_truncated=True).adds_nothing_to(said("error: x"))


@pytest.mark.parametrize(
    ("base", "same", "new"),
    [
        ("FAILED t[1]", "FAILED t[1] - why", "FAILED t[1]\nFAILED t[2]"),
        ("FAILED a.py::t[1s - a]", "FAILED a.py::t[1s - a] - why", "FAILED a.py::t[2s - a]"),
        (
            "/tree/a.py:1: error: x",
            "/tree/a.py:9: error: x",
            "/tree/a.py:1: error: x\n/tree/a.py:2: error: x",
        ),
        ("a.c:1: unused x\n1 error", "a.c:2: unused x\n1 error", "a.c:1: unused y\n1 error"),
        ("building\nwrong sum", "building\nwrong sum", "building"),
        ("expected 3 at 10:00:01 (5 ms)", "expected 3 at 11:30:00 (12 ms)", "expected 4 at 10:00:01 (5 ms)"),
        ("no answer from 20000", "no answer from 20010", "no answer from 200100"),
        ("", "", "something"),
    ],
)
def test_what_counts_as_the_same(base, same, new):
    base = said(base, variable=["20000"])
    assert said(same, variable=["20010"]).adds_nothing_to(base)
    assert not said(same, code=2, variable=["20010"]).adds_nothing_to(base)
    assert not said(new, variable=["20010"]).adds_nothing_to(base)


@pytest.mark.parametrize(
    ("output", "name"),
    [
        ("--- FAIL: TestSum/2 (0.00s)\nFAIL\nFAIL\tshop\t0.002s", "TestSum/2"),
        ("test a::sum ... FAILED\ntest result: FAILED. 0 passed; 1 failed; finished in 0.00s", "a::sum"),
        ("FAIL a.test.js\n  ✕ adds (3 ms)\n  ● sum › adds\nTests:       1 failed, 1 total", "sum › adds"),
        (" \x1b[31mFAIL\x1b[0m  a.test.ts > sum > adds\n      Tests  1 failed (1)", "a.test.ts > sum > adds"),
        ("ok 1 - a\nnot ok 2 - adds\nnot ok 3 - later # TODO\n# fail 1", "adds"),
    ],
)
def test_the_names_that_other_runners_give(output, name):
    assert said(output).tests == (name,)
    assert said(output).adds_nothing_to(said(output))
