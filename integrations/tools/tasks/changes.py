"""The changes of a task or a goal, for the page: the files first, and their lines a page at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Annotated

from pydantic import Field

from orchestra.errors import InvalidInput, NotFound
from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import Natural, Positive, Reply, tool
from orchestra.integrations.tools.tasks.highlighting import Highlighter, changed_words
from orchestra.integrations.tools.tasks.page import cautions
from orchestra.org.authority import Right
from orchestra.queue import branches, queries, versions
from orchestra.queue.task import State, Task
from orchestra.store.engine import Transaction
from orchestra.workers.git import Repository, diffs, file_diffs
from orchestra.workers.git.command import Git, printable
from orchestra.workers.git.file_diffs import FileChange, Row
from orchestra.workers.worker import results

ObjectId = Annotated[str, Field(pattern="^[0-9a-f]{40}([0-9a-f]{24})?$")]

PAGE_ROWS = 100
_CONTEXT = 3
_MOST_CHOICES = 50
_ALL = slice(None)


@tool(None, Right.READ)
def list_changes(
    call: Call, task_id: str | None = None, goal_id: str | None = None, since_review: bool = False
) -> Reply:
    """Every file that a task or a goal changed. With `sinceReview`, what a task changed since the version
    that was sent back. Each file of a goal names its task, unless the goal's branch holds them all."""
    call.caller.require_person("Reviewing changes")
    if (task_id is None) == (goal_id is None) or (since_review and goal_id):
        raise InvalidInput("list_changes needs either taskId or goalId. sinceReview is for a task.")
    if goal_id is not None:
        return _of_goal(call, goal_id)
    task = call.database.read(call.task_with_history, task_id)
    change = results.change_of(task, None, call.cwd) if task.history else None
    if since_review:
        return _since_review(call, task, change)
    return _listed(change.repository, [(change.old, change.new, task)]) if change else {"files": []}


def _of_goal(call: Call, name: str) -> Reply:
    def load(tx: Transaction) -> tuple[list[Task], branches.Branch | None]:
        goal_id, tasks = call.goal(tx, name)
        return in_branch_order(tx, goal_id, tasks), branches.get(tx, goal_id)

    done, branch = call.database.read(load)
    if branch and branch.integrates and (whole := results.combined_change(done, call.cwd, branch)):
        return _listed(whole.repository, [(whole.old, whole.new, None)]) | {
            "old": whole.old,
            "new": whole.new,
        }
    if not (last := done and results.change_of(done[-1], None, call.cwd)):
        return {"files": []}
    parts = [(task.history[-1].start_commit or "", task.commit or "", task) for task in done]
    present = last.repository.git.sizes([commit for _, commit, _ in parts])
    missing = [task.name for _, commit, task in parts if commit not in present]
    return _listed(last.repository, [part for part in parts if part[1] in present]) | {"missing": missing}


def in_branch_order(tx: Transaction, goal_id: str, tasks: list[Task], part: slice = _ALL) -> list[Task]:
    """The done tasks that have a commit, with their history."""
    places = {one.task_seq: at for at, one in enumerate(branches.placed(tx, goal_id))}
    done = [task for task in tasks if task.state == State.DONE and task.commit]
    return queries.with_histories(tx, sorted(done, key=lambda task: places.get(task.seq, len(places)))[part])


def _since_review(call: Call, task: Task, change: results.Change | None) -> Reply:
    earlier = call.database.read(versions.reviewed, task)
    if not (earlier and (before := results.change_of(earlier, None, call.cwd))):
        raise NotFound(f"Task {task.name} has no earlier version to compare with.")
    if change is None and task.state != State.DONE:
        return {"files": []}
    # A task that ended with no commit has taken all of its change back.
    change = change or replace(before, new=before.old)
    old, conflicts = file_diffs.moved_onto(change.repository.git, before.old, before.new, change.old)
    listed = _listed(change.repository, [(old, change.new, task)])
    return listed | {"conflicts": list(map(printable, conflicts))}


def _listed(repository: Repository, parts: list[tuple[str, str, Task | None]]) -> Reply:
    git = repository.git
    # Saved work is known by its ref.
    pairs = [(old, repository.resolve(new) if new.startswith("refs/") else new) for old, new, _ in parts]
    found = [
        (file, task)
        for (_, _, task), changed in zip(parts, file_diffs.files(git, pairs), strict=True)
        for file in changed
    ]
    binary = [
        one for file, _ in found if file.insertions is None for one in (file.old_id, file.new_id) if one
    ]
    sizes = git.sizes(binary)
    order = {task and task.id: at for at, (_, _, task) in enumerate(parts)}
    found.sort(key=lambda one: (order[one[1] and one[1].id], _tree_order(one[0].path)))
    return {"repository": str(repository.root), "files": [_file_view(*one, sizes) for one in found]}


def _tree_order(path: str) -> tuple[list[str], str]:
    """A folder's own files come together, before those of its subfolders."""
    *folders, name = path.split("/")
    return folders, name


