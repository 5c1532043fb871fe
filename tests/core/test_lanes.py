"""The rewritten program against plain `vmap`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxworld as jw
from jaxworld.core.arrays import anywhere, if_anywhere, take
from jaxworld.core.compiling import equations
from jaxworld.core.lanes import in_lanes
from jaxworld.core.searching import search_where
from tests.conftest import as_numpy

BATCH = 16
SHARED = np.arange(BATCH * 3, dtype=np.float32).reshape(BATCH, 3)  # it only looks like a batch


def own_loop(x, at):
    return lax.while_loop(lambda carry: carry[0] < at[0], lambda carry: (carry[0] + 1, carry[1] * 2), (0, x))


def shared_loop(x, at):
    def turn(carry):
        count, x, unused = carry
        return count + 1, if_anywhere(count < at, lambda x: x + (count < at[0]), x), unused * x

    return lax.while_loop(lambda carry: anywhere(carry[0] < at), turn, (0, x, x))[1]


# Each takes one world's numbers [5, 3] and indices [4], of which some are out of range.
PROGRAMS = {
    "shapes": lambda x, at: (x.T.ravel(), x[1:4:2, ::-1], jnp.pad(x, ((1, 0), (0, 2))), jnp.stack([x, x + 1], 1), *x.T),
    "joins": lambda x, at: (jnp.concatenate([x, x[:, :1]], 1), jnp.split(x, [2]), x[None, :, None] * x[:, None, None]),
    "reductions": lambda x, at: (x.sum(0), x.max(1), x.argmin(0), x.min(), jnp.cumsum(x, 0), (x > 0).all(1)),
    "lookups": lambda x, at: (x[at], x[at[0]], x[at, at % 3], x[:, at % 3], x[np.array([3, 1])], take(x[:, 0], at % 5)),
    "filled": lambda x, at: (
        x.at[at].get(mode="fill", fill_value=9),
        jnp.take_along_axis(x, at[:3, None] % 3 + 0 * at[:3], 0),
    ),
    "shared": lambda x, at: (
        take(SHARED, at),
        jnp.asarray(SHARED)[at, 1],
        (SHARED * x[0, 0]).sum(0),
        jnp.sum(SHARED, 0),
    ),
    "windows": lambda x, at: (lax.dynamic_slice(x, at[:2], (2, 2)), lax.dynamic_slice(x[:, 0], at[:1], (3,))),
    "writes": lambda x, at: (
        x.at[at].add(x[:4], mode="drop"),
        x.at[2].set(1),
        x.at[1:3, 0].max(0),
        x.at[at[0], 1].set(7),
    ),
    "updates": lambda x, at: [lax.dynamic_update_slice(x, -x[:2], (start, 0)) for start in (at[0], 1, jnp.int32(9))],
    "no rule": lambda x, at: (
        jnp.sort(x, axis=0) @ x.T,
        jax.random.bits(jax.random.key(at[0]), (2, 3)),
        x.view(np.uint8),
    ),
    "whole numbers": lambda x, at: (
        (x * 0.7).astype(jnp.int32),
        (x * (2.0**29 + 77 * 2**12)).astype(jnp.int32),
        (x / x[0]).astype(jnp.int32),
    ),
    "searches": lambda x, at: search_where(x[:, 0] > 0, lambda row: (x[row, 1] * at[row % 4], x.sum(0)), (x[:, 2], x)),
    "branches": lambda x, at: [
        if_anywhere(at > least, lambda pair: (pair[1] + x, pair[0].at[0].add(x[1])), (x, -x)) for least in (0, 9)
    ],
    "scan": lambda x, at: lax.scan(lambda carry, row: (carry * row, carry + 1), x, x),
    "own loop": own_loop,
    "shared loop": shared_loop,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_any_program_gives_the_same_results(name):
    random, batched = np.random.default_rng(0), jax.vmap(PROGRAMS[name])
    given = (
        random.integers(-4, 5, (BATCH, 5, 3)).astype(np.float32),
        random.integers(7, size=(BATCH, 4), dtype=np.int32),
    )
    found, expected = (jax.jit(function)(*given) for function in (in_lanes(batched, BATCH), batched))
    jax.tree.map(lambda *pair: np.testing.assert_array_equal(*pair, strict=True), *as_numpy((found, expected)))


def test_the_batch_comes_last_in_a_loop_and_what_nothing_reads_is_dropped():
    given = np.zeros((BATCH, 5, 3), np.float32), np.zeros((BATCH, 4), np.int32)
    steps = equations(jax.make_jaxpr(in_lanes(jax.vmap(shared_loop), BATCH))(*given))
    made = {(step.primitive.name, step.outvars[0].aval.shape) for step in steps}
    assert ("add", (5, 3, BATCH)) in made and not any(name == "mul" for name, _ in made)


def test_a_fight_and_its_frames_are_the_same():
    pytest.importorskip("vizdoom")
    world = jw.make("doom/defend_the_line", resolution=(16, 16)).with_params({"outcome/timeout": 120})
    states, key = jax.vmap(world.reset)(jax.random.split(jax.random.key(0), 32)), jax.random.key(1)

    def seen(world, state):
        return world.render(state).rgb, state.entities.health, state.reward

    def play(states):
        return jw.rollout(world, states, jw.random_policy, key, steps=40, repeat=4, record=seen)[1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxworld.core.spreading.cores", lambda: 1)
        rgb, health, reward = play(states)
    plain = jax.jit(play)(states)
    assert reward.sum() > 10 and health[..., 0].min() < 100
    assert min(np.mean(one == other) for one, other in zip((rgb, health, reward), plain, strict=True)) > 0.99
