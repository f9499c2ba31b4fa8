import pytest

from orchestra.workers.git.landing import Branch

from support import git


@pytest.mark.parametrize(
    ("setting", "value"), [("pull.twohead", "ours"), ("branch.a=b.mergeOptions", "--strategy=ours")]
)
def test_the_users_merge_settings_do_not_change_what_lands(repo, repository, side, setting, value):
    git(repo, "switch", "-qc", "a=b")
    git(repo, "config", setting, value)
    assert Branch.look_up(repository, "a=b").fast_forward(side) == repo
    assert (git(repo, "rev-parse", "HEAD"), (repo / "a.txt").read_text()) == (side, "side\n")
