"""Writes a page and a picture for each built-in world: python docs/make_worlds.py [NAME ...]"""

import sys
from pathlib import Path

import jax
import numpy as np
from PIL import Image

import jaxworld as jw
from jaxworld.storage.pretrained import pretrained_names
from jaxworld.worlds.catalogue import GAMES, list_worlds
from jaxworld.worlds.describe import describe

FOLDER = Path(__file__).parent / "worlds"
SIZE = (180, 240)


def stem_of(name: str) -> str:
    return name.replace("/", "-")


def source_of(name: str) -> str:
    return f"{name}/{GAMES[name][0]}" if name in GAMES else name


def page_of(name: str) -> str:
    source = source_of(name)
    facts, models = describe(source), [one for one in pretrained_names() if one.split("/")[1] == name.split("/")[-1]]
    params = facts["params"]
    rows = {
        "Players": facts["players"],
        "Buttons": ", ".join(f"`{button}`" for button in facts["buttons"]),
        "Timeout": f"{params['outcome/timeout']:,.0f} ticks" if params["outcome/timeout"] else "none",
        "Stages": ", ".join(f"`{stage}`" for stage in facts["stages"]),
        "State": f"{facts['state_bytes'] / 1000:.1f} kB, with {facts['slots']} entity slots",
        "Shipped models": ", ".join(f"`{model}`" for model in models),
    }
    table = "".join(f"| {key} | {value} |\n" for key, value in rows.items() if value)
    return (
        f"# `{name}`\n\n{list_worlds()[name]}\n\n"
        f"![First-person views from two resets, and the map]({stem_of(name)}.png)\n\n"
        f"```sh\njaxworld play {source}\n```\n\n| `{source}` | |\n|---|---|\n{table}"
    )


def index_page() -> str:
    rows = "".join(f"| [`{name}`]({stem_of(name)}.md) | {words} |\n" for name, words in list_worlds().items())
    return (
        "# The worlds\n\nPass any of these names to `jw.make` or to a command.\n"
        "`freedoom1`, `freedoom2` and `doom/...` need the `doom` extra.\n"
        "To make your own world, write a [world file](../world-files.md).\n\n"
        f"| World | Task |\n|---|---|\n{rows}"
    )


def picture_of(name: str) -> Image.Image:
    world = jw.make(source_of(name), resolution=SIZE)
    first, second = (world.reset(jax.random.key(seed)) for seed in (1, 2))
    x, y, z = second.entities.position[0]
    second = world.place(second, x=x, y=y, z=z, yaw=second.entities.yaw[0] + 0.7)
    views = [world.render(state).rgb for state in (first, second)]
    return Image.fromarray(np.hstack([*views, world.top_down(first, SIZE)])).quantize(256)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / "index.md").write_text(index_page(), encoding="utf-8")
    for name in sys.argv[1:] or list_worlds():
        (FOLDER / f"{stem_of(name)}.md").write_text(page_of(name), encoding="utf-8")
        picture_of(name).save(FOLDER / f"{stem_of(name)}.png", optimize=True)
