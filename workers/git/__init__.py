"""Git for the runner: the user's repository, and one worktree for each attempt."""

from orchestra.workers.git.branches import branch_name
from orchestra.workers.git.diffs import Diffstat
from orchestra.workers.git.merging import MergeConflict
from orchestra.workers.git.repository import Repository
from orchestra.workers.git.worktree import Resume, Worktree

__all__ = ["Diffstat", "MergeConflict", "Repository", "Resume", "Worktree", "branch_name"]
