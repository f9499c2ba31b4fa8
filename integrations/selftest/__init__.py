"""`orchestra selftest`: runs real workers on random tasks, injects faults, and checks the guarantees.

Start at `run`. `workload` and `goal_workload` make the tasks, `chaos` kills and freezes each `child`,
and `checker` and `goal_checker` compare the outcome with the journal in `scratch`.
"""
