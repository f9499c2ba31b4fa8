"""Compiling a plan for this repository and its agents, so that mistakes show before anything runs."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from orchestra.config import Settings
from orchestra.errors import GitError, InvalidInput, listing
from orchestra.options import Spec, agent_names
from orchestra.plan import DEFAULTS_FILE
from orchestra.plan.build import build_tasks, read_plan
from orchestra.plan.formats.source import Source
from orchestra.plan.lists import ListFile, stored_path
from orchestra.plan.project import find_defaults
from orchestra.plan.submit import CompiledPlan, goal_of, queue_of
from orchestra.plan.subtasks import inherited_options
from orchestra.queue import budget_scopes
from orchestra.queue.goals import Goal
from orchestra.queue.task import Creator, Task
from orchestra.queue.worker_registry import this_host
from orchestra.store.engine import Transaction
from orchestra.workers.agents.billing import Billing
from orchestra.workers.agents.registry import agent_named, preferred_agents
from orchestra.workers.git import Repository, copying
from orchestra.workers.git.command import is_object_id
from orchestra.workers.git.user_commits import Committer
from orchestra.workers.integrate.messages import subject_of
from orchestra.workers.worker.accounts import model_of, reviewers

LONGEST_NAME = 200
BASE_REFS = "refs/orchestra/bases/"
# A hook can take a second for each.
_TITLES_TRIED = 3


def compile_plan(
    source: Source,
    cwd: Path,
    *,
    workers: int = 0,
    notes: str | None = None,
    parent: Task | None = None,
    sandbox: bool = False,
    may_be_empty: bool = False,
    join: Callable[[CompiledPlan], tuple[Goal, Collection[str]]] | None = None,
) -> CompiledPlan:
    """Check a plan and pin its base. Nothing is stored yet. With a `parent`, they are its subtasks.

    For a plan that may add to a goal, `join` gives that goal, and the keys that an `after` may name.
    """
    plan = read_plan(source, may_be_empty)
    if not cwd.is_dir():
        raise InvalidInput(f"The directory {cwd} does not exist. Give another cwd.")
    repository = Repository.find(cwd)
    root = repository.root if repository else cwd
    if parent and plan.spec().integrate is not None:
        raise source.error("subtasks integrate as their goal does. Remove 'integrate'.", None, "integrate")
    inherited = _from_parent(parent, repository) if parent else Spec()
    if parent and plan.spec().check not in (None, inherited.check):
        # As the shared check, it could have the tasks before it sent back for repair.
        inherited = replace(inherited, own_check=True)
    # A subtask belongs to the project of its parent, whichever folder that runs in.
    project = find_defaults(root / (inherited.project or "") if inherited.base else cwd, root)
    branch = base = identity = None
    if repository:
        branch = plan.base or repository.current_branch()
        try:
            base = repository.resolve(plan.base or "HEAD")
        except InvalidInput as error:
            raise source.error(f"bad base: {error}" if plan.base else str(error), None, "base") from error
        base = inherited.base or base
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
    name = plan.name or source.feature or Path(source.name).stem
    if len(name) > LONGEST_NAME:
        raise source.error(
            f"the name is over the limit of {LONGEST_NAME} characters. Shorten it.", None, "name"
        )
    goal = replace(
        new_goal(name, root, identity, "" if plan.name else _plan_path(source, root)),
        base_branch=branch,
        base_commit=base,
        workers=workers,
        notes=notes,
    )
    compiled = (
        CompiledPlan(goal, [], has_commit=cache(repository.has)) if repository else CompiledPlan(goal, [])
    )
    outside: Collection[str] = [parent.name] if parent else ()
    named = {key for task in plan.task for key in task.after} - {task.key for task in plan.task}
    if join and ((named and not source.task_list) or (source.path is None and (named or plan.name))):
        goal, outside = join(compiled)
    tasks = build_tasks(source, plan, project, place, inherited, outside)
    isolated = [task.spec for task in tasks if task.spec and task.spec.isolation == "worktree"]
    found = source.task_list
    warnings = list(found.warnings) if found else []
    if repository and isolated and not parent:
        warnings += _uncommitted_warning(repository, source.path or cwd / source.name, isolated)
        warnings += _ignored_warning(repository, found.siblings if found and source.path else (), isolated)
        warnings += _protect_warning(repository, isolated)
    path = _plan_path(source, root)
    return replace(
        compiled,
        goal=goal,
        tasks=tasks,
        warnings=warnings,
        budget=plan.budget or project.budget,
        ticked_after=source.ticked_after,
        defaults=project.spec(),
        integrate=plan.spec().over(project.spec()).integrate,
        task_list=found,
        list_file=ListFile(path, found.format) if found and path else None,
    )


def _from_parent(parent: Task, repository: Repository | None) -> Spec:
    """With its base pinned. A parent's base and folder mean nothing in another repository."""
    inherited = inherited_options(parent)
    if inherited.base is None:
        return inherited
    if repository and repository.has(inherited.base):
        return replace(inherited, base=repository.resolve(inherited.base))
    return replace(inherited, base=None, cwd=None, project=None)


