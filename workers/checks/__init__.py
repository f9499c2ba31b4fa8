"""Running copy, setup and check, and comparing a failure with the base."""
