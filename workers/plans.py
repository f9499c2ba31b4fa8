"""Tying a plan to the repository and the agents at hand, while someone is there to mend it."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from orchestra.config import Settings
from orchestra.errors import InvalidInput, listing
from orchestra.options import Spec
from orchestra.plan import DEFAULTS_FILE
from orchestra.plan.build import build_tasks, read_defaults, read_plan
from orchestra.plan.merge import Draft
from orchestra.plan.source import Source
from orchestra.plan.subtasks import heritage
from orchestra.queue.goals import Goal
from orchestra.queue.roster import this_host
from orchestra.queue.task import Task
from orchestra.workers.git import Repository
from orchestra.workers.runner.casting import agent_named, default_agent

LONGEST_NAME = 200


def draft_plan(
    source: Source,
    cwd: Path,
    *,
    workers: int = 0,
    notes: str | None = None,
    parent: Task | None = None,
    sandbox: bool = False,
    may_be_empty: bool = False,
) -> Draft:
    """Check a plan and pin its base. Nothing is stored yet. With a `parent`, they are its subtasks."""
    plan = read_plan(source, may_be_empty)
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
    isolated = [task.spec for task in tasks if task.spec and task.spec.isolation == "worktree"]
    warnings = (
        _uncommitted_warning(repository, cwd / source.name, isolated)
        if repository and isolated and not parent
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


def _uncommitted_warning(repository: Repository, plan_file: Path, specs: Sequence[Spec]) -> list[str]:
    # These two are read from the checkout, so the base does not need them.
    read_here = {plan_file.resolve(), repository.root / DEFAULTS_FILE}
    copied = {pattern for spec in specs for pattern in spec.copy or ()}
    paths = [path for path in repository.uncommitted(copied) if repository.root / path not in read_here]
    if not paths:
        return []
    return [f"Tasks start from the base commit, which lacks your uncommitted changes to {listing(paths, 5)}."]


def check_agents(draft: Draft, settings: Settings, env: Mapping[str, str]) -> list[str]:
    """Refuses an unknown agent, and warns of one that no budget in dollars can stop."""
    specs = [new.spec for new in draft.tasks if new.spec and new.spec.prompt]
    if not specs:
        return []
    usual = default_agent(settings, env)
    agents = [agent_named(name, settings) for name in sorted({spec.agent or usual for spec in specs})]
    limits_usd = (draft.budget.usd, draft.given_budget.usd, *(spec.budget_usd for spec in specs))
    if all(usd is None for usd in limits_usd):
        return []
    return [
        f"The agent {agent.name} reports no cost, so a budget in dollars leaves it out. Set budget_tokens."
        for agent in agents
        if not agent.reports_cost
    ]
