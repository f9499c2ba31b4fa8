"""The HTTP app: MCP and the page, each only if it is turned on, behind one guard."""

import contextlib
import socket
from collections.abc import AsyncIterator, Iterator

import anyio
import uvicorn
from starlette.applications import Starlette
from starlette.routing import Route

from orchestra import limits
from orchestra.config import load as load_settings
from orchestra.config.sections import Http
from orchestra.errors import InvalidInput
from orchestra.integrations.server.guard import Guard
from orchestra.integrations.server.loading import load
from orchestra.integrations.server.notifier import Notifier
from orchestra.integrations.tools.core.call import Services
from orchestra.integrations.web.routes import PAGE_ROUTES


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The signals are the main loop's."""
        yield


@contextlib.asynccontextmanager
async def serving(
    services: Services, notifier: Notifier, settings: Http, listener: socket.socket
) -> AsyncIterator[None]:
    async with contextlib.AsyncExitStack() as stack:
        routes = list(PAGE_ROUTES) if settings.page else []
        if settings.enabled:
            endpoint = await load("orchestra.integrations.mcp.endpoint")
            routes.insert(
                0, Route("/mcp", await stack.enter_async_context(endpoint.running(services, notifier)))
            )
        app = Starlette(routes=routes)
        app.state.services, app.state.notifier, app.state.pages = services, notifier, set()
        config = uvicorn.Config(
            Guard(app, (settings.host, *settings.allowed_hosts)),
            lifespan="off",
            limit_concurrency=limits.CONNECTIONS,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=1,
        )
        server = _Uvicorn(config)
        jobs = await stack.enter_async_context(anyio.create_task_group())
        jobs.start_soon(server.serve, [listener])
        yield
        # A page that is only disconnected would wait for the server to come back.
        with contextlib.suppress(InvalidInput, OSError), anyio.move_on_after(1):
            for page in () if load_settings(services.orchestra.home).http.page else list(app.state.pages):
                await page.sign_out()
        server.should_exit = True
