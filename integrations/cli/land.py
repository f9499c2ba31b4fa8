"""Commands for landing a goal."""

import click

COMMANDS: list[click.Command] = []
