"""Everything that runs a process."""
