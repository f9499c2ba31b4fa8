"""The server: it serves the tools and runs maintenance, and keeps nothing that a restart would lose."""
