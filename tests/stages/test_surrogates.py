"""Softness changes no value, and its gradients lead towards what was missed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw

# Everything lies ahead of the player and to its left, and each reward is scaled by a parameter of its own.
RANGE = """
terrain.grid = "........\\n........\\n........\\n........"

[params]
for_contact = 0
for_pickup = 0
for_kill = 0
for_line = 0
for_choice = 0
for_chance = 0
for_setting = 0
odds = 0.001

[variables]
flag = 0

[kinds.player]
health = 50
weapons = ["rifle"]

[weapons.rifle]
attack = { damage = 5, dice = 1, bullets = 1, spread = 0 }

[kinds.coin]
radius = 8

[kinds.cure]
radius = 8
gives.health = [10, 100]

[kinds.target]
health = 5
solid = true
height = 56

[[spawns]]
kind = "player"
at = [60, 60]
angle = 0

[[spawns]]
kind = "coin"
at = [120, 120]

[[spawns]]
kind = "cure"
at = [150, 120]

[[spawns]]
kind = "target"
at = [400, 120]

[[rules]]
each = "coin"
when = "touching(self, player)"
then = ["reward(for_contact)", "remove(self)"]

[[rules]]
each = "cure"
when = "taken(self)"
then = "reward(for_pickup)"

[[rules]]
each = "target"
when = "died(self)"
then = "reward(for_kill)"

[[rules]]
when = "not (player.y < 100 or player.x > 900)"
then = ["reward(for_line)", "flag = 1"]

[[rules]]
then = [
    "reward(for_choice if player.y > 100 else 0)",
    "reward(for_chance * chance(odds))",
    "reward(for_setting * flag)",
]
"""
SCALES = ("contact", "pickup", "kill", "line", "choice", "chance", "setting")


def run(world, yaw, scales, odds):
    world = world.with_params({f"rules/for_{name}": scale for name, scale in zip(SCALES, scales, strict=True)})
    world = world.with_params({"rules/odds": odds})
    state = world.place(world.reset(jax.random.key(0)), x=60.0, y=60.0, yaw=yaw)

    def tick(state, _):
        state = world.step(state, jw.Action(forward=1.0, attack=1.0))
        return state, state.reward[0]

    last, rewards = jax.lax.scan(tick, state, length=30)
    return jnp.stack([rewards.sum(), last.entities.health[0], last.entities.health[1]])


@pytest.fixture(scope="module")
def soft(world_from):
    """The return and both healths, and their Jacobians by the player's yaw and by the odds."""
    world = world_from(RANGE, softness=8)
    program = jax.jit(jax.jacrev(lambda *inputs: (run(world, *inputs),) * 2, (0, 2), has_aux=True))
    return lambda yaw, scales: program(yaw, np.float32(scales), 0.001)


@pytest.mark.parametrize("name", [name for name in SCALES if name != "chance"])
def test_a_missed_reward_turns_the_player_towards_it(soft, name):
    (by_yaw, _), (earned, *_) = soft(0.0, np.array(SCALES) == name)
    assert earned == 0 and by_yaw[0] > 0


def test_a_missed_cure_and_a_missed_shot_have_gradients_from_either_side(soft):
    (by_yaw, _), (_, player, target) = soft(0.0, np.zeros(len(SCALES)))
    assert (player, target) == (50, 5) and by_yaw[1] > 0 > by_yaw[2]
    (by_yaw, _), (_, player, target) = soft(1.3, np.zeros(len(SCALES)))
    assert (player, target) == (50, 5) and by_yaw[1] < 0 < by_yaw[2]


def test_a_chance_has_the_gradient_of_its_expected_reward(soft):
    (_, by_odds), _ = soft(0.0, np.array(SCALES) == "chance")
    assert by_odds[0] == pytest.approx(30)


def test_values_are_exact_and_without_softness_events_have_no_gradient(soft, world_from):
    world = world_from(RANGE)
    scales = np.arange(1.0, 1 + len(SCALES), dtype=np.float32)
    assert world.fingerprint == world_from(RANGE, softness=8).fingerprint
    hard = jax.jit(lambda yaw: jax.jvp(lambda yaw: run(world, yaw, scales, 0.001), (yaw,), (1.0,)))
    outcomes = set()
    for yaw in np.linspace(0, 1.3, 14).tolist():
        values, gradients = hard(yaw)
        np.testing.assert_array_equal(soft(yaw, scales)[1], values)
        assert not gradients.any()
        outcomes.add(tuple(values[1:].tolist()))
    assert {(50, 5), (60, 5), (50, 0)} <= outcomes


def test_a_negative_softness_is_refused(world_from):
    with pytest.raises(jw.JaxworldError, match="softness"):
        world_from(RANGE, softness=-1)