def _file_view(file: FileChange, task: Task | None, sizes: dict[str, int]) -> Reply:
    modes = {file.old_mode, file.new_mode} - {diffs.ABSENT}
    kind = "binary" if file.insertions is None else "symlink" if diffs.SYMLINK in modes else "text"
    if modes == {diffs.GITLINK}:
        kind = "submodule"
    elif diffs.GITLINK in modes:  # Only the side that is a file has lines.
        file = replace(file, old_id=None) if file.old_mode == diffs.GITLINK else replace(file, new_id=None)
    shown = views.view(file) | {
        "path": printable(file.path),
        "oldPath": printable(file.old_path),
        "kind": kind,
    }
    if kind == "binary":
        shown |= {"oldBytes": sizes.get(file.old_id or ""), "newBytes": sizes.get(file.new_id or "")}
    return shown | (_author_view(task) if task else {})


def _author_view(task: Task) -> Reply:
    return {"taskId": task.id, "taskName": task.name, **cautions(task)}


@dataclass(frozen=True)
class _File:
    aligned: file_diffs.Aligned
    # What shows at first: the indexes of rows, and between them the ranges that are folded away.
    shown: list[int | range]


@lru_cache(maxsize=16)
def _read(root: Path, old_id: str | None, new_id: str | None) -> _File:
    aligned = file_diffs.align(Git(root), old_id, new_id)
    return _File(aligned, list(_folded(aligned.rows)))


def _folded(rows: list[Row]) -> Iterator[int | range]:
    end = 0
    for is_changed, same in groupby(row.is_changed for row in rows):
        start, end = end, end + len(list(same))
        fold = range(start + _CONTEXT * (start > 0), end - _CONTEXT * (end < len(rows)))
        if is_changed or len(fold) <= _CONTEXT:
            yield from range(start, end)
        else:
            yield from (*range(start, fold.start), fold, *range(fold.stop, end))


@tool(None, Right.READ)
def read_changed_lines(
    call: Call,
    repository: str,
    path: str,
    old_id: ObjectId | None = None,
    new_id: ObjectId | None = None,
    page: Natural = 0,
    unfold: Annotated[list[Natural], Field(min_length=2, max_length=2)] | None = None,
) -> Reply:
    """A page of the rows of a file from list_changes. A row is a line that stayed, a line that was removed
    beside one that was added, or a `fold`, which is a range of rows. `unfold` reads a part of one."""
    call.caller.require_person("Reviewing changes")
    file = _read(call.path("repository", repository), old_id, new_id)
    aligned = file.aligned
    old, new = (Highlighter(call.services.lexer, path, side) for side in (aligned.old, aligned.new))

    def view(at: int | range) -> Reply:
        if isinstance(at, range):
            return {"fold": [at.start, at.stop], "heading": aligned.headings.get(at.stop + _CONTEXT, "")}
        row = aligned.rows[at]
        if not row.is_changed:
            return {"old": row.old, "new": row.new, "same": new.runs(row.new)}
        is_pair = row.old and row.new
        words = changed_words(aligned.old[row.old - 1], aligned.new[row.new - 1]) if is_pair else ((), ())
        unended = {"old": row.old == len(aligned.old), "new": row.new == len(aligned.new)}
        return {
            **({"old": row.old, "removed": old.runs(row.old, words[0])} if row.old else {}),
            **({"new": row.new, "added": new.runs(row.new, words[1])} if row.new else {}),
            **({"noLineEnd": unended} if any(unended.values()) else {}),
        }

    if unfold:
        return {"rows": list(map(view, range(len(aligned.rows))[unfold[0] : unfold[1]][:PAGE_ROWS]))}
    rows = file.shown[page * PAGE_ROWS : (page + 1) * PAGE_ROWS]
    return {"rows": list(map(view, rows)), "total": len(file.shown), "pageRows": PAGE_ROWS}


@tool(None, Right.READ)
def find_line_author(
    call: Call,
    goal_id: str,
    repository: str,
    old: ObjectId,
    new: ObjectId,
    path: str,
    line: Positive | None = None,
    removed: bool = False,
) -> Reply:
    """The task that wrote or removed a line of a goal's changes, and the line's place in that task's own.
    With no line, the last that changed the file. `choices` are all that did."""
    call.caller.require_person("Reviewing changes")
    git = Git(call.path("repository", repository))
    (files,) = file_diffs.files(git, [(old, new)])
    file = next((one for one in files if printable(one.path) == path), None)
    if file is None:
        raise NotFound(f"The file {path!r} is not among those changes.")
    origin = file_diffs.origin(git, old, new, file, line, removed) if line else None
    commits = dict.fromkeys(
        [*([origin.commit] if origin else []), *file_diffs.commits_of(git, old, new, file)]
    )

    def look(tx: Transaction) -> list[Task]:
        seqs = {one.commit: one.task_seq for one in branches.placed(tx, call.goal(tx, goal_id)[0])}
        if next(iter(commits), None) not in seqs:
            raise NotFound("The goal's branch has changed since these lines were loaded. Comment again.")
        wanted = [seqs[one] for one in commits if one in seqs][:_MOST_CHOICES]
        return sorted(queries.by_seqs(tx, wanted), key=lambda task: wanted.index(task.seq))

    choices = list(map(_author_view, call.database.read(look)))
    place = {"path": printable(origin.path), "line": origin.line} if origin else {}
    return {**choices[0], **place, "choices": choices}
