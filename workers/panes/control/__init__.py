"""Opening panes, typing into them, and keeping workers and agents going in them."""
