"""`jaxworld play`."""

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
from typing import Annotated

import tyro

from jaxworld.cli.arguments import WorldOptions, parse_resolution
from jaxworld.cli.output import print_json, print_rows
from jaxworld.errors import JaxworldValueError, install_advice, warn
from jaxworld.play.clock import Clock
from jaxworld.play.folder import Folder
from jaxworld.play.session import Settings
from jaxworld.play.world_versions import open_edition, open_learned
from jaxworld.record.config import choose_channels
from jaxworld.storage.pretrained import open_model
from jaxworld.validation import as_count, as_seed

_SWITCH_INTERVAL = 0.001  # seconds that a thread which is tracing may keep the game's thread waiting


@dataclass(frozen=True)
class Play:
    """Play a world in the browser: inspect it, swap its stages, watch agents and record."""

    world: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="WORLD")]
    """A built-in name, or a .wad, .cfg, .vox or .toml file, which is loaded again whenever it is saved."""
    port: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """On 127.0.0.1. By default 8035, or any free one if that is in use; 0 for any."""
    no_browser: bool = False
    """Only print the page's address."""
    folder: Annotated[str, tyro.conf.arg(metavar="DIR")] = "."
    """Where saves and recordings go, and checkpoints are looked for."""
    resolution: Annotated[str, tyro.conf.arg(metavar="HxW")] = "240x320"
    """The height and width of a frame."""
    renderer: Annotated[str, tyro.conf.arg(metavar="NAME_OR_PATH")] = "doom/renderer"
    """What draws the neural view. It is loaded when that view is chosen."""
    learned: bool = False
    """WORLD is a saved World: a checkpoint, or a shipped name such as doom/take_cover."""
    channels: Annotated[str, tyro.conf.arg(metavar="NAME[,NAME...]")] = "state,camera,rgb"
    """What a recording keeps besides actions, rewards and endings, as in `jaxworld record`."""
    seed: int = 0
    """Of the first episode. Each restart takes the next."""
    json: bool = False
    """Print the address as one JSON object."""
    options: Annotated[WorldOptions, tyro.conf.arg(name="")] = field(default_factory=WorldOptions)

    def run(self) -> None:
        if importlib.util.find_spec("aiohttp") is None:
            raise JaxworldValueError(f"this needs aiohttp, which is not installed. {install_advice('play')}.")
        from jaxworld.play.server import listen, serving

        port = None if self.port is None else as_count(self.port, "--port", 0, 65535)
        seed, channels = as_seed(self.seed, "--seed"), choose_channels(self.channels)
        settings = Settings(
            self.world, Folder(self.folder), functools.partial(open_model, self.renderer), channels, seed
        )
        options = self.options.for_make() | {"resolution": parse_resolution(self.resolution)}
        with listen(port) as listener:
            edition = (open_learned if self.learned else open_edition)(self.world, options)
            for warning in edition.warnings:
                warn(warning)
            with Clock(edition, settings) as clock, serving(clock, listener) as url:
                try:
                    self._serve({"world": edition.world.name, "url": url, "folder": str(settings.folder.path)})
                finally:
                    if clock.is_writing:
                        print("Finishing the writes. Another Ctrl-C gives them up.", file=sys.stderr)

    def _serve(self, result: dict[str, str]) -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        sys.setswitchinterval(_SWITCH_INTERVAL)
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
    """By way of a private file, since other users can read a command line and the address holds the token."""
    # Without a display, Python would start a text browser in this terminal.
    has_display = sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    if not (has_display and webbrowser.open(_forwarding_page(url).as_uri())):
        print(f"No browser could be started. Open {url} in one.", file=sys.stderr)


def _forwarding_page(url: str) -> Path:
    with tempfile.NamedTemporaryFile("w", prefix="jaxworld-", suffix=".html", delete=False) as file:
        file.write(f'<meta http-equiv="refresh" content="0; url={html.escape(url)}">')
    atexit.register((path := Path(file.name)).unlink, missing_ok=True)
    return path
