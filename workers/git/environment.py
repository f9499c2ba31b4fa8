"""What a task's own git needs: an identity, and a blind eye for the leftovers."""

import os
from collections.abc import Mapping
from pathlib import Path

from orchestra.workers.git.command import Git

FALLBACK_IDENTITY = {"user.name": "Orchestra", "user.email": "orchestra@localhost"}


def identity(git: Git) -> dict[str, str]:
    """The user's name and address, with ours for whichever is missing."""
    own = _own_identity(git)
    return {name: own.get(name) or fallback for name, fallback in FALLBACK_IDENTITY.items()}


def missing_identity(git: Git) -> dict[str, str]:
    own = _own_identity(git)
    return {name: fallback for name, fallback in FALLBACK_IDENTITY.items() if not own.get(name)}


def with_identity(git: Git) -> Git:
    """Git that can commit. As settings, these still yield to GIT_AUTHOR_NAME, `author.name` and the like."""
    return git.with_settings(*(f"{name}={value}" for name, value in identity(git).items()))


def user_excludes(git: Git) -> str:
    """The text of the user's global ignore file, which ours is about to displace."""
    variables = _variables(git)
    folder = variables.get("XDG_CONFIG_HOME") or f"{variables.get('HOME', '')}/.config"
    name = git.config(r"^core\.excludesfile$", "--type=path").get("core.excludesfile", f"{folder}/git/ignore")
    path = git.directory / name
    return os.fsdecode(path.read_bytes()) + "\n" if path.is_file() else ""


def write_task_config(path: Path, excludes: Path) -> None:
    """A background gc would be killed with the task, and `keep` counts on git to flush packs."""
    quoted = str(excludes).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    text = f'[core]\nexcludesFile = "{quoted}"\nfsync = pack\n[gc]\nauto = 0\n[maintenance]\nauto = false\n'
    path.write_bytes(os.fsencode(text))


def add_settings(environment: Mapping[str, str], settings: Mapping[str, str]) -> dict[str, str]:
    """An environment with further git settings, after those that it already holds."""
    count = int(environment.get("GIT_CONFIG_COUNT") or 0)
    result = {**environment, "GIT_CONFIG_COUNT": str(count + len(settings))}
    for number, (name, value) in enumerate(settings.items(), count):
        result[f"GIT_CONFIG_KEY_{number}"] = name
        result[f"GIT_CONFIG_VALUE_{number}"] = value
    return result


def _own_identity(git: Git) -> dict[str, str]:
    return {"user.email": _variables(git).get("EMAIL", ""), **git.config(r"^user\.(name|email)$")}


def _variables(git: Git) -> Mapping[str, str]:
    return os.environ if git.inherited is None else git.inherited
