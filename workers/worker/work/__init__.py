"""The three kinds of work: a command, an agent and a Python function."""
