"""Plays `jaxworld play` in a headless Chromium, and counts the ticks and the frames that the page gets."""

import contextlib
import itertools
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass

import psutil
import tyro
from playwright.sync_api import Page, sync_playwright

from jaxworld.backend.resources import usable_cores
from published import read_experiment

CONFIG = read_experiment("play")
_METER = "import('./screen.js').then(({meter}) => ({...meter.header, frames: meter.frames, time: performance.now()}))"
_CYCLED_KEYS = ("KeyE", "ArrowLeft", "KeyE", "KeyE", "ArrowRight")  # "use" and turns, held one after another
_HOLD_SECONDS = 0.5
_STEADY_KEYS = ("KeyW", "KeyF")  # forward and fire, held throughout


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/play.toml."""

    world: str = CONFIG["world"]
    resolution: str = CONFIG["resolution"]
    window: tuple[int, int] = tuple(CONFIG["window"])
    views: tuple[str, ...] = tuple(CONFIG["views"])
    rounds: int = CONFIG["rounds"]
    seconds: float = CONFIG["seconds"]
    chromium: str = "chromium"


@contextlib.contextmanager
def open_page(options: Options) -> Iterator[tuple[Page, psutil.Process]]:
    """Starts the server and a browser, and yields the page and the server's process."""
    chromium = shutil.which(options.chromium)
    if chromium is None:
        raise SystemExit(f"{options.chromium} is not on the PATH. Install it, or name another with --chromium.")
    command = [sys.executable, "-m", "jaxworld", "play", options.world, "--resolution", options.resolution]
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        command += ["--folder", folder, "--port", "0", "--no-browser", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            try:
                first_line = server.stdout.readline() if server.stdout else b""
                if not first_line:
                    sys.exit(server.wait())
                url = json.loads(first_line)["url"]  # with the token that the page needs
                browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
                width, height = options.window
                page = browser.new_page(viewport={"width": width, "height": height})
                page.set_default_timeout(600_000)
                page.goto(url)
                yield page, psutil.Process(server.pid)
            finally:
                server.terminate()


def play_round(page: Page, server: psutil.Process, seconds: float) -> dict[str, float]:
    """Walks, turns, opens doors and fires, and returns the rates. The player is given the health to last."""
    page.fill("[name='entity/health']", "10000")
    page.keyboard.press("Enter")
    for key in _STEADY_KEYS:  # the game waits for a first key, so these also start it
        page.keyboard.down(key)
    before = page.evaluate(_METER) | {"cpu": sum(server.cpu_times()[:2])}
    for key in itertools.islice(itertools.cycle(_CYCLED_KEYS), round(seconds / _HOLD_SECONDS)):
        page.keyboard.down(key)
        time.sleep(_HOLD_SECONDS)
        page.keyboard.up(key)
    after = page.evaluate(_METER) | {"cpu": sum(server.cpu_times()[:2])}
    for key in _STEADY_KEYS:
        page.keyboard.up(key)
    if after["ended"]:
        raise SystemExit("The episode ended within a round. Choose a world that lasts, or fewer --seconds.")
    ticks, frames, busy, milliseconds = (after[name] - before[name] for name in ("played", "frames", "busy", "time"))
    return {
        "ticks a second": 1000 * ticks / milliseconds,
        "frames drawn a second": 1000 * frames / milliseconds,
        "a tick and its frame, ms": 1000 * busy / ticks,
        "the server's CPU time a tick, ms": 1000 * (after["cpu"] - before["cpu"]) / ticks,
    }


def main(options: Options) -> None:
    """Prints a row for each view."""
    print(
        f"{options.world} at {options.resolution}, "
        f"on {usable_cores()} cores that were {psutil.cpu_percent(1):.0f}% busy."
    )
    start = time.perf_counter()
    with open_page(options) as (page, server):
        page.wait_for_selector("#screen[data-view]")
        print(f"The first frame came after {time.perf_counter() - start:.0f} s.")
        print(f"Means ± standard deviations of {options.rounds} rounds of {options.seconds:g} s.\n")
        for view in options.views:
            page.click(f"button[data-view={view}]")
            page.wait_for_selector(f"#screen[data-view={view}], #view-problem:visible")
            if page.is_visible("#view-problem"):
                raise SystemExit(page.inner_text("#view-problem"))
            rounds = [play_round(page, server, options.seconds) for _ in range(options.rounds)]
            if view == options.views[0]:
                print("| view |", " | ".join(rounds[0]), "|\n|", "--- |" * 5)
            columns = zip(*(rates.values() for rates in rounds), strict=True)
            cells = (f"{statistics.mean(column):.1f} ± {statistics.pstdev(column):.1f}" for column in columns)
            print(f"| {view} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
