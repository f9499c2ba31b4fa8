"""Proposing a repository's `orchestra.toml` from the files in it. None of its code is run."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from posixpath import dirname, join, normpath
from typing import Any

import tomlkit

from orchestra import config, files
from orchestra.errors import InvalidInput
from orchestra.home import Home
from orchestra.plan import DEFAULTS_FILE
from orchestra.workers.agents.health import Health, about_cost, examine
from orchestra.workers.agents.registry import KNOWN, agent_named, on_path
from orchestra.workers.git import Repository
from orchestra.workers.git.command import Git

_NODE_LOCKS = {
    "pnpm-lock.yaml": ("pnpm install --frozen-lockfile", "pnpm test"),
    "yarn.lock": ("yarn install --frozen-lockfile", "yarn test"),
    "bun.lock": ("bun install --frozen-lockfile", "bun run test"),
    "bun.lockb": ("bun install --frozen-lockfile", "bun run test"),
    "package-lock.json": ("npm ci", "npm test"),
}
_NODE_INPUTS = (".npmrc", ".yarnrc.yml", "pnpm-workspace.yaml")
_INSTALL_SCRIPTS = ("preinstall", "install", "postinstall", "prepare")
_PYTHON_INPUTS = ("pyproject.toml", "setup.py", "setup.cfg", "uv.lock", "poetry.lock", ".python-version")
_INCLUDED = re.compile(r"(?m)^\s*(?:-r|-c|--requirement|--constraint)[ =]*(\S+)")
_COMPILED = re.compile(r"\.(c|cc|cpp|pyx|rs|f90)$")
_PYTHON_TEST = re.compile(r"(^|/)(test_[^/]*|[^/]*_test)\.py$")
# The report tells a new failure from the base's. Given no name, pytest writes none.
_PYTEST = 'python -m pytest -q --junitxml="$ORCHESTRA_JUNIT_FILE"'
_REQUIREMENTS = re.compile(r"((dev|test)[-_])?requirements([-_](dev|tests?))?\.txt")
_MANIFESTS = (
    *(
        DEFAULTS_FILE,
        "pyproject.toml",
        "setup.py",
        "requirements.txt",
        "package.json",
        "Cargo.toml",
        "go.mod",
    ),
    *("GNUmakefile", "makefile", "Makefile"),
)
_COMMENTS = {
    "agent": ("For tasks with a prompt.", '"claude"'),
    "copy": (
        "Files that git does not carry, copied into each worktree. They are never committed.",
        '[".env"]',
    ),
    "setup": ("Runs first in each worktree. What it leaves is never committed.", '"make deps"'),
    "keep": ("Ignored folders that stay from task to task.", '["node_modules"]'),
    "setup_inputs": ("The setup runs again only when one of these files changes.", '["package-lock.json"]'),
    "check": ("Must pass before a task is done, and again before a goal lands.", '"make test"'),
}


@dataclass(frozen=True)
class Proposal:
    path: Path
    agents: list[Health]
    # The kinds of project that were found.
    kinds: list[str]
    values: dict[str, str | list[str]]
    warnings: list[str]

    @property
    def text(self) -> str:
        parts = ["# Defaults for this repository's tasks. A plan or a task can override each.\n"]
        for key, (comment, example) in _COMMENTS.items():
            line = tomlkit.dumps({key: self.values[key]}) if key in self.values else f"# {key} = {example}\n"
            parts.append(f"# {comment}\n{line}")
        return "\n".join(parts)


@dataclass(frozen=True)
class _Project:
    root: Path
    # Without those that are ignored, since a worktree will not have them.
    paths: frozenset[str]

    def text(self, name: str) -> str:
        return files.read_text(self.root / name) if name in self.paths else ""

    def table(self, name: str, *keys: str) -> dict[str, Any]:
        found: Any = files.parse(self.text(name), name) if name in self.paths else {}
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        return found if isinstance(found, dict) else {}


@dataclass(frozen=True)
class _Commands:
    setup: str | None
    check: str | None
    keep: Sequence[str] = ()
    # The files that the setup depends on. None if it also builds from the sources, and so always has to run.
    inputs: Sequence[str] | None = ()


def propose(home: Home, cwd: Path, env: Mapping[str, str]) -> Proposal:
    if (repository := Repository.find(cwd)) is None:
        raise InvalidInput(f"{cwd} is not in a git repository. Go to one, or make one with `git init`.")
    root = _project_around(cwd.resolve(), repository.root)
    git = Git(root)
    tracked = set(git.records("ls-files", "-z"))
    paths = frozenset(path for path in (*tracked, *git.untracked()) if (root / path).is_file())
    found, warnings = {}, []
    for kind, read in _KINDS.items():
        try:
            if commands := read(_Project(root, paths)):
                found[kind] = commands
        except InvalidInput as error:
            warnings.append(f"Nothing is proposed for {kind}: {error}")
    # A Makefile's target usually runs the language's own tests again, outside the setup's environment.
    checks = [one.check for kind, one in found.items() if one.check and kind != "make"]
    checks = checks or [one.check for one in found.values() if one.check]
    if not checks:
        warnings.append("No tests were found. Until you set `check`, finished tasks are unverified.")
    settings = config.load(home)
    own = (name for name, entry in settings.agents.items() if entry.acp)
    adapters = [
        KNOWN.get(name) or agent_named(name, settings)
        for name in dict.fromkeys([*KNOWN, *on_path(env), *own])
    ]
    agents = [examine(agent, env) for agent in adapters]
    warnings += filter(None, (about_cost(agent, settings) for agent in adapters))
    installed = sorted((one for one in agents if one.path), key=lambda one: one.fix is not None)
    chosen = settings.agent or (installed[0].name if installed else "")
    secrets = [path for pattern in (".env", ".env.local", ".env.test") if (path := root / pattern).is_file()]
    always_runs = any(one.inputs is None for one in found.values())
    inputs = [] if always_runs else [name for one in found.values() for name in one.inputs or ()]
    values: dict[str, str | list[str]] = {
        "agent": list(chosen) if isinstance(chosen, tuple) else chosen,
        "copy": [path.name for path in secrets if path.name not in tracked],
        "setup": " && ".join(one.setup for one in found.values() if one.setup),
        "keep": [folder for one in found.values() for folder in one.keep],
        "setup_inputs": inputs,
        "check": " && ".join(checks),
    }
    given = {key: value for key, value in values.items() if value}
    return Proposal(root / DEFAULTS_FILE, agents, list(found), given, warnings)


def _project_around(directory: Path, root: Path) -> Path:
    """The nearest folder with a manifest or defaults of its own, or else the root."""
    inside = (folder for folder in (directory, *directory.parents) if folder.is_relative_to(root))
    return next((folder for folder in inside if any((folder / one).is_file() for one in _MANIFESTS)), root)


def _python(project: _Project) -> _Commands | None:
    requirements = sorted(filter(_REQUIREMENTS.fullmatch, project.paths))
    has_tests = any(map(_PYTHON_TEST.search, project.paths))
    is_manifest = bool(requirements or project.paths & {"pyproject.toml", "setup.py"})
    if not (is_manifest or has_tests):
        return None
    offered = project.table("pyproject.toml", "project", "optional-dependencies")
    extra = next((name for name in ("test", "tests", "dev") if name in offered), None)
    if "uv.lock" in project.paths:
        flags = f" --extra {extra}" if extra else ""
        with_pytest = "" if 'name = "pytest"' in project.text("uv.lock") else " --with pytest"
        setup, check = f"uv sync --frozen{flags}", f"uv run --frozen{flags}{with_pytest} {_PYTEST}"
    elif "poetry.lock" in project.paths:
        setup, check = "poetry install", f"poetry run {_PYTEST}"
    else:
        wanted = [f"-r {name}" for name in requirements]
        if "setup.py" in project.paths or project.table("pyproject.toml").keys() & {
            "project",
            "build-system",
        }:
            wanted.append(f"-e '.[{extra}]'" if extra else "-e .")
        if has_tests:
            wanted.append("pytest")
        install = f" && .venv/bin/pip install -q {' '.join(wanted)}" if wanted else ""
        setup, check = f"python3 -m venv .venv{install}", f".venv/bin/{_PYTEST}"
    inputs = [name for name in (*_PYTHON_INPUTS, *requirements) if name in project.paths]
    dynamic = json.dumps(project.table("pyproject.toml", "tool", "setuptools", "dynamic"))
    # Lists of packages that the others name: by `-r`, or as setuptools' dynamic dependencies.
    for name in inputs:
        text = project.text(name) if name.endswith((".txt", ".in")) else ""
        named = [normpath(join(dirname(name), one)) for one in _INCLUDED.findall(text)]
        named += re.findall(r'"([^"]+\.(?:txt|in))"', dynamic)
        inputs += [one for one in dict.fromkeys(named) if one in project.paths and one not in inputs]
    is_compiled = any(map(_COMPILED.search, project.paths))
    return _Commands(setup, check if has_tests else None, [".venv"], None if is_compiled else inputs)


def _node(project: _Project) -> _Commands | None:
    if "package.json" not in project.paths:
        return None
    locked = (commands for name, commands in _NODE_LOCKS.items() if name in project.paths)
    setup, check = next(locked, ("npm install --no-package-lock", "npm test"))
    if ".yarnrc.yml" in project.paths:
        setup = setup.replace("yarn install --frozen-lockfile", "yarn install --immutable")
    scripts = project.table("package.json", "scripts")
    script = str(scripts.get("test", ""))
    is_workspace = any(path.endswith("/package.json") for path in project.paths)
    inputs = ["**/package.json" if is_workspace else "package.json"]
    inputs += [name for name in (*_NODE_LOCKS, *_NODE_INPUTS) if name in project.paths]
    builds = any(not str(scripts[name]).startswith("husky") for name in _INSTALL_SCRIPTS if name in scripts)
    return _Commands(
        setup,
        check if script and "no test specified" not in script else None,
        ["**/node_modules" if is_workspace else "node_modules"],
        None if builds else inputs,
    )


def _rust(project: _Project) -> _Commands | None:
    commands = _Commands("cargo fetch", "cargo test", ["target"], ["**/Cargo.toml", "Cargo.lock"])
    return commands if "Cargo.toml" in project.paths else None


def _go(project: _Project) -> _Commands | None:
    commands = _Commands("go mod download", "go test ./...", inputs=["go.mod", "go.sum"])
    return commands if "go.mod" in project.paths else None


def _make(project: _Project) -> _Commands | None:
    text = project.text("GNUmakefile") or project.text("makefile") or project.text("Makefile")
    targets = " ".join(re.findall(r"(?m)^([\w. -]+):(?!:?=)", text)).split()
    return next((_Commands(None, f"make {name}") for name in ("check", "test") if name in targets), None)


_KINDS: dict[str, Callable[[_Project], _Commands | None]] = {
    "Python": _python,
    "Node": _node,
    "Rust": _rust,
    "Go": _go,
    "make": _make,
}
