"""Which `orchestra.toml` counts in a directory: the nearest, up to the repository's root."""

from dataclasses import dataclass, replace
from pathlib import Path

from orchestra.home import checkout_around
from orchestra.options import Spec
from orchestra.plan import DEFAULTS_FILE
from orchestra.queue.budgets import Limit


@dataclass(frozen=True)
class Project:
    """A folder with an `orchestra.toml`, or else the root, and the defaults for its tasks."""

    directory: Path
    _spec: Spec
    budget: Limit
    priority: int | None = None
    max_attempts: int | None = None

    def spec(self) -> Spec:
        """Its paths are relative to the root, and its `project` is the way from there to `directory`."""
        return self._spec


def folders_with_defaults(directory: Path, root: Path) -> list[Path]:
    """Nearest first."""
    inside = (folder for folder in (directory, *directory.parents) if folder.is_relative_to(root))
    return [folder for folder in inside if (folder / DEFAULTS_FILE).exists()]


def project_folder(directory: Path, root: Path | None = None) -> str | None:
    """The folder of the nearest file, relative to the root. None is the root itself. No file is read."""
    root = root or checkout_around(directory) or directory
    nearest = next(iter(folders_with_defaults(directory, root)), root)
    return None if nearest == root else nearest.relative_to(root).as_posix()


def find_defaults(directory: Path, root: Path | None = None) -> Project:
    """`root` is that of the checkout around the directory, if known. Outside one, only the directory counts.

    The files further up give nothing but their demand for a sandbox.
    """
    directory = directory.resolve()
    root = root or checkout_around(directory) or directory
    if not (folders := folders_with_defaults(directory, root)):
        return Project(root, Spec(), Limit())
    # Every worker comes here, and pydantic is slow to import.
    from orchestra.plan.build import read_defaults

    nearest, *outer = map(read_defaults, folders)
    folder = project_folder(directory, root)
    spec = replace(nearest.spec().under(folder).over(Spec(cwd=folder)), project=folder)
    for defaults in outer:
        spec = spec.over(sandbox_demand(defaults.spec()))
    return Project(folders[0], spec, nearest.budget, nearest.priority, nearest.max_attempts)


def sandbox_demand(spec: Spec) -> Spec:
    return Spec(sandbox=spec.sandbox or None, network=False if spec.network is False else None)


def wanted_in(directory: Path) -> Spec:
    """The sandbox that a repository asks for. It binds even a worker that takes no other default from it."""
    return sandbox_demand(find_defaults(directory).spec()) if checkout_around(directory) else Spec()
