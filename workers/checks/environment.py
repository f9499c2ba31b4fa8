"""Pointing the inherited environment at a task's checkout, where it led into the user's.

Three things lead there: variables that name tracked paths, editable installs (`installs`, `python_hook`), and
an active venv, which a task's `pip install -e .` would change for the user and for other tasks (`venvs`).
"""

import os
import re
import shlex
import shutil
import time
import zlib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from orchestra.errors import InvalidInput
from orchestra.home import Home
from orchestra.workers.checks import installs, python_hook
from orchestra.workers.checks.python_hook import Checkouts, is_within
from orchestra.workers.git.command import Git, printable

# An untracked folder in one of these holds tools or build output. The tree's goes first, if it gets one.
_SEARCH_PATHS = frozenset(
    {
        *("PATH", "PYTHONPATH", "MYPYPATH", "NODE_PATH", "RUBYLIB", "PERL5LIB", "CLASSPATH", "CPATH"),
        *("LIBRARY_PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PKG_CONFIG_PATH"),
    }
)
# These say where the user, their shell or Orchestra is, and not where the project's code is.
_UNCHANGED = frozenset({"HOME", "PWD", "OLDPWD", "SHELL", "TMPDIR", "VIRTUAL_ENV", "CONDA_PREFIX", "_"})
_UNCHANGED_PREFIXES = ("ORCHESTRA_", "HYPERPANES_", "GIT_", "XDG_", "DIRENV_")


# The user's checkouts, and the installs that lead into them.
Found = tuple[Checkouts, installs.Installs]


def require_redirectable(env: Mapping[str, str], root: Path) -> Found:
    """Raises InvalidInput if a check would use the code in `root`, whichever checkout it ran in."""
    checkouts = _checkouts(env, root)
    return checkouts, _find_installs(env, checkouts)


def redirect(
    env: Mapping[str, str], root: Path, tree: Path, scratch: Path, known: Found | None = None
) -> dict[str, str]:
    """The environment for commands in `tree`. Give a setup and its check the same `scratch`."""
    checkouts, found = known or require_redirectable(env, root)
    tree, scratch = tree.resolve(), scratch.resolve()
    result = {name: _move_variable(name, value, checkouts, tree) for name, value in env.items()}
    is_installable = any((tree / name).exists() for name in ("pyproject.toml", "setup.py"))
    active = _venvs_on_path(result, tree, scratch) if found.sources or is_installable else {}
    if not (found.sources or active):
        return result
    if os.pathsep in str(scratch):
        raise InvalidInput(f"{scratch} cannot be put on PATH. Choose an ORCHESTRA_HOME without a colon.")
    hook = scratch / "python"
    _write_hook(hook, found, checkouts, tree, result)
    if found.sources:
        others = [entry for entry in _entries(result, "PYTHONPATH") if entry != str(hook)]
        result["PYTHONPATH"] = os.pathsep.join([str(hook), *others])
    for entry, venv in active.items():
        private = scratch / f"venv-{zlib.crc32(os.fsencode(venv)):08x}"
        extend(venv, private, hook)
        path = (str(private / "bin") if one == entry else one for one in _entries(result, "PATH"))
        result["PATH"] = os.pathsep.join(path)
        if "VIRTUAL_ENV" in result and Path(result["VIRTUAL_ENV"]).resolve() == venv:
            result["VIRTUAL_ENV"] = str(private)
    return result


def _checkouts(env: Mapping[str, str], root: Path) -> Checkouts:
    root = root.resolve()
    return Checkouts(str(root), str(Home(env.get("ORCHESTRA_HOME")).path), linked=_other_worktrees(root))


def _other_worktrees(root: Path) -> list[str]:
    if not ((root / ".git").is_file() or (root / ".git/worktrees").is_dir()):
        return []
    entries = Git(root).run("worktree", "list", "--porcelain").split("\n\n")[:-1]
    paths = (entry.partition("\n")[0].removeprefix("worktree ") for entry in entries)
    # The first may be a bare repository, or a submodule's git folder.
    tops = (os.path.realpath(path) for path in paths if os.path.exists(f"{path}/.git"))
    return [top for top in tops if top != str(root)]


def _find_installs(env: Mapping[str, str], checkouts: Checkouts) -> installs.Installs:
    found = installs.find(env, checkouts)
    if found.unsupported:
        raise InvalidInput(
            printable(
                f"The editable install {found.unsupported[0]} cannot be pointed at a task's checkout, so "
                f"checks would test the code in {checkouts.root} instead. Uninstall it or deactivate its "
                "environment, and give tasks a setup of their own, such as "
                "`python3 -m venv .venv && .venv/bin/pip install -e .`."
            )
        )
    return found


def _entries(env: Mapping[str, str], name: str) -> list[str]:
    return env[name].split(os.pathsep) if env.get(name) else []


def _move_variable(name: str, value: str, checkouts: Checkouts, tree: Path) -> str:
    if name in _UNCHANGED or name.startswith(_UNCHANGED_PREFIXES):
        return value
    entries = []
    for entry in value.split(os.pathsep):
        moved = checkouts.moved(entry, str(tree))
        if moved == entry or entry.startswith("//"):  # The second is the rest of a URL.
            entries.append(entry)
        elif _is_tracked(checkouts.root, os.path.relpath(moved, tree)):
            entries.append(moved)
        else:
            entries += [moved, entry] if name in _SEARCH_PATHS else [entry]
    return os.pathsep.join(entries)


