"""Records the bot in ViZDoom, and plays its keys here: python docs/make_animation.py"""

import tempfile
from pathlib import Path

import jax
import numpy as np
from PIL import Image, ImageDraw

import jaxworld as jw
from jaxworld.record import record
from jaxworld.storage.media import tile, write_media
from jaxworld.storage.recordings.states import actions_of

SOURCE, STEPS, REPEAT = "freedoom2/MAP01", 56, 3


def labelled(frame: np.ndarray, words: str) -> np.ndarray:
    image = Image.fromarray(frame)
    ImageDraw.Draw(image).text((3, 1), words, fill="white", stroke_width=1, stroke_fill="black")
    return np.asarray(image)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        settings = {"player": "bot", "episodes": 1, "steps": STEPS, "repeat": REPEAT, "channels": "rgb"}
        episode = record(SOURCE, folder, engine="vizdoom", monsters=False, **settings).episode(0)
    world, key = jw.make(SOURCE, monsters=False), jax.random.key(0)
    keys = jax.tree.map(lambda field: field[:-1], actions_of(episode))
    states = jax.vmap(world.reset)(key[None])
    _, ours = jw.rollout(world, states, keys, key, steps=STEPS, repeat=REPEAT, record=lambda w, s: w.render(s).rgb)
    pairs = zip(np.asarray(ours[:, 0]), episode["rgb"][1:], strict=True)
    frames = np.array([[labelled(here, "jaxworld"), labelled(there, "ViZDoom")] for here, there in pairs])
    write_media(Path(__file__).parent / "pictures" / "beside.gif", tile(frames, 2), 35 / REPEAT, overwrite=True)
