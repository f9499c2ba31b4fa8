"""The database: its schema, its transactions, and what is particular to each engine."""
