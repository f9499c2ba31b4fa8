"""MCP over Streamable HTTP. The URL takes the relay's flags: `/mcp?tools=manager&readOnly=true&as=NAME`."""

import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import cast

import anyio
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from orchestra.errors import InvalidInput, OrchestraError, Unauthenticated
from orchestra.integrations.caller_context import CallerContext
from orchestra.integrations.mcp.service import Context, Service
from orchestra.integrations.server.connection import Connection
from orchestra.integrations.server.guard import refusal
from orchestra.integrations.server.notifier import Notifier
from orchestra.integrations.tools.core import sets
from orchestra.integrations.tools.core.call import Services
from orchestra.integrations.tools.core.identity import McpClient
from orchestra.org import tokens

# The SDK's 4 MiB is too little for a plan that is sent inline.
_LARGEST_BODY = 64 * 1024 * 1024


class Endpoint:
    def __init__(self, services: Services, sessions: StreamableHTTPSessionManager) -> None:
        self._services = services
        self._sessions = sessions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, services = Request(scope), self._services
        try:
            token = _bearer(request)
            await anyio.to_thread.run_sync(
                services.orchestra.database.read, tokens.authenticate, services.root_token, token
            )
            # The server's own environment is scrubbed when it starts.
            connection = Connection(
                services, CallerContext(token, "/", dict(os.environ)), _client_of(request)
            )
        except OrchestraError as error:
            await refusal(error)(scope, receive, send)
            return
        # By this the SDK keeps a session to the token that opened it.
        owner = AccessToken(token="", client_id=hashlib.sha256(token.encode()).hexdigest(), scopes=[])
        known = {**scope, "user": AuthenticatedUser(owner), "orchestra": connection}
        await self._sessions.handle_request(known, receive, send)


@asynccontextmanager
async def running(services: Services, notifier: Notifier) -> AsyncIterator[Endpoint]:
    async with anyio.create_task_group() as jobs:
        service = Service(_connection_of, notifier, jobs)
        sessions = StreamableHTTPSessionManager(service, max_request_body_size=_LARGEST_BODY)
        async with sessions.run():
            yield Endpoint(services, sessions)
        jobs.cancel_scope.cancel()


def _connection_of(context: Context) -> Connection:
    return cast(Connection, cast(Request, context.request).scope["orchestra"])


def _bearer(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise Unauthenticated("Send `Authorization: Bearer TOKEN`. mint_token makes one.")
    return token.strip()


def _client_of(request: Request) -> McpClient:
    query = request.query_params
    read_only = query.get("readOnly", "false")
    if query.keys() - {"tools", "as", "readOnly"} or read_only not in ("true", "false"):
        raise InvalidInput("The URL takes only tools=SET,..., as=NAME and readOnly=true.")
    chosen = sets.parse(query["tools"]) if "tools" in query else ()
    return McpClient(query.get("as", "http"), read_only == "true", chosen)
