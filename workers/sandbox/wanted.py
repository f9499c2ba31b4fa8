"""A repository's demand for a sandbox, which also binds a worker that takes none of its other defaults."""

from pathlib import Path

from orchestra.home import checkout_around
from orchestra.options import Spec
from orchestra.plan import DEFAULTS_FILE


def wanted_in(directory: Path) -> Spec:
    """Without git, and without pydantic unless there is a file to read: every worker asks this."""
    root = checkout_around(directory)
    if root is None or not (root / DEFAULTS_FILE).exists():
        return Spec()
    from orchestra.plan.build import read_defaults

    defaults = read_defaults(root)
    return Spec(sandbox=defaults.sandbox, network=defaults.network)
