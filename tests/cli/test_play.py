"""`jaxworld play` as a process, and what it refuses."""

import json
import signal
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from jaxworld.cli import main, play

# The children of a shell's background job ignore SIGINT unless they restore its handler.
PROGRAM = (
    "import runpy, signal as s; s.signal(s.SIGINT, s.default_int_handler); runpy.run_module('jaxworld', {}, '__main__')"
)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "room.toml").write_text('terrain.grid = "@."')
    (tmp_path / "broken.toml").write_text("terrain.grid = @")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "room.toml"))  # no folder, so the other tests get no cache
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"):
        monkeypatch.delenv(name, raising=False)


def test_it_serves_the_page_until_ctrl_c_and_leaves_nothing(tmp_path):
    line = [sys.executable, "-c", PROGRAM, "play", "room.toml", "--port", "0", "--json", "--no-browser"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
                assert b"<canvas" in page.read()
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"", 130)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["broken.toml", "room.toml"]


def test_without_a_browser_it_says_what_to_open(monkeypatch, capsys):
    monkeypatch.setattr(play.webbrowser, "open", lambda url: False)
    play.open_browser("http://127.0.0.1:1/")
    assert "Open http://127.0.0.1:1/" in capsys.readouterr().err


def test_the_browser_gets_the_token_from_a_private_file_and_not_its_command_line(monkeypatch):
    monkeypatch.setenv("BROWSER", "any")
    opened = []
    monkeypatch.setattr(play.webbrowser, "open", lambda url: opened.append(url) or True)
    play.open_browser("http://127.0.0.1:1/?token=secret")
    page = Path(opened[0].removeprefix("file://"))
    assert "secret" not in opened[0] and "token=secret" in page.read_text()
    assert page.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("mase --port 0", "Did you mean 'maze'?"),
        ("broken.toml --port 0", "broken.toml, line 1"),
        ("maze --port 70000", "--port must be"),
        ("maze --port {taken}", "it is in use"),
        ("maze --folder room.toml", "not a folder"),
        ("maze --channels rbg", "Did you mean 'rgb'?"),
        ("doom/movement --learned --port 0", "is not a World"),
        ("doom/take_cover --learned --skill 2 --port 0", "too late for skill"),
        ("doom/take_cover --learned --no-monsters --port 0", "too late for monsters"),
    ],
)
def test_bad_input_is_one_line_and_status_2(capsys, line, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["play", *line.format(taken=taken.getsockname()[1]).split()]) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
