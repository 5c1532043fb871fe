"""`jw.rollout`, against plain loops of `world.step` and `world.reset`."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.backend import chunks, jit_cache

KEY = jax.random.key(1)


@pytest.fixture(scope="module")
def world():
    maze = jw.make("maze", levels=range(3, 9), resolution=(8, 8))
    return maze.with_params({"outcome/timeout": 10, "outcome/living_reward": 1})


@pytest.fixture(scope="module")
def states(world):
    return jax.vmap(world.reset)(jax.random.split(jax.random.key(0), 37))


def summarise(world, state):
    return {"xy": state.entities.position[0, :2], "tick": state.tick, "reward": state.reward[0], "ended": state.ended}


def test_an_action_sequence_gives_the_same_as_a_loop_of_steps(world, states):
    forward = jax.random.uniform(KEY, (3, 37))
    actions = jw.Action(forward=forward, turn=1.0)
    last, records = jw.rollout(world, states, actions, KEY, steps=3, repeat=2, auto_reset=False, record=summarise)
    for index in (0, 17, 36):
        state = jax.tree.map(lambda field, index=index: field[index], states)
        for step in range(3):
            for _ in range(2):
                state = world.step(state, jw.Action(forward=forward[step, index], turn=1.0))
            np.testing.assert_allclose(records["xy"][step, index], state.entities.position[0, :2], atol=1e-3)
        np.testing.assert_allclose(last.entities.position[index], state.entities.position, atol=1e-3)


def test_auto_reset_records_the_last_state_and_starts_somewhere_new(world, states):
    last, records = jw.rollout(world, states, jw.random_policy, KEY, steps=7, repeat=4, record=summarise)
    assert records["tick"][:, 0].tolist() == [4, 8, 10, 4, 8, 10, 4]
    assert records["reward"][:, 0].tolist() == [4, 4, 2, 4, 4, 2, 4]
    assert records["ended"][:, 0].tolist() == [False, False, True] * 2 + [False]
    for earlier, later in ((0, 3), (3, 6)):
        assert np.mean(np.linalg.norm(records["xy"][earlier] - records["xy"][later], axis=1) > 50) > 0.7
    assert set(last.level.tolist()) == set(range(3, 9))
    chex.assert_trees_all_equal(
        tuple(jw.rollout(world, states, jw.random_policy, KEY, steps=7, repeat=4, record=summarise)), (last, records)
    )

    few = jax.tree.map(lambda field: field[:3], states)
    jitted = jax.jit(lambda few: jw.rollout(world, few, jw.random_policy, KEY, steps=7, repeat=4, record=summarise))(
        few
    )
    np.testing.assert_allclose(jitted.records["xy"], records["xy"][:, :3], atol=1e-2)


def test_the_next_episode_is_the_reset_that_follows_from_its_key(world, states):
    staggered = states.replace(tick=jnp.arange(37, dtype=jnp.int32) % 9)
    key = states.key
    last, _ = jw.rollout(world, staggered, jw.random_policy, KEY, steps=7, repeat=4, record=summarise)
    episodes = 1 + (7 - np.ceil((10 - staggered.tick) / 4)) // 3
    for episode in range(1, 4):
        fresh = jax.vmap(lambda key: world.reset(jax.random.split(key)[1]))(key)
        key = fresh.key
        mask = episodes == episode
        chex.assert_trees_all_equal((last.key[mask], last.level[mask]), (key[mask], fresh.level[mask]))
    assert set(episodes.tolist()) == {2, 3}


def test_a_new_seed_and_new_parameters_do_not_compile_again(world, states, caplog):
    def rewards(world, key):
        return np.asarray(
            jw.rollout(world, states, jw.random_policy, key, steps=7, repeat=4, record=summarise)[1]["reward"]
        )

    before = rewards(world, KEY)
    new_world = world.with_params({"outcome/living_reward": 3})
    new_key = jax.random.key(2)
    with caplog.at_level("DEBUG", "jax"):
        after = rewards(new_world, new_key)
        assert "Compiling" not in caplog.text
        jax.jit(lambda: 0)()
        assert "Compiling" in caplog.text
    np.testing.assert_array_equal(after, 3 * before)


def test_an_agent_keeps_its_carry_until_its_episode_ends(world, states):
    class Counter:
        repeat = 5

        def start(self):
            return jnp.zeros(())

        def act(self, observation, carry, key):
            assert observation.shape == (8, 8, 3)
            return jw.Action(pitch=0.01 * (carry + 1)), carry + 1

    still = world.without_stage("movement")
    _, pitch = jw.rollout(still, states, Counter(), KEY, steps=4, record=lambda _, state: state.entities.pitch[0])
    np.testing.assert_allclose(pitch[:, 0], [0.05, 0.15, 0.05, 0.15], rtol=1e-5)


def test_records_too_large_for_memory_are_refused(world, states):
    with pytest.raises(jw.JaxworldError, match="GB of memory"):
        jw.rollout(world, states, jw.Action(), KEY, steps=10**9, record=lambda _, state: jnp.zeros(1000))


def test_bad_arguments_are_refused(world, states):
    with pytest.raises(jw.JaxworldError, match=r"Action.forward has shape \(37,\)"):
        jw.rollout(world, states, jw.Action(forward=jnp.ones(37)), KEY, steps=2)
    with pytest.raises(jw.JaxworldError, match="expected a batch"):
        jw.rollout(world, world.reset(KEY), jw.random_policy, KEY, steps=2)
    with pytest.raises(jw.JaxworldError, match="repeat must be"):
        jw.rollout(world, states, jw.random_policy, KEY, steps=2, repeat=0)


def test_a_batch_is_chunked_only_if_frames_are_rendered_and_that_changes_no_result(monkeypatch):
    world = jw.make("maze", levels=1, resolution=(64, 64)).without_stage("movement")
    states = jax.vmap(world.reset)(jax.random.split(KEY, 7))

    def render_in_branch(world, state):
        return jax.lax.cond(state.tick > 0, lambda: world.render(state).depth[9, 9], lambda: 0.0)

    def rendering_policy(world, state, key):
        return jw.Action(turn=render_in_branch(world, state) / 99, yaw=jax.random.uniform(key))

    def run_all():
        pairs = (jw.random_policy, summarise), (jw.Action(turn=1.0), jw.World.render), (rendering_policy, None)
        return [tuple(jw.rollout(world, states, policy, KEY, steps=3, record=record)) for policy, record in pairs]

    unchunked = run_all()
    chunk_limits = []
    cut = chunks._chunk_indices

    def logged_cut(batch, limit):
        chunk_limits.append(limit)
        return cut(batch, limit)

    jit_cache._programs.cache_clear()
    monkeypatch.setattr(chunks, "_CPU_ELEMENTS", 60_000)
    monkeypatch.setattr(chunks, "_chunk_indices", logged_cut)
    chex.assert_trees_all_equal(run_all(), unchunked)
    assert len(chunk_limits) == 2 and max(chunk_limits) < 7
