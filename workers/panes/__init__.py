"""The pane host, which holds the ptys, and its client. Start at `client.py`."""
