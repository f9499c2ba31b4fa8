"""Commands for the page in the browser."""

import click

COMMANDS: list[click.Command] = []