def _plan_path(source: Source, root: Path) -> str:
    """Empty for a plan that came as text, or through a pipe."""
    return stored_path(source.path, root) if source.path and source.path.is_file() else ""


def keep_bases(directory: Path, tasks: Iterable[Task]) -> list[str]:
    """Put the tasks' pinned bases under refs, so that git never deletes them. Returns warnings."""
    specs = (task.spec for task in tasks if task.spec and task.spec.isolation == "worktree")
    bases = {spec.base for spec in specs if spec.base and is_object_id(spec.base)}
    if not (bases and (repository := Repository.find(directory))):
        return []
    warnings = []
    for base in bases:
        try:
            keep_base(repository, base)
        except GitError as error:
            # The tasks are stored by now, and can run without the ref.
            warnings.append(f"The base {base[:8]} is under no ref, so `git gc` may delete it. {error}")
    return warnings


def keep_base(repository: Repository, commit: str) -> None:
    if not repository.ref(BASE_REFS + commit) and repository.has(commit):
        repository.keep(BASE_REFS + commit, commit)


def new_goal(name: str, root: Path, repository: str | None = None, plan: str = "") -> Goal:
    """A goal with no base and no workers. `repository` is the identity of the one at `root`."""
    digest = repository or hashlib.sha256(os.fsencode(root)).hexdigest()
    if plan:
        digest = hashlib.sha256(f"{digest}/{plan}".encode()).hexdigest()
    return Goal(
        id="",
        name=name,
        number=0,
        queue=f"{name}-{digest[:6]}",
        host=this_host(),
        directory=str(root),
        repository=repository,
        base_branch=None,
        base_commit=None,
        workers=0,
        notes=None,
        creator=None,
        created_at=0,
        plan=plan,
    )


def _uncommitted_warning(repository: Repository, plan_file: Path, specs: Sequence[Spec]) -> list[str]:
    copied = {pattern for spec in specs for pattern in spec.copy or ()}
    # The plan and the defaults are read from the checkout, so the base does not need them.
    paths = [
        path
        for path in repository.uncommitted(copied)
        if repository.root / path != plan_file.resolve() and Path(path).name != DEFAULTS_FILE
    ]
    if not paths:
        return []
    return [f"Tasks start from the base commit, which lacks your uncommitted changes to {listing(paths, 5)}."]


def _protect_warning(repository: Repository, specs: Sequence[Spec]) -> list[str]:
    idle = []
    for base in {spec.base for spec in specs if spec.base and spec.protect}:
        paths = repository.git.records("ls-tree", "-r", "-z", "--name-only", "--full-tree", base)
        for glob in {glob for spec in specs if spec.base == base for glob in spec.protect or ()}:
            if not any(copying.covers(glob, path) or copying.leads_through(glob, path) for path in paths):
                idle.append(glob)
    syntax = (
        "A glob starts at the project's folder, `**/` matches any depth, and `!` and braces are plain text."
    )
    return [f"`protect` matches no file yet with {listing(sorted(idle), 5)}. {syntax}"] if idle else []


