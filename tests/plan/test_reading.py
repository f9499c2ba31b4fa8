import codecs
import json
from pathlib import Path

import pytest

from orchestra.plan.formats.source import Source
from orchestra.workers.plans import compile_plan

from support import git

A = '[[task]]\nkey = "a"\nrun = "true"\n'
B = '[[task]]\nkey = "b"\nrun = "true"\n'

MISTAKES = {
    "cycle": (f'{A}after = ["b"]\n{B}after = ["a"]\n', ":4: task 'a': dependency cycle: a -> b -> a"),
    "own dependency": (f'{A}after = "a"\n', ":4: task 'a': dependency cycle: a -> a"),
    "unknown key": (f'{A}{B}afer = ["a"]\n', ":7: task 'b': unknown key 'afer'. Did you mean 'after'?"),
    "unknown top key": (f'\nchek = "x"\n{A}', ":2: unknown key 'chek'. Did you mean 'check'?"),
    "misspelt required key": ('[[task]]\nkye = "a"\n', ":2: task 1: unknown key 'kye'. Did you mean 'key'?"),
    "unknown dependency": (
        f'{A}{B}after = ["aa"]\n',
        ":7: task 'b': 'after' names the unknown task 'aa'. Did you mean 'a'?",
    ),
    "duplicate key": (A + A, ":5: task 'a': duplicate key"),
    "bad base": (f'base = "nowhere"\n{A}', ":1: bad base: "),
    "no command": (f'{A}[[task]]\nkey = "b"\n', ":4: task 'b': it has nothing to do"),
    "no tasks": ('name = "x"\n', ": the plan has no tasks"),
    "single brackets": ('[task]\nkey = "a"\n', ": the tasks must be a list"),
    "bad duration": (f'{A}timeout = "soon"\n', ":4: task 'a': timeout: 'soon' is not a duration"),
    "path outside": (f'{A}cwd = "../x"\n', ":4: task 'a': cwd: '../x' must be a path inside"),
    "lost digits": (f"{A}env = {{ PYTHON = 3.10 }}\n", ":4: task 'a': env.PYTHON: a number with a point"),
    "long name": (f'name = "{"x" * 999}"\n{A}', ":1: the name is over the limit"),
    "bad TOML": (f"{A}title = \n", ":4: invalid TOML"),
    "no-break space": (f'{A}title =\xa0"x"\n', """:4: invalid TOML: Invalid value, at '\\xa0"x"'."""),
    "not UTF-8": (f'{A}title = "é"\n'.encode("latin-1"), ":4: this is not UTF-8"),
}


