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

from jaxworld.backend.resources import cores
from published import read_published

PUBLISHED = read_published("play")
_METER = "import('./screen.js').then(({meter}) => ({...meter.header, frames: meter.frames, time: performance.now()}))"
_TURNS, _SPELL = ("KeyE", "ArrowLeft", "KeyE", "KeyE", "ArrowRight"), 0.5  # held in turn, for so many seconds


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/play.toml."""

    world: str = PUBLISHED["world"]
    resolution: str = PUBLISHED["resolution"]
    window: tuple[int, int] = tuple(PUBLISHED["window"])
    views: tuple[str, ...] = tuple(PUBLISHED["views"])
    rounds: int = PUBLISHED["rounds"]
    seconds: float = PUBLISHED["seconds"]
    chromium: str = "chromium"


@contextlib.contextmanager
def open_page(options: Options) -> Iterator[tuple[Page, psutil.Process]]:
    if (chromium := shutil.which(options.chromium)) is None:
        raise SystemExit(f"{options.chromium} is not on the PATH. Install it, or name another with --chromium.")
    line = [sys.executable, "-m", "jaxworld", "play", options.world, "--resolution", options.resolution]
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        line += ["--folder", folder, "--port", "0", "--no-browser", "--json"]
        with subprocess.Popen(line, stdout=subprocess.PIPE) as server:
            try:
                url = json.loads(server.stdout.readline() or sys.exit(server.wait()))["url"]
                browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
                page = browser.new_page(viewport=dict(zip(("width", "height"), options.window, strict=True)))
                page.set_default_timeout(600_000)
                page.goto(url)
                yield page, psutil.Process(server.pid)
            finally:
                server.terminate()


def play_round(page: Page, server: psutil.Process, seconds: float) -> dict[str, float]:
    """Walks, turns, opens doors and fires. The player is given the health to last."""
    page.fill("[name='entity/health']", "10000")
    page.keyboard.press("Enter")
    for key in ("KeyW", "KeyF"):
        page.keyboard.down(key)
    before = page.evaluate(_METER) | {"cpu": sum(server.cpu_times()[:2])}
    for key in itertools.islice(itertools.cycle(_TURNS), round(seconds / _SPELL)):
        page.keyboard.down(key)
        time.sleep(_SPELL)
        page.keyboard.up(key)
    after = page.evaluate(_METER) | {"cpu": sum(server.cpu_times()[:2])}
    for key in ("KeyW", "KeyF"):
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
    print(f"{options.world} at {options.resolution}, on {cores()} cores that were {psutil.cpu_percent(1):.0f}% busy.")
    began = time.perf_counter()
    with open_page(options) as (page, server):
        page.wait_for_selector("#screen[data-view]")
        print(f"The first frame came after {time.perf_counter() - began:.0f} s.")
        print(f"Means ± standard deviations of {options.rounds} rounds of {options.seconds:g} s.\n")
        for view in options.views:
            page.click(f"button[data-view={view}]")
            page.wait_for_selector(f"#screen[data-view={view}], #view-problem:visible")
            if page.is_visible("#view-problem"):
                raise SystemExit(page.inner_text("#view-problem"))
            rounds = [play_round(page, server, options.seconds) for _ in range(options.rounds)]
            if view == options.views[0]:
                print("| view |", " | ".join(rounds[0]), "|\n|", "--- |" * 5)
            columns = zip(*(one.values() for one in rounds), strict=True)
            cells = (f"{statistics.mean(column):.1f} ± {statistics.pstdev(column):.1f}" for column in columns)
            print(f"| {view} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
