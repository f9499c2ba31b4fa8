"""How a tool is defined and called, and who may call it."""
