"""MCP: the relay that a client starts, and the session that the server runs for it."""
