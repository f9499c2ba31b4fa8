"""The Python programs on the pages run, and their plans and settings are accepted."""

import re
import runpy
import sys

import pytest

from orchestra import config
from orchestra.plan.formats.source import Source
from orchestra.workers.plans import compile_plan

from .pages import PAGES, blocks, name_of


def programs():
    """The examples that stand alone: they begin with an import. The README's and its twin run once."""
    found = {}
    for page in PAGES:
        for number, code in enumerate(blocks(page, "python")):
            if code.startswith(("from ", "import ")):
                found.setdefault("".join(code.split()), pytest.param(code, id=f"{name_of(page)}-{number}"))
    return found.values()


@pytest.mark.parametrize("code", programs())
def test_a_python_example_runs(code, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "example.py").write_text(code)
    monkeypatch.setattr(sys, "argv", ["example.py"])
    runpy.run_path(str(tmp_path / "example.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines() == re.findall(r"^print\(.*# (.*)", code, re.MULTILINE)


def samples(language):
    return [
        pytest.param(code, id=f"{name_of(page)}-{number}")
        for page in PAGES
        for number, code in enumerate(blocks(page, language))
        if not code.startswith("# Codex")
    ]


@pytest.mark.parametrize("code", samples("toml"))
def test_a_toml_example_is_a_plan_or_valid_settings(code, repo, home):
    if "[[task]]" in code:
        assert compile_plan(Source.from_text(code, "plan.toml"), repo).tasks
    else:
        home.settings_file.parent.mkdir(parents=True, exist_ok=True)
        home.settings_file.write_text(code)
        assert config.load(home) != config.Settings()


@pytest.mark.parametrize("code", samples("markdown"))
def test_a_markdown_example_is_a_plan(code, repo):
    (repo / "tasks.md").write_text(code)
    assert compile_plan(Source.from_file(repo / "tasks.md"), repo).tasks
