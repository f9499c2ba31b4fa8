"""Turning finished tasks into draft pull requests."""
