"""Which rows have had their time. Each deletion takes one small batch, and is repeated until none is left."""
