"""Reading a plan: our own TOML, JSON and Markdown, and the task lists of other tools.

`detect` picks a list's format. Each format's module gives a `TaskList`, and `source` makes that a plan.
"""
