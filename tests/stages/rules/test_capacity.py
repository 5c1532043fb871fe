"""Spawns and delayed effects get the slots that they need, and an overflow is never silent."""

import gymnasium
import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.evaluate import score
from jaxworld.record import record
from jaxworld.train import train

KEY = jax.random.key(0)
ROOM = """
terrain.grid = "@...."
[episode]
timeout = 40
combat = false
[kinds.coin]
radius = 4
"""
SPAWN = "spawn(coin, x=200, y=32)"


def rule(when="true", then=SPAWN, more=""):
    return f'[[rules]]\nwhen = "{when}"\nthen = "{then}"\n{more}\n'


def count_coins(world, state):
    return (state.entities.active & (state.entities.kind == world.kinds.index("coin"))).sum()


def play(world, steps, **options):
    return jw.rollout(world, jax.vmap(world.reset)(KEY[None]), jw.Action(), KEY, steps=steps, **options)


@pytest.fixture(scope="module")
def small_world_file(tmp_path_factory):
    """A world that spawns 40 coins an episode, and has slots for 30."""
    path = tmp_path_factory.mktemp("room") / "small.toml"
    path.write_text(ROOM + "slots = 30\n" + rule())
    return path


@pytest.fixture(scope="module")
def small_world(small_world_file):
    return jw.make(small_world_file, resolution=(8, 8))


@pytest.mark.parametrize(
    ("rules", "slots"),
    [
        (rule(), 40),
        (rule("every(2)") * 2, 40),
        (rule("tick % 2 == 0 and tick < 36"), 18),
        (rule("tick == 3", "spawn(coin, count=2 * 1000)"), 2000),
        (rule("pressed(use)"), 16),
        (rule(more="once = true"), 16),
        (rule() + rule(then="remove(self)", more='each = "coin"'), 16),
    ],
)
def test_slots_are_estimated_from_the_schedule_of_the_spawns(world_from, rules, slots):
    assert world_from(ROOM + rules).kinds.pool_ends[-1] == 1 + slots


def test_no_spawn_and_no_delayed_effect_is_dropped(world_from):
    world = world_from(ROOM + rule() + rule(then="reward(1)", more="after = 25"))
    _, (counts, rewards) = play(world, 40, record=lambda world, state: (count_coins(world, state), state.reward[0]))
    assert (counts[-1, 0], rewards.sum()) == (40, 40 - 25)


def test_a_count_past_the_limit_is_refused(world_from):
    with pytest.raises(jw.JaxworldError, match=r"line \d+: `count` must be from 0 to 8,192"):
        world_from(ROOM + rule(then="spawn(coin, count=9000)"))


def test_a_capped_kind_or_rule_stops_at_its_own_slots(world_from):
    others = "[kinds.gem]\nslots = 9\n" + rule(then="reward(1)", more="after = 30\nslots = 3\ncapped = true")
    world = world_from(ROOM + "slots = 5\ncapped = true\n" + others + rule())
    _, (counts, rewards) = play(world, 39, record=lambda world, state: (count_coins(world, state), state.reward[0]))
    assert (counts.max(), rewards.sum()) == (5, 3)


def test_auto_reset_keeps_the_count_for_a_caller_under_jit(small_world):
    states = jax.jit(lambda: play(small_world, 85).states)()
    assert (states.tick[0], states.overflow[0]) == (5, 2 * 10)
    env = jw.Env(small_world, repeat=40)
    *_, done, info = jax.jit(env.step)(KEY, env.reset(KEY)[1], 0)
    assert done and info["overflow"] == 10


def _step_env(world, path):
    env = jw.Env(world, repeat=40)
    env.step(KEY, env.reset(KEY)[1], 0)


def _step_gymnasium(world, path):
    env = gymnasium.make("jaxworld/World-v0", source=world, frame_skip=40)
    env.reset(seed=0)
    env.step(0)


def _train(world, path):
    tables = {"agent": {"observe": "state", "hidden": [2]}, "ppo": {"worlds": 2, "horizon": 12, "minibatches": 1}}
    train({"steps": 24, "world": {"source": world.name}} | tables, path)


@pytest.mark.parametrize(
    "use",
    [
        lambda world, path: play(world, 85),
        _step_env,
        _step_gymnasium,
        _train,
        lambda world, path: score("random", world, episodes=2),
        lambda world, path: record(world, path, episodes=1, steps=40, channels="state"),
    ],
    ids=["rollout", "Env", "Gymnasium", "train", "score", "record"],
)
def test_overflow_is_an_error_in_every_interface_that_returns_to_python(small_world, tmp_path, use):
    with pytest.raises(jw.JaxworldError, match=r"small\.toml: \d+ of one world's spawns.*`slots`"):
        use(small_world, tmp_path)


@pytest.mark.parametrize("start", [0, 2**24, 2**30])
def test_the_remainder_of_the_tick_is_exact(world_from, start):
    world = world_from(ROOM.replace("40", "0") + rule("(tick + 3) % 10 == 0", "reward(1)"))
    states = jax.vmap(world.reset)(KEY[None])
    states = states.replace(tick=states.tick + start)
    _, rewards = jw.rollout(world, states, jw.Action(), KEY, steps=50, record=_record_reward)
    np.testing.assert_array_equal(rewards[:, 0], (np.arange(50) + start + 3) % 10 == 0)


def _record_reward(world, state):
    return state.reward[0]
