"""Tasks and their rules. A function that takes a transaction first is one step inside it."""
