"""The environment variables of hyperpanes, which scripts written for it still use."""

from collections.abc import Mapping

_SET_FOR_CHILDREN = {
    "ORCHESTRA_TASK_ID": "HP_TASK_ID",
    "ORCHESTRA_TASK_PAYLOAD": "HP_TASK_PAYLOAD",
    "ORCHESTRA_TASK_TITLE": "HP_TASK_TITLE",
    "ORCHESTRA_FENCING_TOKEN": "HP_FENCING_TOKEN",
    "ORCHESTRA_QUEUE": "HP_QUEUE",
    "ORCHESTRA_WORKTREE": "HP_WORKTREE",
    "ORCHESTRA_CACHE_DIR": "HP_WORKTREE_CACHE_DIR",
    "ORCHESTRA_PANE_ID": "HYPERPANES_PANE_ID",
}
_READ_AS = {
    "ORCHESTRA_TOKEN": "HYPERPANES_CONTROL_TOKEN",
    "ORCHESTRA_PANE_ID": "HYPERPANES_PANE_ID",
    "ORCHESTRA_ALLOW_INPUT": "HYPERPANES_ALLOW_INPUT",
    "ORCHESTRA_INPUT_ALLOWLIST": "HYPERPANES_INPUT_ALLOWLIST",
}


def with_old_names(variables: Mapping[str, str]) -> dict[str, str]:
    old = {_SET_FOR_CHILDREN[name]: value for name, value in variables.items() if name in _SET_FOR_CHILDREN}
    return {**variables, **old}


def both_names(names: list[str]) -> set[str]:
    return {
        *names,
        *(table[name] for table in (_SET_FOR_CHILDREN, _READ_AS) for name in names if name in table),
    }


def read(environment: Mapping[str, str], name: str) -> str | None:
    """One of our variables, under its own name or its old one."""
    return environment.get(name) or environment.get(_READ_AS[name]) or None
