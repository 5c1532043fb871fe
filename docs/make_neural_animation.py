"""Records the bot in ViZDoom, and draws its states with the neural renderer: python docs/make_neural_animation.py"""

import tempfile
from pathlib import Path

import jax
import numpy as np
from make_animation import REPEAT, SOURCE, STEPS, labelled

import jaxworld as jw
from jaxworld.record import record
from jaxworld.storage.media import tile, write_media
from jaxworld.train.supervised.appearance.dataset import pair_frames
from jaxworld.train.supervised.data import Dataset, take_rows

SIZE = (120, 160)

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        settings = {"player": "bot", "episodes": 1, "steps": STEPS, "repeat": REPEAT, "channels": "state,rgb"}
        episode = record(SOURCE, folder, engine="vizdoom", seed=1000, **settings).episode(0)
        pairs = pair_frames(Dataset([folder], "the animation"), 0, episode, SIZE)
    renderer = jw.pretrained("doom/renderer").with_resolution(SIZE)
    carry = renderer.start()
    frames = []
    for row, real in enumerate(pairs.rgb):
        drawn, carry = renderer.draw(take_rows(pairs.frame, row), carry, jax.random.key(row))
        frames.append([labelled(np.asarray(drawn), "neural renderer"), labelled(real, "ViZDoom")])
    write_media(
        Path(__file__).parent / "pictures" / "neural.gif", tile(np.array(frames), 2), 35 / REPEAT, overwrite=True
    )
