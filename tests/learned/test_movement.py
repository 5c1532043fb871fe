"""The shipped movement, in worlds unlike the maps that it was trained on."""

import jax
import numpy as np
import pytest

import jaxworld as jw
from tests.icy import ROOM

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def learned():
    return jw.pretrained("doom/movement")


@jax.jit
def paths(world, state, actions):
    def tick(state, action):
        state = world.step(state, action)
        return state, state.entities.position[: world.seats]

    return jax.lax.scan(tick, world.adopt(state), actions)[1]


def test_two_players_stop_at_each_other_and_the_stage_keeps_the_contract(world_from, learned):
    world = world_from(ROOM.replace("..@..", ".@.@."), players=2).with_stage("movement", learned)
    state = world.reset(KEY)
    (left, y), (right, _) = np.sort(state.entities.position[:2, :2], axis=0)
    state = world.place(world.place(state, x=left, y=y, yaw=0.0), x=right, y=y + 5, yaw=np.pi, entity=1)
    ends = paths(world, state, jw.Action(forward=np.ones(70, np.float32)))[-1]
    assert 31 < ends[1, 0] - ends[0, 0] < 36 and ends[0, 0] > left + 20 and ends[1, 0] < right - 20
    jw.check_stage(world, "movement")


@pytest.mark.parametrize("voxels", [False, True])
def test_it_slides_into_a_corner_as_the_written_rule_does(world_from, learned, voxels):
    world = world_from(ROOM, voxels=voxels)
    state = world.reset(KEY)
    x, y, _ = state.entities.position[0]
    state = world.place(state, x=x, y=y, yaw=1.0)
    actions = jw.Action(forward=np.ones(150, np.float32))
    written, ours = (paths(one, state, actions)[:, 0] for one in (world, world.with_stage("movement", learned)))
    assert np.abs(written[-1] - written[-10]).max() < 1
    assert np.abs(ours[:, 2] - written[:, 2]).max() < 2
    assert np.abs(ours - written).max() < 8 and np.abs(ours[-1] - written[-1]).max() < 1
