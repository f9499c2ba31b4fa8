"""Each operation, once: its typed arguments, the right that it needs, and a few lines that call down.

MCP, `orchestra call` and the CLI all go through `dispatch.invoke`.
"""
