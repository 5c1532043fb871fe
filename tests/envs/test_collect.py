"""`jw.collect`, against `jw.rollout`, `world.render` and an uninterrupted run."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw

KEY = jax.random.key(1)


class Counter:
    """Looks up by the number of steps that it has taken in its episode."""

    repeat = 4

    def start(self):
        return {"steps": jnp.zeros(())}

    def act(self, observation, carry, key):
        return jw.Action(pitch=0.01 * carry["steps"]), {"steps": carry["steps"] + 1}


class Faulty(Counter):
    def __init__(self, result):
        self.result = result

    def act(self, observation, carry, key):
        return self.result(carry)


def tick(world, state):
    return state.tick


@pytest.fixture(scope="module")
def states(maze):
    return jax.vmap(maze.reset)(jax.random.split(jax.random.key(0), 37))


def test_observations_come_before_their_actions_and_the_actions_repeat_the_run(maze, states):
    def record(world, state):
        return world.render(state).rgb, state.reward[0], state.terminated, state.truncated

    last, carry, transitions = jw.collect(maze, states, jw.random_policy, KEY, steps=7, repeat=4, observe="pixels")
    replayed, (frames, *outcomes) = jw.rollout(
        maze, states, transitions.action, jax.random.key(9), steps=7, repeat=4, record=record
    )
    chex.assert_trees_all_equal((last, list(transitions[2:])), (replayed, outcomes))
    assert carry is None and transitions.action.forward.shape == (7, 37) and transitions.action.forward.std() > 0.5
    assert transitions.truncated[:, 0].tolist() == [False, False, True] * 2 + [False]

    is_next = (transitions.observation[1:] == frames[:-1]).all(axis=(2, 3, 4))
    ended = (transitions.terminated | transitions.truncated)[:-1]
    assert is_next[~ended].all() and not is_next[ended].any()


def test_an_agents_carry_lasts_from_call_to_call_and_is_reset_with_its_episode(maze, states):
    agent = Counter()

    def collect(states, carry, steps):
        return jw.collect(maze, states, agent, KEY, steps=steps, observe=tick, carry=carry)

    def two_steps(runner, _):
        *runner, transitions = collect(*runner, steps=2)
        return tuple(runner), transitions

    whole = collect(states, None, steps=4)
    np.testing.assert_allclose(whole.transitions.action.pitch[:, 0], [0, 0.01, 0.02, 0])
    assert whole.transitions.observation[:, 0].tolist() == [0, 4, 8, 0] and (whole.carry["steps"] == 1).all()

    runner, halves = jax.lax.scan(two_steps, (states, {"steps": jnp.zeros(37)}), length=2)
    joined = jax.tree.map(lambda field: field.reshape(4, 37), halves)
    chex.assert_trees_all_equal((*runner, joined), tuple(whole))


def test_each_player_has_its_own_observation_action_reward_and_carry(race):
    class Runner:
        def start(self):
            return 0

        def observe(self, world, state, player):
            return player

        def act(self, player, carry, key):
            return jw.Action(forward=player.astype(float)), carry + player

    def player_x(world, state, player):
        return state.entities.position[player, 0]

    states = jax.vmap(race.reset)(KEY[None])
    _, carry, transitions = jw.collect(race, states, Runner(), KEY, steps=12, repeat=4, observe=player_x)
    end = int(transitions.terminated[:, 0].argmax())
    assert transitions.action.forward[0].tolist() == [[0, 1]] and transitions.reward[end].tolist() == [[0, 1]]
    walked = transitions.observation[end, 0] - transitions.observation[0, 0]
    assert walked[0] == 0 and walked[1] > 100
    assert carry.tolist() == [[0, 11 - end]]


def lost(world, state, key):
    return {}["north"]


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (lost, {}, r"policy lost failed at test_collect.py, line \d+. KeyError: 'north'"),
        (lambda *_: jw.Action(turn=jnp.ones(37)), {}, r"policy <lambda>: Action.turn has shape \(37,\)"),
        (Faulty(lambda carry: jw.Action()), {}, r"agent Faulty.act: it must return \(action, carry\)"),
        (Faulty(lambda carry: (1, carry)), {}, "agent Faulty.act: it must return a jw.Action, not int"),
        (Faulty(lambda carry: (jw.Action(), {"steps": jnp.ones(2)})), {}, "Faulty.act: it changed the carry's shape"),
        (Counter(), {"carry": {"steps": jnp.zeros(())}}, r"needs dict\(steps: \[37\]\)"),
        (jw.random_policy, {"carry": jnp.zeros(37)}, "only an agent has a carry"),
        (jw.random_policy, {"observe": lambda *_: "frame"}, "observe <lambda>: it must return an array.*not str"),
    ],
)
def test_a_faulty_function_or_carry_is_reported_with_its_name_and_the_cause(maze, states, policy, options, message):
    with pytest.raises(jw.JaxworldError, match=message):
        jw.collect(maze, states, policy, KEY, steps=2, **options)
