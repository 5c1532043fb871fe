"""Golden trajectories, on which stored states and recordings rely. For a deliberate change, raise BEHAVIOUR_VERSION."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxworld as jw

GOLDEN = Path(__file__).with_name("golden.json")
WORLDS = {"maze": {"levels": [3]}, "examples/last_stand": {}}


def summarise(world, state):
    entities = state.entities
    positions = entities.active[:, None] * entities.position
    return {"player": entities.position[0], "all": positions.sum(axis=0), "health": entities.health.sum()}


def trajectory(name):
    """Returns a summary of every 35th tick of a player who walks, turns and fires."""
    world = jw.make(name, **WORLDS[name])
    states = jax.tree.map(lambda field: field[None], world.reset(jax.random.key(0)))
    turns = np.array([[0.0], [1], [0], [-1], [0], [0.5]], np.float32)
    script = jw.Action(forward=1.0, turn=turns, attack=1.0)
    _, records = jw.rollout(
        world, states, script, jax.random.key(0), steps=6, repeat=35, auto_reset=False, record=summarise
    )
    return {"fingerprint": world.fingerprint} | {
        key: np.asarray(value[:, 0], float).round(2).tolist() for key, value in records.items()
    }


@pytest.mark.parametrize("name", WORLDS)
def test_a_world_behaves_as_it_did(name):
    actual = trajectory(name)
    golden = json.loads(GOLDEN.read_text())[name]
    assert actual.pop("fingerprint") == golden["fingerprint"]
    for key, values in actual.items():
        np.testing.assert_allclose(values, golden[key], atol=0.5, err_msg=key)


if __name__ == "__main__":  # python -m tests.core.test_golden writes the file again
    GOLDEN.write_text(json.dumps({name: trajectory(name) for name in WORLDS}) + "\n")
