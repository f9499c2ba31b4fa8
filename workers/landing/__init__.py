"""Delivering a goal's commits to a branch.

choice     which tasks land, and why the others do not
checks     the setups and checks that the combination must pass
delivery   merge, check, fast-forward; start here
"""
