"""Commands for setting up and checking a machine."""

import click

COMMANDS: list[click.Command] = []
