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
EPISODES = 8
TICKS = 120


@functools.cache
def icy_recording(base):
    """Returns the recording's folder, which has room.toml beside it. All tests with the same `base` share it."""
    folder = base / "icy"
    folder.mkdir()
    (folder / "room.toml").write_text(ROOM)
    world = jw.make(folder / "room.toml").with_params(ICE)
    keys = np.random.default_rng(0).integers(-1, 2, (3, TICKS // 6, EPISODES)).repeat(6, axis=1).astype(np.float32)
    actions = jw.Action(*keys)
    first = world.reset(jax.random.key(0))
    recorder = jw.Recorder(folder / "walks", {"source": str(folder / "room.toml"), "kinds": world.kinds.names})
    for number in range(EPISODES):
        episode_actions = jax.tree.map(lambda field, number=number: field[:, number], actions)
        recorder.add(fields_of(_play(world, first, episode_actions), episode_actions))
    return folder / "walks"


@jax.jit
def _play(world, state, actions):
    return jax.lax.scan(lambda state, action: (world.step(state, action), state), state, actions)[1]
