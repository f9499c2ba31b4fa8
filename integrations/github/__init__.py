"""Labelled issues and failed CI become tasks, and finished tasks become draft pull requests, once each.

passes                  one ingest or sync of each repository; start here
watch, status, opt_in   passes and workers in one process; where things stand; `github init`
settings, site          which repositories opted in, and one of them during a pass
checkout                its clone
issues, ci, follow_ups  the sources of tasks; `intake` queues them, and `trust` says whose word counts
publish, goals, judge   from an accepted commit to a pull request
report, wording         the status label and comment, and all the text that we write
untrusted               other people's text, on its way in and out
jobs, outbox, lease     what is remembered
api, records, errors    GitHub's operations, replies and failures
transport, routes       the one use of PyGithub, and all that it may ask for
token, quota            with what, and how often
"""
