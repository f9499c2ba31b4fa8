"""Tying a plan to the repository that it is submitted in."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path

from orchestra.errors import InvalidInput
from orchestra.plan import DEFAULTS_FILE
from orchestra.plan.build import build_tasks, read_defaults, read_plan
from orchestra.plan.merge import Draft
from orchestra.plan.source import Source
from orchestra.plan.subtasks import heritage
from orchestra.queue.goals import Goal
from orchestra.queue.roster import this_host
from orchestra.queue.spec import Spec
from orchestra.queue.task import Task
from orchestra.workers.git import Repository

LONGEST_NAME = 200


def draft_plan(
    source: Source,
    cwd: Path,
    *,
    workers: int = 0,
    notes: str | None = None,
    parent: Task | None = None,
    sandbox: bool = False,
) -> Draft:
    """Check a plan and pin its base. Nothing is stored yet. With a `parent`, they are its subtasks."""
    plan = read_plan(source)
    if not cwd.is_dir():
        raise InvalidInput(f"The directory {cwd} does not exist. Give another cwd.")
    repository = Repository.find(cwd)
    root = repository.root if repository else cwd
    defaults = read_defaults(root)
    branch = base = identity = None
    if repository:
        branch = plan.base or repository.current_branch()
        try:
            base = repository.resolve(plan.base or "HEAD")
        except InvalidInput as error:
            raise source.error(f"bad base: {error}" if plan.base else str(error), None, "base") from error
        identity = repository.identity(base)
    elif plan.base:
        raise source.error(f"'base' needs a git repository, and {cwd} is not in one.", None, "base")
    place = Spec(
        isolation="worktree" if repository else "none",
        directory=str(root),
        repository=identity,
        base=base,
        sandbox=sandbox or None,
    )
    if parent:
        tasks = build_tasks(source, plan, defaults, place, heritage(parent), [parent.name])
    else:
        tasks = build_tasks(source, plan, defaults, place)
    name = plan.name or Path(source.name).stem
    if len(name) > LONGEST_NAME:
        raise source.error(
            f"the name is over the limit of {LONGEST_NAME} characters. Shorten it.", None, "name"
        )
    goal = replace(
        draft_goal(name, root, identity), base_branch=branch, base_commit=base, workers=workers, notes=notes
    )
    is_isolated = any(task.spec and task.spec.isolation == "worktree" for task in tasks)
    warnings = (
        _uncommitted_warning(repository, cwd / source.name)
        if repository and is_isolated and not parent
        else []
    )
    return Draft(
        goal, tasks, warnings, budget=plan.budget or defaults.budget, ticked_after=source.ticked_after
    )


def draft_goal(name: str, root: Path, repository: str | None = None) -> Goal:
    """A goal with no base and no workers. `repository` is the identity of the one at `root`."""
    return Goal(
        id="",
        name=name,
        number=0,
        queue=f"{name}-{(repository or hashlib.sha256(os.fsencode(root)).hexdigest())[:6]}",
        host=this_host(),
        directory=str(root),
        repository=repository,
        base_branch=None,
        base_commit=None,
        workers=0,
        notes=None,
        creator=None,
        created_at=0,
    )


def _uncommitted_warning(repository: Repository, plan_file: Path) -> list[str]:
    # These two are read from the checkout, so the base does not need them.
    read_here = {plan_file.resolve(), repository.root / DEFAULTS_FILE}
    paths = [path for path in repository.uncommitted() if repository.root / path not in read_here]
    if not paths:
        return []
    shown = ", ".join(paths[:5]) + (f" and {len(paths) - 5} more" if paths[5:] else "")
    return [f"Tasks start from the base commit, which lacks your uncommitted changes to {shown}."]


def worktree_defaults(cwd: Path, base: str | None, remote: str | None = None) -> Spec:
    """For a worker that gives each task a worktree of the repository at `cwd`.

    Its base is checked now and resolved again for each task, so that tasks follow a moving branch.
    """
    repository = Repository.find(cwd)
    if repository is None:
        raise InvalidInput(f"Worktrees need a git repository, and {cwd} is not in one.")
    base = base or repository.current_branch() or repository.resolve("HEAD")
    if remote is None:
        repository.resolve(base)
    place = Spec(isolation="worktree", directory=str(repository.root), base=base)
    return replace(place.over(read_defaults(repository.root).spec()), run=None, prompt=None, approval=None)
