"""Labelled issues and failed CI become tasks, and finished tasks become draft pull requests, once each.

sync                    one ingest or sync of each repository; start here
client/                 GitHub's API: operations, replies, the token and the quota
ingest/                 issues, failed CI and reviews become tasks
publish/                an accepted commit is reviewed, pushed and opened as a pull request
watch, status, opt_in   syncs and workers in one process; where things stand; `github init`
settings, repo_sync     which repositories opted in, and one of them during a sync
checkout                its clone
jobs, lease             what is remembered
templates, untrusted    the text that we write, and other people's text on its way in and out
"""
