"""Copying what git does not carry, such as `.env`, from the user's checkout into a tree."""

import glob
import os
import shutil
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from orchestra.errors import InvalidInput
from orchestra.workers.git.untrusted_files import delete


def copy(root: Path, tree: Path, globs: Sequence[str]) -> dict[str, list[str]]:
    """Copy what the globs match. Returns the files that each copied, for those that match something.

    A file that the tree already has is replaced only by its exact name. Otherwise a folder or a wildcard
    would put the user's older files over the dependencies' work.
    """
    matched: dict[str, list[str]] = {}
    for pattern, parts in [(pattern, _parts(pattern)) for pattern in globs]:
        for source in _matches(root, parts, tree):
            for folder in reversed(source.relative_to(root).parents[:-1]):
                _make_folder(tree / folder)
            made = _copy(source, tree / source.relative_to(root), tree, replace=source == root / pattern)
            matched.setdefault(pattern, []).extend(str(path.relative_to(tree)) for path in made)
    return matched


def carries(pattern: str, path: str, is_tracked: bool) -> bool:
    """Whether `copy` would put this file of the checkout into a tree."""
    return PurePosixPath(pattern) == PurePosixPath(path) if is_tracked else covers(pattern, path)


def covers(pattern: str, path: str) -> bool:
    """Whether a glob matches a path, or a folder that it is in."""
    return _covers(PurePosixPath(pattern).parts, PurePosixPath(path).parts)


def names(pattern: str, path: str) -> bool:
    """Whether a glob matches this very path, and no folder that it is in."""
    return covers(pattern, path) and not covers(pattern, os.path.dirname(path))


def leads_through(pattern: str, folder: str) -> bool:
    """Whether a glob spells out a way into a folder. `**` leads into none."""
    parts, way = PurePosixPath(pattern).parts, PurePosixPath(folder).parts
    return len(parts) > len(way) and "**" not in parts[: len(way)] and all(map(_fits, way, parts))


def _covers(parts: tuple[str, ...], way: tuple[str, ...]) -> bool:
    if not (parts and way):
        return not parts
    if parts[0] == "**" and parts[1:]:
        return _covers(parts[1:], way) or _covers(parts, way[1:])
    return _fits(way[0], parts[0]) and _covers(parts[1:], way[1:])


def _fits(name: str, part: str) -> bool:
    return name == part or fnmatchcase(name, part)


def _parts(pattern: str) -> tuple[str, ...]:
    parts = PurePosixPath(pattern).parts
    if not parts or "\0" in pattern or pattern.startswith(("/", "~/")) or ".." in parts:
        raise InvalidInput(
            f"Cannot copy {pattern!r}. Give a path or a glob inside the repository, like .env."
        )
    if ".git" in map(str.lower, parts):
        raise InvalidInput(f"Cannot copy {pattern!r}: .git is never copied. Remove it from `copy`.")
    return parts


def _matches(folder: Path, parts: tuple[str, ...], tree: Path) -> Iterator[Path]:
    # `glob` would follow symlinks out of the repository, and search .git.
    part, rest = parts[0], parts[1:]
    if part == "**" and rest:
        yield from _matches(folder, rest, tree)
    for child in _children(folder, tree):
        if not _fits(child.name, part):
            continue
        if not rest:
            yield child
        elif is_folder(child):
            yield from _matches(child, parts if part == "**" else rest, tree)
        elif child.is_dir() and not glob.has_magic(part):
            raise InvalidInput(f"Cannot copy through the symlink {child}. Copy the link itself.")


def _copy(source: Path, target: Path, tree: Path, replace: bool) -> Iterator[Path]:
    if is_folder(source):
        _make_folder(target)
        for child in _children(source, tree):
            yield from _copy(child, target / child.name, tree, replace=False)
    elif (source.is_symlink() or source.is_file()) and (replace or not os.path.lexists(target)):
        delete(target)
        shutil.copy2(source, target, follow_symlinks=False)
        yield target


def _children(folder: Path, tree: Path) -> list[Path]:
    # Orchestra's home may lie inside the checkout, and a tree must not be copied into itself.
    ours = (tree.parent, tree.parent.parent)
    return [child for child in folder.iterdir() if child.name.lower() != ".git" and child not in ours]


def _make_folder(path: Path) -> None:
    """A symlink in a folder's place goes, since writing through it could leave the tree."""
    if not is_folder(path):
        path.unlink(missing_ok=True)
        path.mkdir()


def is_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()
