"""A room, and a recording of it with a floor more slippery than its rules say."""

import functools

import jax
import numpy as np

import jaxworld as jw
from jaxworld.storage.recordings.states import fields_of

ROOM = '''
[terrain]
grid = """
.....
..@..
.....
"""

[episode]
start_tick = 0
'''
ICE = {"movement/friction": 0.95}
EPISODES, TICKS = 8, 120


@functools.cache
def icy_recording(base):
    """Its folder, which has room.toml beside it. One is made for all the tests under `base`."""
    (folder := base / "icy").mkdir()
    (folder / "room.toml").write_text(ROOM)
    world = jw.make(folder / "room.toml").with_params(ICE)
    keys = np.random.default_rng(0).integers(-1, 2, (3, TICKS // 6, EPISODES)).repeat(6, axis=1).astype(np.float32)
    actions, first = jw.Action(*keys), world.reset(jax.random.key(0))
    recorder = jw.Recorder(folder / "walks", {"source": str(folder / "room.toml"), "kinds": world.kinds.names})
    for number in range(EPISODES):
        own = jax.tree.map(lambda field, number=number: field[:, number], actions)
        recorder.add(fields_of(_play(world, first, own), own))
    return folder / "walks"


@jax.jit
def _play(world, state, actions):
    return jax.lax.scan(lambda state, action: (world.step(state, action), state), state, actions)[1]