def _ignored_warning(repository: Repository, siblings: Sequence[Path], specs: Sequence[Spec]) -> list[str]:
    """Many repositories ignore a tool's folder."""
    paths = [str(one.relative_to(repository.root)) for one in siblings if one.is_relative_to(repository.root)]
    if not paths or any(spec.copy for spec in specs):
        return []
    ignored = repository.git.records(
        "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--", *paths
    )
    if not ignored:
        return []
    return [
        f"Git ignores {listing(ignored, 5)}, so the agents will not find them. Commit them, or `copy` them."
    ]


def check_landing(compiled: CompiledPlan, env: Mapping[str, str]) -> list[str]:
    """Refuses a goal with no branch to land on, and warns if a commit hook rejects its tasks' titles."""
    goal = compiled.goal
    repository = Repository.find(goal.directory) if goal.repository else None
    if repository is None:
        raise InvalidInput(f"{goal.directory} is not in a git repository, so nothing could land.")
    if not (
        goal.base_branch and repository.ref(f"refs/heads/{goal.base_branch.removeprefix('refs/heads/')}")
    ):
        raise InvalidInput(
            f"The plan starts from {goal.base_branch or 'a detached HEAD'}, which is no branch to land on. "
            "Check out a branch, or name one as the plan's `base`."
        )
    committer = Committer(repository, dict(env))
    for new in [new for new in compiled.tasks if new.spec and not new.spec.approval][:_TITLES_TRIED]:
        subject = subject_of(new.title, new.spec.prompt if new.spec else None, new.key or "")
        if objection := committer.objection_to(f"{subject}\n\nWhat was done."):
            return [
                f"The goal may not land, because the subject {subject!r} is refused. Give the tasks titles "
                f"in the style of your commits. {objection}"
            ]
    return []


def is_under_dollar_limit(tx: Transaction, compiled: CompiledPlan, creator: Creator) -> bool:
    """Whether one is stored already: for the day, its queue, its submitter or its goal."""
    goal = goal_of(tx, compiled)
    scopes = [*budget_scopes.of_creator(tx, creator), *([f"goal:{goal.id}"] if goal else [])]
    return budget_scopes.limit_dollars(tx, queue_of(tx, compiled), None, *scopes)


def check_agents(
    compiled: CompiledPlan, settings: Settings, env: Mapping[str, str], is_limited: bool
) -> list[str]:
    """Refuses an unknown agent, and one that its budget in dollars could not limit. Returns warnings."""
    is_limited = is_limited or compiled.budget.usd is not None or compiled.given_budget.usd is not None
    usual, uncounted = preferred_agents(None, settings, env), set()
    specs = [new.spec for new in compiled.tasks if new.spec and (new.spec.prompt or new.spec.review)]
    alike = {
        (
            one.agent,
            one.model,
            one.review,
            not one.prompt,
            one.budget_usd is None,
            one.budget_tokens is None,
        ): one
        for one in specs
    }
    for spec in alike.values():
        spec, own_env = replace(spec, agent=spec.agent or usual), {**env, **(spec.env or {})}
        for name in (*agent_names(spec.agent if spec.prompt else None), *reviewers(spec, settings, env)):
            agent = agent_named(name, settings)
            if is_limited or spec.budget_usd is not None:
                Billing.of(agent, settings, model_of(name, spec, settings, env), own_env).require_price()
            if agent.events is None and (compiled.budget.tokens, spec.budget_tokens) != (None, None):
                uncounted.add(name)
    return [
        f"The agent {name} reports no tokens, so only a budget in dollars can limit it."
        for name in sorted(uncounted)
    ]
