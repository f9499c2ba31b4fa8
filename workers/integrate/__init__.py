"""A goal's branch, and landing it on the user's.

replay       a list of tasks' changes, put on another commit; and which of them have landed
goal_branch  keeping the branch on top of its base
merge        one task's way through the merge queue
choice       which tasks land, and why the others do not
land         replay, check, fast-forward
messages     what each commit says
"""
