"""Talking to GitHub's API."""
