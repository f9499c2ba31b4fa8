"""A repository's demand for a sandbox, which also binds a worker that takes none of its other defaults."""

from pathlib import Path

from orchestra.home import checkout_around
from orchestra.options import Spec
from orchestra.plan.project import find_defaults, sandbox_demand


def wanted_in(directory: Path) -> Spec:
    """Without git, and without pydantic unless there is a file to read: every worker asks this."""
    return sandbox_demand(find_defaults(directory).spec()) if checkout_around(directory) else Spec()
