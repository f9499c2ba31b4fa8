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
from orchestra.integrations.web.visit import Visit

_STATIC = Path(__file__).parent / "static"
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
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


def _cookie_name(connection: HTTPConnection) -> str:
    """Browsers share cookies between ports, and two homes must not overwrite each other's."""
    return f"orchestra-{connection.url.port or 0}"


def _sign_in(request: Request) -> Response:
    try:
        session = access.redeem(_home(request), request.headers.get("x-orchestra-link", ""))
    except Unauthenticated as error:
        return refusal(error)
    response = JSONResponse({"ok": True}, headers=_HEADERS)
    response.set_cookie(
        _cookie_name(request),
        session,
        max_age=access.SESSION_SECONDS,
        path="/socket",
        secure=request.headers.get("origin", "").startswith("https:"),
        httponly=True,
        samesite="strict",
    )
    return response


async def _socket(socket: WebSocket) -> None:
    await Visit(socket, socket.cookies.get(_cookie_name(socket), "")).serve()


# A handler finds `services` and `bells` in `app.state`.
PAGE_ROUTES: list[BaseRoute] = [
    Route("/session", _sign_in, methods=["POST"]),
    WebSocketRoute("/socket", _socket),
    *(_file_route(path) for path in sorted(_STATIC.rglob("*")) if path.suffix in _TYPES),
]
