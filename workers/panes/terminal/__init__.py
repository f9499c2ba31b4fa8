"""Terminal emulation. Start at `terminal.py`, which feeds a pane's output to a screen.

`pyte_screen` is the emulator, built on `pyte_fixes` and `grid`. With the extra `fast`, its subclass in
`ghostty_screen` lets libghostty draw the cells. Everything else is the same for both.
"""
