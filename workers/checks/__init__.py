"""Running copy, setup and check, and comparing a failure with that of the base.

runner                               runs them in one checkout; start here
checker, clean                       how a check goes on some commit, in a clean checkout
combined, recorded                   the checks of several tasks together, with the options that each ran with
keeping                              when an environment passes from run to run, and a setup is skipped
failures                             whether two failures are the same
task_env                             a task's variables, input files and result file
environment, installs, python_hook   pointing an editable install at the task's checkout
"""
