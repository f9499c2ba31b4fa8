"""Run fleets of coding agents from a durable job queue."""
