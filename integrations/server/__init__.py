"""The server: it serves the tools and runs the chores, and keeps nothing that a restart would lose."""