@pytest.mark.parametrize(("plan", "error"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_refused_with_its_place(submit, orchestra, plan, error):
    reply = submit(plan)
    assert reply["code"] == "invalid-input"
    assert f"plan.toml{error}" in reply["error"]
    assert orchestra.queues() == {}


@pytest.mark.parametrize(
    ("plan", "error"),
    [
        ('{"task": [\n{"key": "a", "run": "]"},\n{"key": "b",\n"rnu": "x"}]}', ":4: task 'b': unknown key"),
        ('{"task": [\n{"key": "a", "run": "x"},\n{"key": "b"}]}', ":3: task 'b': it has nothing to do"),
        ('{"task": [{"key": "a", "run": "x"}],\n"base": "nowhere"}', ":2: bad base"),
        ('{"task": [ ]}', ": the plan has no tasks"),
        ('{"task": [\n7]}', ":2: task 1: Input should be a table"),
        ('{"task": [\n{"key": "a",}]}', ":2: invalid JSON"),
        ('{"run": "a", "run": "b"}', ": the key 'run' is given twice"),
    ],
)
def test_a_mistake_in_json_has_its_place_too(submit, plan, error):
    assert f"plan.json{error}" in submit(plan, "plan.json")["error"]


def test_a_repository_with_no_commit_is_refused(submit, orchestra, tmp_path):
    git(tmp_path, "init", "-q", "empty")
    reply = submit(A, cwd=str(tmp_path / "empty"))
    assert reply["code"] == "invalid-input"
    assert "no commit" in reply["error"]
    assert orchestra.queues() == {}


@pytest.mark.parametrize("cwd", ["missing", "nul\0"])
def test_a_bad_directory_is_refused(submit, cwd):
    assert submit(A, cwd=cwd)["code"] == "invalid-input"


def test_outside_a_repository_tasks_run_in_place(submit, orchestra, tmp_path):
    submit(A, cwd=str(tmp_path))
    assert (orchestra.task("a").spec.isolation, orchestra.task("a").spec.directory) == ("none", str(tmp_path))
    assert "needs a git repository" in submit(f'base = "main"\n{A}', cwd=str(tmp_path))["error"]


SAVED = {
    "BOM": lambda text: codecs.BOM_UTF8 + text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 BE": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}
FORMS = {
    "plan.toml": '[[task]]\nkey = "é"\nrun = """\necho 1\necho 2"""\n',
    "plan.json": json.dumps({"task": [{"key": "é", "run": "echo 1\necho 2"}]}, indent=1, ensure_ascii=False),
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_files_read_the_same_however_they_were_saved(submit, orchestra, repo, save, name):
    (repo / "orchestra.toml").write_bytes(save('check = """\necho é\n"""\n'))
    submit(save(FORMS[name]), name)
    spec = orchestra.task("é").spec
    assert (spec.run, spec.check) == ("echo 1\necho 2", "echo é\n")


def test_text_that_still_has_its_bom_reads_the_same():
    assert Source.from_text("\ufeff" + A, "plan").table == Source.from_text(A, "plan").table


def test_a_task_overrides_its_plan_and_the_plan_its_repository(submit, orchestra, repo):
    (repo / "orchestra.toml").write_text(
        'setup = "repo"\ncheck = "repo"\ncopy = ".env"\npriority = 4\nenv = { A = 1, B = 1, C = 1 }\n'
    )
    submit(
        f'check = "plan"\ntimeout = "5m"\nenv = {{ B = 2, C = 2 }}\n{A}'
        f'{B}check = "task"\npriority = 0\nmax_attempts = 7\nenv = {{ C = true }}\n'
    )
    a, b = orchestra.task("a"), orchestra.task("b")
    assert (a.spec.setup, a.spec.check, a.spec.copy, a.spec.timeout) == ("repo", "plan", (".env",), 300)
    assert (a.priority, a.max_attempts, b.priority, b.max_attempts) == (4, 3, 0, 7)
    assert (b.spec.check, b.spec.env) == ("task", {"A": "1", "B": "2", "C": "true"})
    assert (a.spec.isolation, a.spec.base) == ("worktree", git(repo, "rev-parse", "HEAD"))


def test_a_mistake_in_the_defaults_names_their_file(submit, repo):
    (repo / "orchestra.toml").write_text('\nsetpu = "x"\n')
    assert "orchestra.toml:2: unknown key 'setpu'. Did you mean 'setup'?" in submit(A)["error"]


def test_uncommitted_edits_get_a_warning_but_the_plan_and_defaults_do_not(submit, repo):
    (repo / "orchestra.toml").write_text("")
    assert not submit(A, dryRun=True)["warnings"]
    (repo / "README.md").write_text("edited")
    (warning,) = submit(A)["warnings"]
    assert warning.endswith("lacks your uncommitted changes to README.md.")


@pytest.mark.parametrize(
    ("copy", "missing"),
    [
        ([".env", "data", "README.md"], None),
        (["./.env", "**/*.csv", "*.md"], "README.md"),
        (["*.csv", "data/*/b.csv"], ".env, README.md, data/a.csv"),
    ],
)
def test_what_copy_brings_along_gets_no_warning(submit, repo, copy, missing):
    (repo / "data/deep").mkdir(parents=True)
    for name in (".env", "README.md", "data/a.csv", "data/deep/b.csv"):
        (repo / name).write_text("new")
    warnings = submit(f"copy = {json.dumps(copy)}\n{A}")["warnings"]
    assert [one.partition("changes to ")[2] for one in warnings] == ([f"{missing}."] if missing else [])


@pytest.mark.parametrize(
    "path", sorted((Path(__file__).parents[2] / "examples").glob("*.toml")), ids=lambda p: p.name
)
def test_the_examples_are_valid(path, repo):
    assert compile_plan(Source.from_file(path), repo).tasks
