"""The Host and Origin check, which keeps other sites' pages from using the server through a browser."""

from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from orchestra.errors import Forbidden, InvalidInput, OrchestraError, Unauthenticated
from orchestra.integrations.tools.core.dispatch import failure

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_STATUSES = {Unauthenticated: 401, Forbidden: 403, InvalidInput: 400}


class Guard:
    """Middleware for requests and WebSockets alike."""

    def __init__(self, app: ASGIApp, hosts: Collection[str] = ()) -> None:
        self._app = app
        self._hosts = hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            check(Headers(scope=scope), self._hosts)
        except Forbidden as error:
            if scope["type"] == "websocket":
                await send({"type": "websocket.close", "code": 1008})
            else:
                await refusal(error)(scope, receive, send)
            return
        await self._app(scope, receive, send)


def check(headers: Headers, hosts: Collection[str] = ()) -> None:
    """The Host must be loopback's or one of `hosts`. An Origin must be that same host and port."""
    host = headers.get("host", "").lower()
    if _name_in(host) not in {*_LOOPBACK, *(_name_in(one) or one.lower() for one in hosts)} or "@" in host:
        raise Forbidden("This Host is not accepted. Add its name to the setting http.allowed_hosts.")
    if "origin" in headers and headers["origin"].lower() not in (f"http://{host}", f"https://{host}"):
        raise Forbidden("Pages from another Origin may not use this server.")


def _name_in(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None


def refusal(error: OrchestraError) -> JSONResponse:
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 503)
    return JSONResponse(failure(error), status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)
