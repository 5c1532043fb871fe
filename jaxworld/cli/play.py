"""`jaxworld play`: serves a world to the browser."""

import atexit
import functools
import html
import importlib.util
import os
import signal
import sys
import tempfile
import threading
import time
import webbrowser
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, NoReturn

import tyro

from jaxworld.cli.arguments import WorldOptions, parse_resolution
from jaxworld.cli.output import print_json, print_rows
from jaxworld.errors import JaxworldError, JaxworldValueError, install_advice, warn
from jaxworld.learned.video.base import BaseVideoModel
from jaxworld.play.folder import PlayFolder
from jaxworld.play.game_loop import GameLoop
from jaxworld.play.session import Settings
from jaxworld.play.video_loop import VideoLoop
from jaxworld.play.world_versions import load_world_version, make_world_version
from jaxworld.record.config import parse_channels
from jaxworld.storage.pretrained import open_model
from jaxworld.validation import as_count, as_seed

_GIL_SWITCH_SECONDS = 0.001  # for how long a thread that is tracing may keep the game thread waiting


@dataclass(frozen=True)
class Play:
    """Play a world in the browser: inspect it, swap its stages, watch agents and record demonstrations."""

    world: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="WORLD")]
    """A built-in name, or a .wad, .cfg, .vox or .toml file. A file is reloaded whenever it is saved."""
    port: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """The port on 127.0.0.1, or 0 for any free one. By default 8035, or any free one if that is in use."""
    no_browser: bool = False
    """Only print the page's address, and do not open it."""
    folder: Annotated[str, tyro.conf.arg(metavar="DIR")] = "."
    """The folder that saves and recordings go to, and that is searched for checkpoints."""
    resolution: Annotated[str, tyro.conf.arg(metavar="HxW")] = "240x320"
    """The height and width of a frame."""
    renderer: Annotated[str, tyro.conf.arg(metavar="NAME_OR_PATH")] = "doom/renderer"
    """The neural renderer for the Neural view. It is loaded when that view is chosen."""
    learned: bool = False
    """WORLD is a saved World or a video model: a checkpoint, or a pretrained name such as doom/take_cover."""
    caption: Annotated[str | None, tyro.conf.arg(metavar="WORDS")] = None
    """For a video model, the words that choose its style. By default, all that it knows."""
    channels: Annotated[str, tyro.conf.arg(metavar="NAME[,NAME...]")] = "state,camera,rgb"
    """What a recording stores besides actions, rewards and episode ends, as in `jaxworld record`."""
    seed: int = 0
    """The random seed of the first episode. Each restart adds 1."""
    json: bool = False
    """Print the address as one JSON object."""
    options: Annotated[WorldOptions, tyro.conf.arg(name="")] = field(default_factory=WorldOptions)

    def run(self) -> None:
        """Runs the command until it is interrupted."""
        if importlib.util.find_spec("aiohttp") is None:
            raise JaxworldError(f"this needs aiohttp, which is not installed. {install_advice('play')}.")
        from jaxworld.play.server import listen, serve

        port = None if self.port is None else as_count(self.port, "--port", 0, 65535)
        model = open_model(self.world) if self.learned else None
        if isinstance(model, BaseVideoModel):
            with listen(port) as listener:
                video_loop = VideoLoop(self.world, model, self.caption, as_seed(self.seed, "--seed"))
                with video_loop, serve(video_loop, listener) as url:
                    self._announce_and_wait({"model": self.world, "url": url})
        if self.caption is not None:
            raise JaxworldValueError("--caption goes only with --learned and a video model")
        settings = Settings(
            name=self.world,
            seed=as_seed(self.seed, "--seed"),
            channels=parse_channels(self.channels),
            folder=PlayFolder(self.folder),
            load_renderer=functools.partial(open_model, self.renderer),
        )
        options = self.options.for_make() | {"resolution": parse_resolution(self.resolution)}
        open_version = load_world_version if self.learned else make_world_version
        with listen(port) as listener:
            version = open_version(self.world, options)
            for warning in version.warnings:
                warn(warning)
            with GameLoop(version, settings) as game_loop, serve(game_loop, listener) as url:
                try:
                    folder = str(settings.folder.path)
                    self._announce_and_wait({"world": version.world.label, "url": url, "folder": folder})
                finally:
                    if game_loop.is_writing:
                        print("Finishing the writes. Another Ctrl-C gives them up.", file=sys.stderr)

    def _announce_and_wait(self, result: dict[str, str]) -> NoReturn:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it, too, finishes the writes
        sys.setswitchinterval(_GIL_SWITCH_SECONDS)
        if self.json:
            print_json(result)
        else:
            print_rows([*result.items(), ("to stop", "press Ctrl-C")])
        sys.stdout.flush()
        if not self.no_browser:
            # Some browsers' commands do not return until they are closed.
            threading.Thread(target=open_browser, args=(result["url"],), daemon=True).start()
        while True:
            time.sleep(60)


def open_browser(url: str) -> None:
    """Opens the page through a private file, since the URL holds the token and other users can read command lines."""
    # Without a display, Python would start a text browser in this terminal.
    has_display = sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    if not (has_display and webbrowser.open(_write_redirect_page(url).as_uri())):
        print(f"No browser could be started. Open {url} in one.", file=sys.stderr)


def _write_redirect_page(url: str) -> Path:
    with tempfile.NamedTemporaryFile("w", prefix="jaxworld-", suffix=".html", delete=False) as file:
        file.write(f'<meta http-equiv="refresh" content="0; url={html.escape(url)}">')
    path = Path(file.name)
    atexit.register(path.unlink, missing_ok=True)
    return path
