"""`orchestra selftest`."""

from orchestra.integrations.cli.base import Client, command


@command()
def selftest(client: Client) -> int:
    """Crash its own workers at random, then check that every promise held."""
    raise NotImplementedError
