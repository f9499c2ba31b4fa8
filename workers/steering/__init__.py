"""Opening panes, typing into them, and keeping runners and agents going in them."""
