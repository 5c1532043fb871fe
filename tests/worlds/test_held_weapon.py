"""The held weapon, inferred from a recording that lacks it, against the same recording's own."""

import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.record import record
from jaxworld.worlds.held_weapon import infer_held_weapon


def test_firing_and_bobbing_are_recovered_from_the_actions_and_the_ammunition(tmp_path):
    pytest.importorskip("vizdoom")
    recording = record("doom/basic", tmp_path / "walk", episodes=1, steps=40, repeat=2, channels="state", seed=3)
    episode = recording.episode(0)
    world = jw.make("doom/basic")
    like = world.reset(jax.random.key(0))
    assert infer_held_weapon(world, like, episode, 2) == {}

    reported = {name: field for name, field in episode.items() if "/attributes/" not in name or "bullets" in name}
    inferred = infer_held_weapon(world, like, reported, 2)
    assert len(inferred) == 4
    assert episode["state/entities/attributes/flash_row"].max() >= 0
    assert np.ptp(episode["state/entities/attributes/weapon_x"]) > 3
    for name, values in inferred.items():
        tolerance = 0 if name.endswith("row") else 1.5  # of a screen that is 200 high
        assert np.mean(np.abs(values - episode[name]) <= tolerance) > 0.9, name
