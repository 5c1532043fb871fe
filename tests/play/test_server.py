"""The server's guards. The world never finishes compiling here, which must not keep the server from answering."""

import asyncio
import http.client
import json
import socket
import threading

import aiohttp
import pytest

import jaxworld as jw
from jaxworld.play import server, session
from tests.play.room import TIMEOUT, room_game_loop


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    release = threading.Event()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(server.secrets, "token_urlsafe", lambda size: "open")
        patch.setattr(session, "CompiledWorld", lambda world: release.wait())
        game_loop, _ = room_game_loop(tmp_path_factory.mktemp("play"))
        with server.listen(0) as listener, game_loop, server.serve(game_loop, listener):
            assert listener.getsockname()[0] == "127.0.0.1"
            yield listener.getsockname()[1]
        release.set()


def get(port, path, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT)
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    connection.close()
    return response


def with_tabs(port, script):
    async def run():
        async with aiohttp.ClientSession() as client:
            await script(
                lambda token="open", **options: client.ws_connect(
                    f"http://127.0.0.1:{port}/socket?token={token}", **options
                )
            )

    asyncio.run(asyncio.wait_for(run(), TIMEOUT))


async def receive(tab, kind, condition=lambda message: True):
    while not ((message := json.loads(await tab.receive_str()))["type"] == kind and condition(message)):
        pass
    return message


def test_only_the_pages_own_files_are_served(port):
    page = get(port, "/?token=open")
    assert (page.status, page.getheader("Content-Security-Policy")[:18]) == (200, "default-src 'self'")
    assert get(port, "/main.js").getheader("Content-Type").startswith("text/javascript")
    assert {get(port, path).status for path in ("/../server.py", "/..%2Fserver.py", "/server.py", "/saves/a")} == {404}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),  # through a tunnel
        ({"Host": "example.test"}, 403),
        ({"Host": "127.0.0.1.example.test", "Origin": "http://127.0.0.1.example.test"}, 403),
        ({"Origin": "http://example.test"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_the_host_and_the_origin_are_checked(port, headers, status):
    assert get(port, "/?token=open", **headers).status == status


@pytest.mark.parametrize("token", ["", "ope", "%C3%A9"])
def test_without_the_token_there_is_no_page_and_no_socket(port, token):
    async def script(connect):
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            await connect(token)

    assert {get(port, path).status for path in ("/", "/index.html", f"/?token={token}", "/socket")} == {403}
    with_tabs(port, script)


def test_another_site_gets_no_socket(port):
    async def script(connect):
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            await connect(origin="http://example.test")

    with_tabs(port, script)


def test_malformed_messages_are_answered_and_change_nothing(port):
    malformed = ["", "{", "[]", "[" * 5000, '{"type": "nothing"}', '{"type": "pause", "on": "yes"}', b"\xff\x00"]
    malformed += ['{"type": "input", "yaw": NaN}', '{"type": "seek", "ticks": 1e99}', '{"type": "step", "more": 1}']

    async def script(connect):
        async with connect() as tab:
            for data in malformed:
                await (tab.send_str(data) if isinstance(data, str) else tab.send_bytes(data))
                assert "malformed" in (await receive(tab, "notice"))["text"]
            await tab.send_json({"type": "input", "held": ["fly"]})
            assert "unknown button" in (await receive(tab, "notice"))["text"]
            await tab.send_json({"type": "step"})
            assert "not running yet" in (await receive(tab, "notice"))["text"]
            await tab.send_json({"type": "view", "view": "map"})
            status = await receive(tab, "status", lambda status: status["view"] == "map")
            assert (status["paused"], status["busy"]) == (False, ["compiling the world"])

    with_tabs(port, script)


def test_a_dropped_or_oversized_connection_frees_its_player(port):
    async def script(connect):
        first = await connect()
        await receive(first, "status", lambda status: status["player"] == 0)
        second = await connect()
        assert (await receive(second, "status"))["player"] is None
        first.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
        await receive(second, "status", lambda status: status["player"] == 0)
        third = await connect()
        assert (await receive(third, "status"))["player"] is None
        await second.send_str(" " * 100_000)
        await receive(third, "status", lambda status: status["player"] == 0)

    with_tabs(port, script)


def test_a_port_in_use_is_refused_if_it_was_asked_for_and_else_avoided(port, monkeypatch):
    with pytest.raises(jw.JaxworldError, match=f"port {port}: it is in use"):
        server.listen(port)
    monkeypatch.setattr(server, "DEFAULT_PORT", port)
    with server.listen(None) as listener:
        assert listener.getsockname()[1] != port
