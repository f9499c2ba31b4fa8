"""The `orchestra` command."""

import sys

from orchestra.lazy import pause_gc

_RELAY_FLAGS = {"--db": "database", "--tools": "tools", "--as": "name"}
_RELAY_SWITCHES = ("--read-only", "--channel")


def main() -> None:
    # Every agent starts a relay, so the usual forms of that command go around click and its import.
    valued = [argument for argument in sys.argv[2:] if argument not in _RELAY_SWITCHES]
    if sys.argv[1:2] == ["mcp"] and (options := _relay_options(valued)) is not None:
        from orchestra.integrations.mcp import relay

        sys.exit(relay.main(read_only="--read-only" in sys.argv, channel="--channel" in sys.argv, **options))

    pause_gc()
    from orchestra.integrations.cli import signals
    from orchestra.integrations.cli.main import cli

    signals.never_drop_an_interrupt()
    cli(prog_name="orchestra")


def _relay_options(arguments: list[str]) -> dict[str, str] | None:
    flags, values = arguments[::2], arguments[1::2]
    if len(flags) != len(values) or not all(flag in _RELAY_FLAGS for flag in flags):
        return None
    return {_RELAY_FLAGS[flag]: value for flag, value in zip(flags, values, strict=True)}


if __name__ == "__main__":
    main()
