"""Recording the relay's early replies: `python -m orchestra.integrations.mcp.record_replies`."""

import json
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_MODERN_VERSION, MODERN_PROTOCOL_VERSIONS

from orchestra.home import Home
from orchestra.integrations.caller_context import CallerContext
from orchestra.integrations.mcp.early_replies import CAPABILITIES_KEY, RECORDING, VERSION_KEY
from orchestra.integrations.server_connection import greet
from orchestra.integrations.tools.core import sets
from orchestra.workers.process.daemon import SERVER


def record(home: Home) -> str:
    """What a server with the default settings tells the root token."""

    def tools(**options: object) -> list[dict[str, Any]]:
        listed = _open_session(home, LATEST_MODERN_VERSION, **options)["tools/list"]["tools"]
        return sorted(listed, key=lambda tool: tool["name"])

    def names(**options: object) -> str:
        return " ".join(tool["name"] for tool in tools(**options))

    results = {
        one: _open_session(home, one) for one in (*HANDSHAKE_PROTOCOL_VERSIONS, *MODERN_PROTOCOL_VERSIONS)
    }
    for of_version in results.values():
        of_version["tools/list"]["tools"] = []
        if "initialize" in of_version:
            # The relay sends this notice if the server turns out to have other tools.
            of_version["initialize"]["capabilities"]["tools"]["listChanged"] = True
    recorded = {
        "results": results,
        "offered": {"": names(), **{choice: names(tools=[choice]) for choice in sets.CHOICES}},
        "readOnly": names(tools=[sets.ALL], readOnly=True),
    }
    # A line for each tool, so that a change to one is a change to its line.
    lines = ",\n".join(map(json.dumps, tools(tools=[sets.ALL])))
    return f'{json.dumps(recorded, indent=1)[:-2]},\n "tools": [\n{lines}\n]}}\n'


def _open_session(home: Home, version: str, **options: object) -> dict[str, Any]:
    """The results of a client's first two requests, by method."""
    requests: dict[str, object]
    if version in MODERN_PROTOCOL_VERSIONS:
        stated = {"_meta": {VERSION_KEY: version, CAPABILITIES_KEY: {}}}
        requests = {"server/discover": stated, "tools/list": stated}
    else:
        about = {"name": "recorder", "version": "1"}
        hello = {"protocolVersion": version, "capabilities": {}, "clientInfo": about}
        requests = {"initialize": hello, "tools/list": {}}
    context = CallerContext(home.root_token(), "/", {})
    with closing(greet(home, SERVER.connect(home), context, "mcp", **options)) as server:
        return {
            method: server.ask({"jsonrpc": "2.0", "id": method, "method": method, "params": params})["result"]
            for method, params in requests.items()
        }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        home = Home(folder, Path(folder, "orchestra.db"))
        try:
            RECORDING.write_text(record(home), encoding="utf-8")
        finally:
            SERVER.stop(home)


if __name__ == "__main__":
    main()
