"""Git: the user's repository, and a private checkout for each attempt and each check.

command, config                      run git, and read the user's settings
repository                           the user's repository, with branches, diffs, durability, remotes and lfs
merging, additions                   merge without a checkout, keeping lines that both sides added
landing, user_commits                move the user's branch, with commits made as the user would make them
checkout                             a private checkout, from creation to removal; start here
  run_folder, manifest, upgrade      its folder, and its progress on disk
  git_folders, copying, submodules   what is put in it
  reuse, stamps, kept                how its files pass from task to task, and what stays with them
  final_state, task_git, snapshot    what the task left in it, read through untrusted_files
  scrubbing, secrets, commit_rules   what is kept out of a commit
  work                               the task's commit
"""

from orchestra.workers.git.branches import branch_name
from orchestra.workers.git.checkout import Checkout, Resume
from orchestra.workers.git.commit_rules import WorkRefused
from orchestra.workers.git.diffs import Diffstat
from orchestra.workers.git.merging import MergeConflict
from orchestra.workers.git.repository import Repository

__all__ = ["Checkout", "Diffstat", "MergeConflict", "Repository", "Resume", "WorkRefused", "branch_name"]