def _is_tracked(root: str, path: str) -> bool:
    return path == "." or bool(_ask_git(root, "ls-files", "--", path))


def _is_ignored(root: str, path: str) -> bool:
    # Asked in the folder above it, since that may be in a submodule.
    folder, name = os.path.split(path)
    return (
        is_within(folder, root)
        and os.path.isdir(folder)
        and bool(_ask_git(folder, "check-ignore", "--", name))
    )


def _ask_git(folder: str, *args: str) -> str:
    return _answer(folder, args, int(time.monotonic() // 60))


@lru_cache(maxsize=128)
def _answer(folder: str, args: tuple[str, ...], minute: int) -> str:
    git = Git(Path(folder))
    if args[0] == "check-ignore":  # It refuses this option.
        git = git.with_variables(GIT_LITERAL_PATHSPECS="0")
    return git.run(*args, ok=(0, 1))[:1]


def _venvs_on_path(env: Mapping[str, str], tree: Path, scratch: Path) -> dict[str, Path]:
    return {
        entry: venv
        for entry in _entries(env, "PATH")
        if os.path.isabs(entry)
        and os.path.exists(f"{entry}/../pyvenv.cfg")
        and os.path.exists(f"{entry}/python")
        if not any((venv := Path(entry).resolve().parent).is_relative_to(own) for own in (tree, scratch))
    }


def _write_hook(
    folder: Path, found: installs.Installs, checkouts: Checkouts, tree: Path, env: Mapping[str, str]
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # What git ignores is no task's work: a dependency that was cloned into the checkout, say.
    kept = [os.path.realpath(entry) for entry in _entries(env, "PYTHONPATH") if checkouts.relative(entry)]
    kept = [entry for entry in kept if not is_within(entry, str(tree))]
    for source in dict.fromkeys(map(os.path.realpath, found.sources)):
        top = next((one for one in checkouts.linked if is_within(source, one)), checkouts.root)
        if not os.path.exists(checkouts.moved(source, str(tree))) and _is_ignored(top, source):
            kept.append(source)
        # `setup.py develop` leaves the metadata beside the code, and console scripts need it.
        for metadata in Path(source).glob("*.egg-info"):
            link = folder / "metadata" / metadata.name
            if not link.is_symlink():
                link.parent.mkdir(exist_ok=True)
                link.symlink_to(metadata)
    git = shutil.which("git") or "git"
    arguments = (checkouts.root, checkouts.home, kept, list(checkouts.linked), str(tree), git, found.links)
    # Renamed into place, since a server that the setup started may be starting a Python.
    draft = folder / "sitecustomize.new"
    draft.write_text(f"{Path(python_hook.__file__).read_text()}\n\ninstall(*{arguments!a})\n")
    draft.replace(folder / "sitecustomize.py")
    # Python tells that a source changed by its size and its time in whole seconds.
    shutil.rmtree(folder / "__pycache__", ignore_errors=True)


# The rest makes a private venv that sees all the user's packages, so that what a task installs stays its own.

# The second form is what installers write where the path is too long for a shebang, or has a space.
_PYTHON_SHEBANG = re.compile(rb"#!.*(python|pypy).*\n|#!/bin/sh\n'''exec' .*\n' '''.*\n")
_LONGEST_SHEBANG = 127


def extend(venv: Path, private: Path, hook_folder: Path) -> None:
    """Make `private`, unless an earlier step has. Its Python finds the hook even without PYTHONPATH."""
    if (private / "pyvenv.cfg").exists():
        return
    shutil.rmtree(private, ignore_errors=True)
    (private / "bin").mkdir(parents=True)
    for program in (venv / "bin").iterdir():
        if program.is_file():
            _add_program(program, private)
    for site in venv.glob("lib/*/site-packages"):
        own = private / site.relative_to(venv)
        own.mkdir(parents=True)
        # Named to be read last, so that the task's own installs come first.
        (own / "zzz_orchestra.pth").write_text(
            f"import site, sys; site.addsitedir({str(site)!a}); sys.path.insert(0, {str(hook_folder)!a})\n"
        )
    (private / "lib64").symlink_to("lib")
    for name in ("etc", "include", "share"):  # Some packages look for their data under `sys.prefix`.
        if (venv / name).is_dir():
            (private / name).symlink_to(venv / name)
    shutil.copyfile(venv / "pyvenv.cfg", private / "pyvenv.cfg")


def has_installs(scratch: Path) -> bool:
    """Whether something was installed into a private venv, which goes when its run ends."""
    return any(scratch.glob("venv-*/lib/*/site-packages/*-info"))


def _add_program(program: Path, private: Path) -> None:
    copy = private / "bin" / program.name
    if program.name == "activate":
        folder = shlex.quote(str(private))
        copy.write_bytes(os.fsencode(f'export VIRTUAL_ENV={folder} PATH={folder}/bin:"$PATH"\n'))
        return
    with program.open("rb") as file:
        start = file.read(1024)
        shebang = _PYTHON_SHEBANG.match(start)
        if shebang is None:
            copy.symlink_to(program)
            return
        copy.write_bytes(_shebang(private / "bin/python") + start[shebang.end() :] + file.read())
    copy.chmod(0o755)


def _shebang(python: Path) -> bytes:
    plain = os.fsencode(f"#!{python}\n")
    if len(plain) <= _LONGEST_SHEBANG and len(plain.split()) == 1:
        return plain
    return os.fsencode(f"#!/bin/sh\n'''exec' {shlex.quote(str(python))} \"$0\" \"$@\"\n' '''\n")
