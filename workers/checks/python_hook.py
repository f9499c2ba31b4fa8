"""Makes a Python import the task's code where an editable install names the user's checkout.

A copy of this file is the task's `sitecustomize`, which Python runs after the `.pth` files. It runs in the
project's Python, so it keeps to the standard library of 3.7 and imports little.

The user's checkout is taken off the search path, so a module that the task deleted is not found there. Of the
ignored files that only the user has, two kinds are still imported: a version module, and a compiled extension
whose sources the task left alone. Any other generated file could be out of date in a way that we cannot see.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

_PACKAGE_FOLDERS = ("site-packages", "dist-packages", "__pypackages__")
_VERSION_MODULES = ("_version", "version", "__version__", "_scm_version")
_NATIVE_SOURCES = (
    *("*.c", "*.cc", "*.cpp", "*.cxx", "*.cu", "*.h", "*.hh", "*.hpp", "*.i", "*.m", "*.mm", "*.S"),
    *("*.pyx", "*.pxd", "*.pxi", "*.tp", "*.rs", "*.go", "*.zig", "*.[fF]", "*.[fF]90", "*.cmake"),
    *("*setup.py", "*Cargo.toml", "*Cargo.lock", "*CMakeLists.txt", "*meson.build"),
)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


class Checkouts:
    """The user's checkout, and those in Orchestra's home, which another task's setup may have installed."""

    def __init__(self, root: str, home: str, kept: Sequence[str] = (), linked: Sequence[str] = ()) -> None:
        """`linked` are the repository's other worktrees, with which the user's may share a venv."""
        self.root, self.home, self.kept, self.linked = root, home, kept, linked

    def relative(self, path: str) -> str | None:
        """A path's place in its checkout. None if it is in none, or belongs to installed packages."""
        if not os.path.isabs(path) or any(part in _PACKAGE_FOLDERS for part in path.split("/")):
            return None
        path = os.path.realpath(path)
        top = self.top_of(path)
        if top is None or any(is_within(path, folder) for folder in self.kept):
            return None
        folder = path
        while folder != top:
            if os.path.exists(f"{folder}/pyvenv.cfg") or os.path.exists(f"{folder}/conda-meta"):
                return None
            folder = os.path.dirname(folder)
        return os.path.relpath(path, top)

    def moved(self, path: str, tree: str) -> str:
        relative = self.relative(path)
        return path if relative is None else os.path.normpath(os.path.join(tree, relative))

    def top_of(self, path: str) -> str | None:
        # Any of the home and the user's checkouts may lie inside another.
        top = max((one for one in (self.root, *self.linked) if is_within(path, one)), key=len, default="")
        if top and not (is_within(path, self.home) and len(self.home) > len(top)):
            return top
        inside, found, _ = f"{path[len(self.home) :]}/".partition("/tree/")
        return f"{self.home}{inside}/tree" if found and is_within(path, self.home) else None


class _LinkedModules:
    """Finds the modules that were installed as symlinks into the user's checkout."""

    def __init__(self, places: dict[str, str]) -> None:
        self._places = places

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._places:
            return None
        from importlib.util import spec_from_file_location

        place = self._places[name]
        for file in (f"{place}/__init__.py", f"{place}.py"):
            if os.path.isfile(file):
                return spec_from_file_location(name, file)
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)


