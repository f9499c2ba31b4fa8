"""Supervising processes, daemons and what a slot holds on its machine. Nothing here knows the queue."""
