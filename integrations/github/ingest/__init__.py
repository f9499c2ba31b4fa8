"""Turning issues, failed CI and reviews into tasks."""
