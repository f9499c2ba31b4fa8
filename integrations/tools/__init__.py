"""Each operation, once: its typed arguments, the right that it needs, and a few lines that call down.

MCP, the page, `orchestra call` and the CLI all go through `core.dispatch.invoke`. The other four packages
hold the tools, and every module in them is found by itself.
"""
