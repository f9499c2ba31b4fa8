"""Windows, tabs and panes, as data. Their processes are the pane host's."""
