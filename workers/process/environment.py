"""The environment that we hand to a child."""

from collections.abc import Mapping

from orchestra import compat
from orchestra.home import Home

GITHUB_TOKENS = ("GITHUB_TOKEN", "GH_TOKEN", "GITHUB_ENTERPRISE_TOKEN", "GH_ENTERPRISE_TOKEN")
# The folder beside a checkout whose files point editable installs at that checkout.
REDIRECTED = "redirected"
# These identify one pane or task, so a child never inherits them.
_NAMES = (
    *("TOKEN", "PANE_ID", "RUNNER", "TASK_ID", "TASK_KEY", "TASK_TITLE", "TASK_PAYLOAD", "PAYLOAD_FILE"),
    *("QUEUE", "ATTEMPT", "FENCING_TOKEN", "WORKTREE", "SLOT", "PORT", "CACHE_DIR"),
    *("INPUTS_FILE", "FEEDBACK_FILE", "RESULT_FILE", "JUNIT_FILE", "PROCESS_MARK"),
)
_IDENTITY = compat.both_names([f"ORCHESTRA_{name}" for name in _NAMES])


def inherited(parent: Mapping[str, str], home: Home) -> dict[str, str]:
    return {name: value for name, value in parent.items() if name not in _IDENTITY} | home.environment()


def shell(line: str) -> list[str]:
    return ["/bin/sh", "-c", line]
