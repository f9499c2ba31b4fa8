"""Browser surfaces: a pane whose process drives one Chromium page, and prints what is on it."""
