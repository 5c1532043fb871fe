"""A TCP proxy with a delay in each direction, between two ports on loopback."""

import asyncio
import contextlib
import threading


@contextlib.contextmanager
def delayed(port, seconds):
    """Yields a port that leads to `port`."""
    loop = asyncio.new_event_loop()

    async def forward(reader, writer):
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(2**16):
                loop.call_later(seconds, writer.write, data)
        loop.call_later(seconds, writer.close)

    async def connect(client_reader, client_writer):
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(forward(client_reader, server_writer), forward(server_reader, client_writer))

    async def stop():
        server.close()
        await asyncio.sleep(4 * seconds)  # for what is still on its way
        loop.stop()

    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    server = asyncio.run_coroutine_threadsafe(asyncio.start_server(connect, "127.0.0.1", 0), loop).result()
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        asyncio.run_coroutine_threadsafe(stop(), loop)
        thread.join()
