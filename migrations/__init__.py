"""Alembic migrations. They only add, and one that was released never changes."""

HEAD = "0001"
