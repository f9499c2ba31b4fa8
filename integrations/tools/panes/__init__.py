"""Tools for panes, tabs and workspaces."""
