"""Where an attempt starts: its repository, its base, and the commits of the tasks that it depends on.

With a `remote`, what this clone lacks is fetched. Shallow clones of one repository have different identities,
so an identity that differs from ours does not prove that the repository does.
"""

import logging
from functools import lru_cache
from pathlib import Path

from orchestra.errors import GitError
from orchestra.options import Spec
from orchestra.queue import queries
from orchestra.queue.task import Task, attempt_ref
from orchestra.queue.worker_registry import this_host
from orchestra.store.database import Database
from orchestra.workers.git import Repository, remotes
from orchestra.workers.git.command import is_object_id

log = logging.getLogger("orchestra.worker")


def find_repository(spec: Spec, worker_cwd: Path, remote: str | None) -> Repository:
    places = [Path(spec.directory or worker_cwd), worker_cwd]
    pinned = spec.base if spec.base and is_object_id(spec.base) else None
    clones = []
    for place in dict.fromkeys(reversed(places) if remote else places):
        if repository := Repository.find_if_there(place):
            if spec.repository is None or any(map(repository.has, filter(None, (spec.repository, pinned)))):
                return repository
            clones.append(repository)
    message = f"Its repository is not at {places[0]}. Start the worker in a clone of it."
    if remote and pinned:
        # Where either clone is shallow, they may have no commit in common yet.
        for repository in clones:
            try:
                repository.fetch(remote, pinned)
                return repository
            except GitError as error:
                message += f" If {repository.root} is one, push the base {pinned[:12]}. {error}"
    elif any(repository.is_shallow for repository in clones):
        message += " In a shallow clone, run `git fetch --unshallow` first, or use --remote."
    raise GitError(message)


def base_commit(repository: Repository, spec: Spec, remote: str | None) -> str:
    base = spec.base or "HEAD"
    if remote is None:
        return repository.resolve(base)
    try:
        return repository.resolve_shared(remote, base)
    except GitError as error:
        raise GitError(f"Cannot fetch its base {base}. Has that been pushed? {error}") from error


def identity(repository: Repository, spec: Spec, base: str) -> str:
    """What the task records as its repository."""
    return spec.repository or _identity(repository, base)


@lru_cache(maxsize=64)
def _identity(repository: Repository, commit: str) -> str:
    return repository.identity(commit)


def code_ancestors(
    database: Database, task: Task, repository: Repository, identity: str, base: str, remote: str | None
) -> list[Task]:
    """The nearest ancestors that ran in this repository, with their commits ready to merge into `base`."""
    if not task.depends_on:
        return []
    ours: set[str | None] = {identity}
    others: list[str] = []
    while True:
        ancestors = database.read(queries.code_ancestors, task, others)
        if (unknown := next((one for one in ancestors if one.repository not in ours), None)) is None:
            break
        if _ran_in(repository, base, unknown, database, remote):
            ours.add(unknown.repository)
        else:
            log.info("%s gets no code from %s, which ran in another repository.", task.name, unknown.name)
            others.append(unknown.repository or "")
    heads = [_head_of(ancestor, repository, remote) for ancestor in ancestors]
    if heads and repository.is_shallow:
        repository.connect(remote, [base, *heads])
    return ancestors


def _head_of(ancestor: Task, repository: Repository, remote: str | None) -> str:
    head = ancestor.head or ""
    if repository.has(head):
        if remote:
            repository.complete(remote, head)
    elif remote:
        try:
            repository.fetch(remote, head)
        except GitError as error:
            problem = f"Cannot fetch the commit of its dependency {ancestor.name}. Push it there first."
            raise GitError(f"{problem} {error}") from error
    else:
        raise GitError(
            f"The commit of its dependency {ancestor.name} is not in {repository.root}. "
            "Workers in different clones need --remote."
        )
    return head


def _head_ref(ancestor: Task) -> str:
    return attempt_ref(ancestor.id8, ancestor.claims, "head")


def _ran_in(
    repository: Repository, base: str, ancestor: Task, database: Database, remote: str | None
) -> bool:
    """Whether an ancestor that recorded another identity ran in a clone of this repository all the same."""
    theirs = ancestor.repository or ""
    if repository.has(theirs):
        return repository.connect(remote, [base, theirs])
    if remote and remotes.look_up(repository.git, remote, _head_ref(ancestor), remotes.TIMEOUT):
        return repository.connect(remote, [base, _head_of(ancestor, repository, remote)])
    # Its commit is out of reach. What is left to decide is whether that is an error.
    if clone := _clone_of(ancestor, database):
        if clone.has(ours := _identity(repository, base)):
            return clone.is_shallow or clone.are_related([ours, theirs])
        return (clone.is_shallow or repository.is_shallow) and bool(_urls(clone) & _urls(repository))
    if remote:
        try:
            remotes.download(repository.git, remote, theirs)
        except GitError as error:
            if "not our ref" not in str(error) and "unadvertised object" not in str(error):
                raise
            return False
        return True
    if repository.is_shallow:
        raise GitError(
            f"{repository.root} is a shallow clone, so it cannot tell whether its dependency {ancestor.name} "
            "ran in the same repository. Start the workers with --remote, or run `git fetch --unshallow`."
        )
    return False


def _clone_of(ancestor: Task, database: Database) -> Repository | None:
    """The clone that it ran in, if that is on this machine."""
    for attempt in database.read(queries.with_history, ancestor).history[-1:]:
        if attempt.host == this_host() and attempt.checkout:
            clone = Repository.find_if_there(attempt.checkout)
            return clone if clone and clone.has(ancestor.repository or "") else None
    return None


def _urls(repository: Repository) -> set[str]:
    urls = [str(repository.root), *repository.git.config(r"^remote\..*\.url$").values()]
    return {url.removeprefix("file://").rstrip("/").removesuffix(".git").rstrip("/") for url in urls}
