"""The HTTP server: the page's files, and one WebSocket for each tab. It listens on loopback only."""

import asyncio
import contextlib
import errno
import os
import re
import secrets
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

from aiohttp import WSCloseCode, WSMsgType, web

from jaxworld.errors import JaxworldError
from jaxworld.play.inbox import InboxThread
from jaxworld.play.messages import MAX_MESSAGE_BYTES
from jaxworld.play.tabs import Tab

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 8035
MAX_TABS = 32

_PAGE_FOLDER = Path(__file__).parent / "page"
_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# Any port is allowed, as a tunnel may change it. Any other host name could be a DNS rebinding attack.
_ALLOWED_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_MAX_OUTBOX = 256  # messages for one tab; a tab that lets more pile up is disconnected
_MAX_BACKLOG = 64  # messages for the game thread; past this, the server stops reading from tabs
_HEARTBEAT_SECONDS = 20.0


def listen(port: int | None) -> socket.socket:
    """Opens the server's socket. With None, it takes the default port or, if that is in use, any free one."""
    try:
        return socket.create_server((LOOPBACK, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return listen(0)
        cause = "it is in use" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0)
        raise JaxworldError(f"cannot listen on port {port}: {cause}. Choose another, or leave --port out.") from None


@contextlib.contextmanager
def serve(game_loop: InboxThread, listener: socket.socket) -> Iterator[str]:
    """Serves from a background thread, and yields the page's URL, which holds the access token."""
    token = secrets.token_urlsafe(24)
    routes = _Routes(game_loop, token)
    app = web.Application(middlewares=[_check_host_and_origin])
    app.add_routes([web.get("/socket", routes.serve_websocket), web.get("/{name:[^/]*}", routes.serve_file)])
    app.on_shutdown.append(routes.close_websockets)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    event_loop = asyncio.new_event_loop()
    thread = threading.Thread(target=event_loop.run_forever, daemon=True)

    async def start() -> None:
        await runner.setup()
        await web.SockSite(runner, listener).start()

    thread.start()
    try:
        asyncio.run_coroutine_threadsafe(start(), event_loop).result()
        yield f"http://{LOOPBACK}:{listener.getsockname()[1]}/?token={token}"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), event_loop).result()
        event_loop.call_soon_threadsafe(event_loop.stop)
        thread.join()
        event_loop.close()


@web.middleware
async def _check_host_and_origin(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    """Refuses requests from other sites. A client that is not a browser sends no Origin, but still needs the token."""
    host = request.headers.get("Host", "")
    if not _ALLOWED_HOST.fullmatch(host):
        raise web.HTTPForbidden(text="This server answers only as localhost or 127.0.0.1.")
    own_origin = f"http://{host}".lower()
    if request.headers.get("Origin", own_origin).lower() != own_origin:
        raise web.HTTPForbidden(text="This server answers only its own page.")
    return await handler(request)


class _Routes:
    def __init__(self, game_loop: InboxThread, token: str) -> None:
        self._game_loop = game_loop
        self._token = token
        self._files = {file.name: file for file in _PAGE_FOLDER.iterdir() if file.suffix in _CONTENT_TYPES}
        self._websockets: set[web.WebSocketResponse] = set()

    async def serve_file(self, request: web.Request) -> web.Response:
        file = self._files.get(request.match_info["name"] or self._game_loop.page)
        if file is None:
            raise web.HTTPNotFound
        if file.suffix == ".html":  # scripts and styles are the same for everybody, and need no token
            self._check_token(request)
        content_type = _CONTENT_TYPES[file.suffix]
        return web.Response(
            body=file.read_bytes(), content_type=content_type, charset="utf-8", headers=_SECURITY_HEADERS
        )

    async def serve_websocket(self, request: web.Request) -> web.WebSocketResponse:
        self._check_token(request)
        if len(self._websockets) >= MAX_TABS:
            raise web.HTTPServiceUnavailable(text=f"{MAX_TABS} tabs are open already.")
        # Compressing a frame would take longer than rendering it.
        websocket = web.WebSocketResponse(
            timeout=1, heartbeat=_HEARTBEAT_SECONDS, compress=False, max_msg_size=MAX_MESSAGE_BYTES
        )
        await websocket.prepare(request)
        event_loop = asyncio.get_running_loop()
        outbox: asyncio.Queue[str | bytes] = asyncio.Queue()

        def enqueue(data: str | bytes) -> None:
            if outbox.qsize() < _MAX_OUTBOX:
                outbox.put_nowait(data)
            elif request.transport:
                request.transport.abort()

        def send_from_any_thread(data: str | bytes) -> None:
            with contextlib.suppress(RuntimeError):  # the server has stopped
                event_loop.call_soon_threadsafe(enqueue, data)

        tab = Tab(send_from_any_thread)
        sender = asyncio.create_task(_send_outbox(websocket, outbox))
        self._websockets.add(websocket)
        self._game_loop.add_tab(tab)
        try:
            async for message in websocket:
                if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                    self._game_loop.receive(tab, message.data)
                while self._game_loop.backlog > _MAX_BACKLOG:
                    await asyncio.sleep(0.01)
        finally:
            sender.cancel()
            self._websockets.remove(websocket)
            self._game_loop.remove_tab(tab)
        return websocket

    async def close_websockets(self, _: web.Application) -> None:
        closing = [websocket.close(code=WSCloseCode.GOING_AWAY, drain=False) for websocket in self._websockets]
        await asyncio.gather(*closing)

    def _check_token(self, request: web.Request) -> None:
        """The token is in the URL, since a browser would also send a cookie to other users' servers on this machine."""
        token = request.query.get("token", "")
        if not secrets.compare_digest(token.encode(errors="replace"), self._token.encode()):
            raise web.HTTPForbidden(text="Open the whole address that `jaxworld play` printed, with its token.")


async def _send_outbox(websocket: web.WebSocketResponse, outbox: asyncio.Queue[str | bytes]) -> None:
    with contextlib.suppress(ConnectionError):
        while True:
            data = await outbox.get()
            if isinstance(data, str):
                await websocket.send_str(data)
            else:
                await websocket.send_bytes(data)
