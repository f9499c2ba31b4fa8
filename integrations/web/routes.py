"""The page's files, its sign-in and its socket. The server's guard has checked Host and Origin."""

from pathlib import Path

from starlette.requests import HTTPConnection, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.websockets import WebSocket

from orchestra.errors import Unauthenticated
from orchestra.home import Home
from orchestra.integrations.server.guard import refusal
from orchestra.integrations.web import access
from orchestra.integrations.web.page_socket import PageSocket

_STATIC = Path(__file__).parent / "static"
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_PROTOCOL, _SESSION = "orchestra", "session."
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def _file_route(path: Path) -> Route:
    """Read at once, so that an upgrade on disk cannot give an old server a new page."""
    content = path.read_bytes()

    async def serve(_: Request) -> Response:
        return Response(content, headers=_HEADERS, media_type=_TYPES[path.suffix])

    return Route(f"/{path.relative_to(_STATIC).as_posix()}".removesuffix("index.html"), serve)


def _home(connection: HTTPConnection) -> Home:
    home: Home = connection.app.state.services.orchestra.home
    return home


def _sign_in(request: Request) -> Response:
    """The page keeps the session in its origin's storage. A cookie would go to every port of the host."""
    try:
        session = access.redeem(_home(request), request.headers.get("x-orchestra-link", ""))
    except Unauthenticated as error:
        return refusal(error)
    return JSONResponse({"ok": True, "session": session}, headers=_HEADERS | {"Cache-Control": "no-store"})


async def _socket(socket: WebSocket) -> None:
    # The protocols are the only header that a page can set on a socket. Proxies would log an address.
    offered = socket.scope.get("subprotocols", [])
    session = next((one.removeprefix(_SESSION) for one in offered if one.startswith(_SESSION)), "")
    # Accepted even to be refused, since a page cannot see why a handshake failed.
    await socket.accept(_PROTOCOL if _PROTOCOL in offered else None)
    pages: set[PageSocket] = socket.app.state.pages
    pages.add(page := PageSocket(socket, session))
    try:
        await page.serve()
    finally:
        pages.remove(page)


# A handler finds `services`, `notifier` and the open `pages` in `app.state`.
PAGE_ROUTES: list[BaseRoute] = [
    Route("/session", _sign_in, methods=["POST"]),
    WebSocketRoute("/socket", _socket),
    *(_file_route(path) for path in sorted(_STATIC.rglob("*")) if path.suffix in _TYPES),
]
