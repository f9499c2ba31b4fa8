"""Labelled issues and failed CI runs become tasks, and finished tasks become draft pull requests.

sync                    runs one ingest or sync on each repository; start here
repo_sync               the state of one repository during that run
client/                 GitHub's API: requests, replies, the token and rate limits
ingest/                 turns issues, failed CI runs and reviews into tasks
publish/                reviews and pushes a task's commit, opens its pull request, and keeps that mergeable
stacks                  where a pull request goes that builds on another
watch, status, opt_in   `github watch`, `github status` and `github init`
permissions             what the token may not do, for `github init` and `doctor`
settings, clone         which repositories opted in, and the user's clone of each
jobs, outbox            what the database records: each piece of work, and each write to GitHub
task_state              what a job takes over from its task and subtasks
templates, untrusted    the text that we write, and the escaping of other people's text
"""
