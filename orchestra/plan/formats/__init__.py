"""Reading a plan from TOML, JSON or Markdown."""
