"""A lone monster against a standing player, on a map that doom/entities was not trained on."""

import jax
import numpy as np
import pytest

import jaxworld as jw
from measures.pursuit import open_chaser, pursue_in_jaxworld, pursue_in_vizdoom, sample_trials

pytestmark = pytest.mark.usefixtures("inside_jaxworld")

pytest.importorskip("vizdoom")


def test_the_learned_monster_arrives_where_vizdooms_does():
    world = jw.make("freedoom2/MAP01", specials=False)
    trials = sample_trials(world, world.levels[0], 12, np.random.default_rng(0))
    with open_chaser("freedoom2", "MAP01") as chaser:
        results = [pursue_in_vizdoom(world, chaser, trial, seed) for seed, trial in enumerate(trials)]
    np.testing.assert_allclose([path[0] for _, path in results], [trial.monster[:2] for trial in trials], atol=16)
    trials = [trial for trial, (arrives, _) in zip(trials, results, strict=True) if arrives]
    for name in world.stages:
        world = world.without_stage(name)
    ours = pursue_in_jaxworld(world.with_stage("behaviour", jw.pretrained("doom/entities")), trials, jax.random.key(0))
    assert len(trials) >= 6 and np.mean(ours.arrives & ~ours.crosses_wall) >= 0.75
