"""Claim, prepare, run, check, settle."""
