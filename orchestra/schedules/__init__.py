"""Schedules: when they tick, and what is stored of them. They are ticked from `workers`."""
