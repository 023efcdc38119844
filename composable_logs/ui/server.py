"""The HTTP server: it hands out the page, and passes its questions to a viewer."""

import json
import re
import socket
from urllib.parse import urlsplit

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from composable_logs.core.errors import LoggingError
from composable_logs.ui.page import assets, served_page
from composable_logs.ui.viewer import Viewer

HOST = "127.0.0.1"
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_MOST_BYTES = 16 << 20
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class _LoopbackOnly:
    """Middleware that refuses what a page of another site could have a browser send here.

    Such a site may point its own name at 127.0.0.1, so the name in `Host` counts too.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        if _LOOPBACK.fullmatch(host) and (origin is None or urlsplit(origin).netloc == host):
            await self._app(scope, receive, send)
        else:
            refusal = "The viewer answers only its own page, at localhost or 127.0.0.1."
            await PlainTextResponse(refusal, 403)(scope, receive, send)


def application(viewer: Viewer) -> Starlette:
    """No address names a file: the page's own are in memory, and runs are asked for by name."""
    page, files = served_page(), assets()

    async def home(_: Request) -> Response:
        return HTMLResponse(page, headers=_HEADERS)

    async def static(request: Request) -> Response:
        if (found := files.get(request.path_params["name"])) is None:
            return PlainTextResponse("Not Found", 404)
        return Response(found[0], media_type=found[1], headers=_HEADERS)

    async def ask(request: Request) -> Response:
        if int(request.headers.get("content-length", _MOST_BYTES + 1)) > _MOST_BYTES:
            return PlainTextResponse(f"A question has a length of up to {_MOST_BYTES} bytes.", 413)
        topic, body = request.path_params["topic"], await request.body()
        return await run_in_threadpool(_answer, viewer, topic, body)

    routes = [
        Route("/", home),
        Route("/static/{name}", static),
        Route("/ask/{topic}", ask, methods=["POST"]),
    ]
    return Starlette(routes=routes, middleware=[Middleware(_LoopbackOnly)])


def _answer(viewer: Viewer, topic: str, body: bytes) -> Response:
    try:
        answer, status = viewer.answer(topic, json.loads(body)), 200
    except (LoggingError, OSError, json.JSONDecodeError, UnicodeDecodeError) as error:
        answer, status = {"error": str(error)}, 400
    text = json.dumps(answer, allow_nan=False, separators=(",", ":"))
    return Response(text, status, _HEADERS, "application/json")


def listen(ports: range) -> socket.socket:
    """On the first of the ports that is free."""
    for port in ports:
        try:
            return socket.create_server((HOST, port))
        except OSError as error:
            reason = error.strerror
    raise LoggingError(f"cannot listen on port {ports[0]}: {reason}. Give another with --port")


def serve(app: Starlette, listener: socket.socket) -> None:
    """Until the process is interrupted."""
    config = uvicorn.Config(
        app, log_level="warning", lifespan="off", ws="none", timeout_graceful_shutdown=1
    )
    uvicorn.Server(config).run([listener])
