"""Pipelines: graphs of functions, commands, agents and approvals, written in Python."""
