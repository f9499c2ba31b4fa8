"""Panes where a person can see them: in tmux, in a window, as a picture."""