class _BuiltModules:
    """Asked last. Finds the version modules and compiled extensions that only the user's checkout has."""

    def __init__(self, root: str, tree: str, git: str, folders: list[str]) -> None:
        self._root, self._tree, self._git, self._folders = root, tree, git, folders

    def find_spec(
        self, name: str, path: Iterable[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        stem = name.rpartition(".")[2]
        suffixes = [".py"] if stem in _VERSION_MODULES else EXTENSION_SUFFIXES
        for folder in map(os.path.realpath, self._folders if path is None else path):
            if not is_within(folder, self._tree):
                continue
            theirs = self._root + folder[len(self._tree) :]
            for file in (f"{theirs}/{stem}{suffix}" for suffix in suffixes):
                if os.path.isfile(file) and self._ask_git(theirs, "check-ignore", "--", file):
                    from importlib.util import spec_from_file_location

                    if stem not in _VERSION_MODULES:
                        self._require_current(name, f"{theirs}/{stem}.py")
                    return spec_from_file_location(name, file)
        return None

    def _require_current(self, name: str, python_source: str) -> None:
        import filecmp

        listed = self._ask_git(self._root, "ls-files", "-z", "--recurse-submodules", "--", *_NATIVE_SOURCES)
        # Cython and mypyc also compile plain modules.
        for source in (*listed.split("\0")[:-1], os.path.relpath(python_source, self._root)):
            theirs, ours = f"{self._root}/{source}", f"{self._tree}/{source}"
            if os.path.isfile(theirs) and not (os.path.isfile(ours) and filecmp.cmp(theirs, ours, False)):
                raise ImportError(
                    f"{name} was compiled in {self._root}, but {source} differs in this checkout. "
                    "Build the extension here, as a part of the check.",
                    name=name,
                )

    def _ask_git(self, folder: str, *args: str) -> str:
        import subprocess

        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        done = subprocess.run(
            [self._git, "-c", "core.fsmonitor=", *args], cwd=folder, env=env, capture_output=True
        )
        if done.returncode > 1:
            raise ImportError(f"git {args[0]} failed in {folder}: {os.fsdecode(done.stderr)}")
        return os.fsdecode(done.stdout)


class _Redirection:
    def __init__(self, checkouts: Checkouts, tree: str) -> None:
        self._checkouts, self._tree = checkouts, tree
        # The folders in the tree that top-level modules now come from.
        self.folders: list[str] = []
        # The checkouts that they came from before.
        self.tops: list[str | None] = []

    def move(self, path: str) -> str:
        moved = self._checkouts.moved(path, self._tree)
        if moved != path:
            self.folders.append(moved)
            self.tops.append(self._checkouts.top_of(os.path.realpath(path)))
        return moved

    def move_all(self) -> None:
        sys.path[:] = dict.fromkeys(map(self.move, sys.path))
        for name, module in list(sys.modules.items()):
            values = getattr(module, "__dict__", {})
            if name.startswith("__editable__") and "MAPPING" in values:  # setuptools
                for key, place in values["MAPPING"].items():
                    values["MAPPING"][key] = self._move_module(place)
                for places in values.get("NAMESPACES", {}).values():
                    places[:] = map(self.move, places)
            elif name == "editables.redirector":
                files = module.RedirectingFinder._redirections
                for key, file in list(files.items()):
                    files[key] = self._move_module(file)
                    if not os.path.exists(files[key]):
                        del files[key]
            elif "__path__" in values and not values.get("__file__"):  # A namespace from a `-nspkg.pth`.
                moved = list(map(self.move, values["__path__"]))
                if moved != list(values["__path__"]):
                    values["__path__"] = moved

    def _move_module(self, place: str) -> str:
        moved = self.move(place)
        if moved != place:
            self.folders.append(os.path.dirname(moved))
        return moved


def install(
    root: str,
    home: str,
    kept: list[str],
    linked: list[str],
    tree: str,
    git: str,
    links: dict[str, tuple[list[str], dict[str, str]]],
) -> None:
    """`links` gives, for a folder of symlinks, the entries to search instead and each module's place."""
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    own = [sys.base_prefix] if any(is_within(sys.base_prefix, top) for top in (root, *linked)) else []
    redirection = _Redirection(Checkouts(root, home, [*kept, *own], linked), tree)
    for entry in list(sys.path) if links else ():
        if os.path.realpath(entry) in links:
            entries, modules = links[os.path.realpath(entry)]
            position = sys.path.index(entry)
            sys.path[position : position + 1] = entries
            places = {name: redirection.move(place) for name, place in modules.items()}
            sys.meta_path.insert(0, _LinkedModules(places))
    redirection.move_all()
    if redirection.folders:
        for top in (root, *(one for one in linked if one in redirection.tops)):
            sys.meta_path.append(_BuiltModules(top, tree, git, redirection.folders))
        if os.path.isdir(f"{here}/metadata"):
            sys.path.append(f"{here}/metadata")
    before = list(sys.path)
    try:
        _run_next_sitecustomize()
    finally:
        if sys.path != before:
            redirection.move_all()


def _run_next_sitecustomize() -> None:
    spec = PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)
