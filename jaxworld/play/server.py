"""The page's files and one WebSocket for each tab, on loopback only."""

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

from jaxworld.errors import JaxworldValueError
from jaxworld.play.clock import Clock
from jaxworld.play.messages import MAX_MESSAGE_BYTES
from jaxworld.play.tabs import Tab

LOOPBACK, USUAL_PORT = "127.0.0.1", 8035
MOST_TABS = 32

_PAGE = Path(__file__).parent / "page"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# Any port will do, as a tunnel may change it. Any other name could be one that a hostile site points here.
_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_MOST_UNSENT = 256  # messages for a tab; one that reads none of them is dropped
_MOST_BACKLOG = 64  # messages for the game; past this, tabs are not read from
_HEARTBEAT = 20.0  # seconds


def listen(port: int | None) -> socket.socket:
    """By default on the usual port or, if that is in use, on any."""
    try:
        return socket.create_server((LOOPBACK, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return listen(0)
        cause = "it is in use" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0)
        raise JaxworldValueError(
            f"cannot listen on port {port}: {cause}. Choose another, or leave --port out."
        ) from None


@contextlib.contextmanager
def serving(clock: Clock, listener: socket.socket) -> Iterator[str]:
    """Serves from a thread of its own, and yields the page's address, which holds the token that lets one play."""
    token = secrets.token_urlsafe(24)
    site, loop = _Site(clock, token), asyncio.new_event_loop()
    app = web.Application(middlewares=[_only_own_page])
    app.add_routes([web.get("/socket", site.connect), web.get("/{name:[^/]*}", site.file)])
    app.on_shutdown.append(site.close_tabs)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    thread = threading.Thread(target=loop.run_forever, daemon=True)

    async def start() -> None:
        await runner.setup()
        await web.SockSite(runner, listener).start()

    thread.start()
    try:
        asyncio.run_coroutine_threadsafe(start(), loop).result()
        yield f"http://{LOOPBACK}:{listener.getsockname()[1]}/?token={token}"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@web.middleware
async def _only_own_page(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    """A browser names the site that a request comes from. A program names none, and needs the token all the same."""
    host = request.headers.get("Host", "")
    if not _HOST.fullmatch(host):
        raise web.HTTPForbidden(text="This server answers only as localhost or 127.0.0.1.")
    if request.headers.get("Origin", f"http://{host}").lower() != f"http://{host}".lower():
        raise web.HTTPForbidden(text="This server answers only its own page.")
    return await handler(request)


class _Site:
    def __init__(self, clock: Clock, token: str) -> None:
        self._clock, self._token = clock, token
        self._files = {file.name: file for file in _PAGE.iterdir() if file.suffix in _TYPES}
        self._sockets: set[web.WebSocketResponse] = set()

    async def file(self, request: web.Request) -> web.Response:
        if (file := self._files.get(request.match_info["name"] or "index.html")) is None:
            raise web.HTTPNotFound
        if file.suffix == ".html":  # the page's parts are the same for everybody
            self._check_token(request)
        return web.Response(body=file.read_bytes(), content_type=_TYPES[file.suffix], charset="utf-8", headers=_HEADERS)

    async def connect(self, request: web.Request) -> web.WebSocketResponse:
        self._check_token(request)
        if len(self._sockets) >= MOST_TABS:
            raise web.HTTPServiceUnavailable(text=f"{MOST_TABS} tabs are open already.")
        # Deflating a frame takes longer than drawing it.
        link = web.WebSocketResponse(timeout=1, heartbeat=_HEARTBEAT, compress=False, max_msg_size=MAX_MESSAGE_BYTES)
        await link.prepare(request)
        loop = asyncio.get_running_loop()
        outbox: asyncio.Queue[str | bytes] = asyncio.Queue()

        def enqueue(data: str | bytes) -> None:
            if outbox.qsize() < _MOST_UNSENT:
                outbox.put_nowait(data)
            elif request.transport:
                request.transport.abort()

        def send(data: str | bytes) -> None:
            with contextlib.suppress(RuntimeError):  # the server has stopped
                loop.call_soon_threadsafe(enqueue, data)

        tab, writer = Tab(send), asyncio.create_task(_write(link, outbox))
        self._sockets.add(link)
        self._clock.enter(tab)
        try:
            async for message in link:
                if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                    self._clock.hear(tab, message.data)
                while self._clock.backlog > _MOST_BACKLOG:
                    await asyncio.sleep(0.01)
        finally:
            writer.cancel()
            self._sockets.remove(link)
            self._clock.leave(tab)
        return link

    def _check_token(self, request: web.Request) -> None:
        """It is not a cookie, which a browser would also give to other users' servers on this machine."""
        if not secrets.compare_digest(request.query.get("token", "").encode(errors="replace"), self._token.encode()):
            raise web.HTTPForbidden(text="Open the whole address that `jaxworld play` printed, with its token.")

    async def close_tabs(self, _: web.Application) -> None:
        await asyncio.gather(*(link.close(code=WSCloseCode.GOING_AWAY, drain=False) for link in list(self._sockets)))


async def _write(link: web.WebSocketResponse, outbox: asyncio.Queue[str | bytes]) -> None:
    with contextlib.suppress(ConnectionError):
        while True:
            data = await outbox.get()
            await (link.send_str(data) if isinstance(data, str) else link.send_bytes(data))
