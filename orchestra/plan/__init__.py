"""Plans: graphs of tasks, written in a file. They are submitted from `workers`, which can ask git."""

DEFAULTS_FILE = "orchestra.toml"
