"""Running commands in a pane's shell, in plain sight."""
