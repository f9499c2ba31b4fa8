"""Setting up a repository, and checking a machine: `orchestra init` and `orchestra doctor`."""
