"""Tools for the installation: its settings, its database and its maintenance."""
