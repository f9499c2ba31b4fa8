"""Git: the user's repository, and a private checkout for each attempt and each check."""

from orchestra.workers.git.branches import branch_name
from orchestra.workers.git.checkout import Checkout, Resume
from orchestra.workers.git.commit_rules import WorkRefused
from orchestra.workers.git.diffs import Diffstat
from orchestra.workers.git.merging import MergeConflict
from orchestra.workers.git.repository import Repository

__all__ = ["Checkout", "Diffstat", "MergeConflict", "Repository", "Resume", "WorkRefused", "branch_name"]
