"""Tools for queues, plans, workers, budgets, landing, schedules and GitHub."""
