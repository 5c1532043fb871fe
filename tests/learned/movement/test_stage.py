"""The shipped movement, in worlds unlike the maps that it was trained on."""

import jax
import numpy as np
import pytest

import jaxworld as jw
from tests.icy import ROOM

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def movement():
    return jw.pretrained("doom/movement")


@jax.jit
def trajectories(world, state, actions):
    """Returns the players' positions after each tick."""

    def tick(state, action):
        state = world.step(state, action)
        return state, state.entities.position[: world.seats]

    return jax.lax.scan(tick, world.adopt(state), actions)[1]


def test_two_players_stop_at_each_other_and_the_stage_keeps_the_contract(world_from, movement):
    world = world_from(ROOM.replace("..@..", ".@.@."), players=2).with_stage("movement", movement)
    state = world.reset(KEY)
    (left, y), (right, _) = np.sort(state.entities.position[:2, :2], axis=0)
    state = world.place(state, x=left, y=y, yaw=0.0)
    state = world.place(state, x=right, y=y + 5, yaw=np.pi, entity=1)
    positions = np.asarray(trajectories(world, state, jw.Action(forward=np.ones(70, np.float32))))
    first_x, second_x = positions[-1, :, 0]
    assert 31 < second_x - first_x < 36
    assert first_x > left + 20
    assert second_x < right - 20
    jw.check_stage(world, "movement")


@pytest.mark.parametrize("voxels", [False, True])
def test_it_slides_into_a_corner_as_the_rule_based_stage_does(world_from, movement, voxels):
    world = world_from(ROOM, voxels=voxels)
    state = world.reset(KEY)
    x, y, _ = np.asarray(state.entities.position)[0]
    state = world.place(state, x=x, y=y, yaw=1.0)
    actions = jw.Action(forward=np.ones(150, np.float32))
    expected = np.asarray(trajectories(world, state, actions))[:, 0]
    learned = np.asarray(trajectories(world.with_stage("movement", movement), state, actions))[:, 0]
    assert np.abs(expected[-1] - expected[-10]).max() < 1
    assert np.abs(learned[:, 2] - expected[:, 2]).max() < 2
    assert np.abs(learned - expected).max() < 8
    assert np.abs(learned[-1] - expected[-1]).max() < 1


@pytest.mark.parametrize("button", ["jump", "crouch"])
def test_it_jumps_and_crouches_as_the_rule_based_stage_does(world_from, movement, button):
    world = world_from(ROOM)
    actions = jw.Action(forward=np.ones(150, np.float32), **{button: np.float32(np.arange(150) % 50 == 10)})
    if button == "crouch":
        actions = actions.replace(crouch=np.ones(150, np.float32))
    state = world.reset(KEY)
    plain = np.asarray(trajectories(world, state, actions.replace(**{button: np.zeros(150, np.float32)})))[:35, 0]
    expected = np.asarray(trajectories(world, state, actions))[:35, 0]
    learned = np.asarray(trajectories(world.with_stage("movement", movement), state, actions))[:35, 0]
    assert np.abs(expected - plain).max() > 25
    assert np.abs(learned - expected).max() < 4


@pytest.mark.parametrize("bob", [0.25, 0.1])
def test_the_view_bobs_as_under_the_rule(world_from, movement, bob):
    """An agent that has never seen the view bob plays worse in the real game."""

    def eye_offsets(world):
        states = jax.vmap(world.reset)(KEY[None])
        record = lambda world, state: state.entities.attributes["eye_offset"][0]  # noqa: E731
        return np.asarray(jw.rollout(world, states, jw.Action(forward=1.0), KEY, steps=16, record=record)[1])

    world = world_from(ROOM).with_params({"movement/head/bob": bob})
    expected = eye_offsets(world)
    assert np.ptp(expected) > 1
    np.testing.assert_allclose(eye_offsets(world.with_stage("movement", movement)), expected, atol=0.05)


def test_a_model_that_never_saw_a_jump_says_so(world_from, movement):
    world = world_from(ROOM + 'buttons = ["move_forward", "jump"]')
    with pytest.warns(jw.JaxworldWarning, match="will not jump"):
        world.with_stage("movement", movement.replace(never_jumped=True))
