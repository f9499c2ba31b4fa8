"""The steps that `attempt.py` lists. Each reads and adds to the `AttemptState` of `state`.

start      begin, find_start; `base` and `earlier_work` find the commits to start from
checkout   check_out, set_up, do_work, commit
verify     check, merge
"""
