"""Claiming tasks and running them.

worker, slot, heartbeat   a worker has slots; each claims a task, runs it and records the result
attempt                   the steps of one attempt in order, and its outcome; `steps/` has each step
work/                     what an attempt runs: a command, an agent, its reviewer or a Python function
executor, recovery        an attempt's folder, and saving its work, also after its worker has died
options, task_options     how the worker was asked to run, and the options that a task gets from that
accounts                  the agent, account and price that a worker offers for a task
output, results, disk     where output goes, reading logs and diffs, and pausing on a full disk
pool                      workers in panes, which the server starts and restarts
"""
