"""Reading agents' replies aloud."""
