"""Finding the editable installs that lead into a checkout. Only files are read, and no Python is started."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from orchestra.workers.checks.python_hook import Checkouts

_SITES = ("lib/py*/site-packages", "lib/python*/dist-packages")
# Of pyenv, and of asdf and mise, relative to the folder that holds their shims.
_BEHIND_SHIMS = ("versions/*", "installs/python/*")
_QUOTED_PATH = re.compile(r"""(?<=')/[^'\n]+(?=')|(?<=")/[^"\n]+(?=")""")


@dataclass
class Installs:
    # The folders and files in a checkout that Python imports from.
    sources: list[str] = field(default_factory=list)
    # For a folder of symlinks: the entries to search instead, and each module's place.
    links: dict[str, tuple[list[str], dict[str, str]]] = field(default_factory=dict)
    # The files of the installs that cannot be redirected.
    unsupported: list[Path] = field(default_factory=list)


def find(env: Mapping[str, str], checkouts: Checkouts) -> Installs:
    found = Installs()
    for site in dict.fromkeys(site.resolve() for site in _sites(env)):
        _read_site(site, checkouts, found)
    # A check can name a venv that is not active. Most never do, so it is no reason to refuse.
    unused = Installs(found.sources, found.links)
    for name in (".venv", "venv"):
        for site in _sites_in(Path(checkouts.root, name)):
            _read_site(site.resolve(), checkouts, unused)
    return found


def _sites(env: Mapping[str, str]) -> Iterator[Path]:
    home = env.get("HOME", "")
    prefixes = [env.get("VIRTUAL_ENV"), env.get("CONDA_PREFIX"), env.get("PYTHONUSERBASE", f"{home}/.local")]
    for folder in filter(os.path.isabs, env.get("PATH", "").split(os.pathsep)):
        parent = Path(folder).parent
        prefixes.append(str(parent))
        if Path(folder).name == "shims":
            prefixes += [str(prefix) for pattern in _BEHIND_SHIMS for prefix in parent.glob(pattern)]
        elif Path(folder) == Path(home, ".local/bin"):  # pipx and `uv tool` link to venvs of their own.
            prefixes += [
                str(Path(os.path.realpath(link)).parent.parent)
                for link in _entries(folder)
                if link.is_symlink()
            ]
    for prefix in dict.fromkeys(filter(None, prefixes)):
        yield from _sites_in(Path(prefix))
    yield from Path(home, "Library/Python").glob("*/lib/python/site-packages")


def _sites_in(prefix: Path) -> list[Path]:
    try:
        return [site for pattern in _SITES for site in prefix.glob(pattern)]
    except PermissionError:
        return []


def _read_site(site: Path, checkouts: Checkouts, found: Installs) -> None:
    entries = _entries(site)
    linked = {
        entry.name.removesuffix(".py"): os.path.realpath(entry).removesuffix(".py")
        for entry in entries
        if entry.is_symlink()
        and entry.name.removesuffix(".py").isidentifier()
        and checkouts.relative(os.path.realpath(entry))
    }
    if linked:  # `flit install --symlink`
        found.sources += linked.values()
        found.links[str(site)] = ([*map(os.path.dirname, linked.values()), str(site)], linked)
    owned: set[str] = set()
    for entry in entries:
        if entry.name.endswith(".dist-info") and _is_editable(entry.path, checkouts):
            files = {line.partition(",")[0] for line in _text(f"{entry.path}/RECORD").splitlines()}
            owned |= files
            if not any(name.endswith(".pth") or name.removesuffix(".py") in linked for name in files):
                found.unsupported.append(Path(entry))
    for entry in entries:
        if entry.name.endswith(".pth"):
            _read_pth(Path(entry), entry.name in owned, checkouts, found)


def _is_editable(dist_info: str, checkouts: Checkouts) -> bool:
    if text := _text(f"{dist_info}/direct_url.json"):
        with contextlib.suppress(ValueError, KeyError, TypeError):
            origin = json.loads(text)
            folder = unquote(urlsplit(origin["url"]).path)
            return bool(origin["dir_info"]["editable"] and checkouts.relative(folder))
    return False


def _read_pth(file: Path, is_of_project: bool, checkouts: Checkouts, found: Installs) -> None:
    for line in _text(file).splitlines():
        if imported := re.match(r"import[ \t]+(\w+)", line):
            code = _text(file.with_name(f"{imported[1]}.py"))
            places = [place for place in _QUOTED_PATH.findall(f"{line}\n{code}") if checkouts.relative(place)]
            is_setuptools = imported[1].startswith("__editable__") and "MAPPING" in code
            if is_setuptools or "editables.redirector" in code or file.name.endswith("-nspkg.pth"):
                found.sources += places
            elif places or (is_of_project and code):
                found.unsupported.append(file)
        elif line.strip() and not line.startswith("#"):
            folder = os.path.realpath(file.parent / line.rstrip())
            if checkouts.relative(folder) is None:
                continue
            if not os.path.basename(folder).startswith("__editable__."):
                found.sources.append(folder)
            elif not _read_link_tree(folder, found):
                found.unsupported.append(file)


def _read_link_tree(top: str, found: Installs) -> bool:
    """setuptools' strict mode links each file. We use their folders, which also hold a task's new files."""
    entries: dict[str, None] = {}
    modules: dict[str, str] = {}
    for folder, _, names in os.walk(top):
        sources = sorted(name for name in names if name.endswith(".py"))
        # One file shows where its package is. Top-level modules may each be somewhere else.
        for name in ["__init__.py"] if "__init__.py" in sources else sources:
            link = os.path.join(folder, name)
            if not os.path.islink(link):
                if os.stat(link).st_nlink > 1:  # A hard link does not say where its source is.
                    return False
                continue
            source, inside = os.path.realpath(link), link.removeprefix(top)
            if source.endswith(inside):
                entries[source.removesuffix(inside)] = None
            elif name == "__init__.py" or folder == top:
                module = inside.removesuffix(".py").removesuffix("/__init__")
                modules[module[1:].replace("/", ".")] = source.removesuffix(".py").removesuffix("/__init__")
            else:  # A renamed namespace package.
                return False
    found.sources += [*entries, *modules.values()]
    found.links[top] = (list(entries), modules)
    return True


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:  # The task's Python cannot read it either.
        return []


def _text(file: str | Path) -> str:
    try:
        with open(file, "rb") as stream:
            return os.fsdecode(stream.read())
    except OSError:
        return ""
