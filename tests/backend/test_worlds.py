"""Built-in worlds as kernels, against the program that a GPU gets, with its array renderer."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.backend.compiler.interface import KERNEL
from jaxworld.backend.keys import is_key
from jaxworld.ops.trees import is_float, named_leaves
from jaxworld.worlds.catalogue import GAMES, list_worlds
from tests.accelerators import colliding_sums, export, run_on_cpu
from tests.conftest import as_numpy, assert_same, primitives_in

# Together these have every stage but those in EXPORTED_STAGES. MAP29 has most kinds of monster.
WORLDS = {
    "blocks": {},
    "doom/duel": {},
    "doom/predict_position": {},
    "examples/works": {},
    "freedoom2/MAP29": {"skill": 5, "status_bar": True, "crosshair": True},
}
EXPORTED_STAGES = {"rules", "voodoo_dolls"}  # which are compiled for each of the other worlds
OTHER_WORLDS = [name for name in list_worlds() if name not in GAMES and name not in WORLDS]
BATCH, TICKS = 12, 24
KEY = jax.random.key(0)


def fighter(world, state, key):
    """Runs about, mostly forwards, and shoots and uses what it meets."""
    draws = jax.random.uniform(key, (6, world.players))
    attack, use, jump = (draws[:3] < jnp.array([[0.6], [0.3], [0.05]])).astype(float)
    pressed = {"attack": attack, "use": use, "jump": jump}
    return jw.Action(forward=1.5 * draws[3] - 0.4, yaw=0.2 * draws[4] - 0.08, pitch=0.02 * draws[5] - 0.01, **pressed)


@functools.cache
def in_mid_fight(name):
    """A world, and states some seconds into its episodes. In a whole map, each player starts among other monsters."""
    if name.startswith(("doom/", "freedoom")):
        pytest.importorskip("vizdoom")
    world = jw.make(name, resolution=(45, 60), **WORLDS[name])
    states = jax.vmap(world.reset)(jax.random.split(KEY, BATCH))
    if name.startswith("freedoom"):
        items = np.flatnonzero(states.entities.active[0])[-1 : -1 - 3 * BATCH : -3]
        x, y, _ = states.entities.position[0, items].T
        states = jax.vmap(lambda state, x, y: world.place(state, x=x, y=y, yaw=x))(states, x, y)
    return world, jw.rollout(world, states, fighter, KEY, steps=30, repeat=4).states


reset = jax.vmap(jw.World.reset, (None, 0))
step = jax.jit(jax.vmap(jw.World.step, (None, 0, 0)))
draw = jax.jit(jax.vmap(jw.World.render, (None, 0, None)))
act = jax.jit(jax.vmap(fighter, (None, 0, 0)))


def as_on_a_gpu(function, *arguments):
    exported = export(function, *arguments)
    assert not colliding_sums(exported)
    return run_on_cpu(exported)


def differing_worlds(ours, theirs):
    """Which fields differ in each world that does. XLA fuses products into sums, so floats agree only to rounding."""
    found = {}
    for (name, own), other in zip(named_leaves(as_numpy(ours)).items(), jax.tree.leaves(as_numpy(theirs)), strict=True):
        same = np.isclose(own, other, rtol=1e-5, atol=2e-3) if is_float(own) else own == other
        for index in np.flatnonzero(~same.reshape(len(same), -1).all(axis=1)):
            found.setdefault(int(index), []).append(name)
    return found


def test_the_compared_worlds_have_every_stage_of_the_others():
    compared = {stage for name in WORLDS for stage in in_mid_fight(name)[0].stages}
    for name in OTHER_WORLDS:
        assert set(jw.make(name, resolution=(8, 8)).stages) <= compared | EXPORTED_STAGES, name


@pytest.mark.parametrize("name", OTHER_WORLDS)
def test_the_rules_of_every_other_world_export_for_a_gpu(name):
    world = jw.make(name, resolution=(8, 8))
    for stage in world.stages.keys() - EXPORTED_STAGES:
        world = world.without_stage(stage)
    with jw.use_backend("accelerator"):
        state = jax.eval_shape(reset, world, jax.random.split(KEY, BATCH))
        action = jax.eval_shape(act, world, state, jax.random.split(KEY, BATCH))
        assert not colliding_sums(export(step, world, state, action))


# tests/stages/acs compares the scripts' two programs, in a level that compiles far sooner.
@pytest.mark.parametrize("name", [name for name in WORLDS if name != "doom/predict_position"])
def test_each_tick_and_reset_agrees_with_a_gpu_s_program(name):
    world, states = in_mid_fight(name)
    keys = jax.random.split(KEY, (TICKS, BATCH))
    given = world, states, act(world, states, keys[0])
    assert primitives_in(step.trace(*given).jaxpr.jaxpr) & {KERNEL, "while", "cond", "gather"} == {KERNEL}
    plain_reset, plain_step = as_on_a_gpu(reset, world, keys[0]), as_on_a_gpu(step, *given)
    assert differing_worlds(reset(world, keys[0]), plain_reset(world, keys[0])) == {}
    for tick in range(TICKS):
        action = act(world, states, keys[tick])
        expected, states = plain_step(world, states, action), step(world, states, action)
        assert differing_worlds(states, expected) == {}, f"at tick {tick}"


@pytest.mark.parametrize("name", WORLDS)
def test_frames_agree_with_the_array_renderer(name):
    world, states = in_mid_fight(name)
    given = world, states, np.int32(world.seats - 1)
    ours, theirs = as_numpy(draw(*given)), as_numpy(as_on_a_gpu(draw, *given)(*given))
    assert np.mean((ours.rgb == theirs.rgb).all(axis=-1)) >= 0.995
    assert np.mean(np.isclose(ours.depth, theirs.depth, rtol=1e-3)) >= 0.995
    assert np.mean(ours.semantic == theirs.semantic) >= 0.995
    assert np.mean(ours.instance == theirs.instance) >= 0.995
    assert len(np.unique(ours.rgb.reshape(-1, 3), axis=0)) > 10


def test_a_worlds_results_do_not_depend_on_the_batch_round_it():
    world, states = in_mid_fight("freedoom2/MAP29")

    def play(state):
        action = jw.Action(forward=1.0, attack=1.0)
        state = jax.lax.fori_loop(0, 3, lambda _, state: world.step(state, action), state)
        return state, world.render(state)

    whole = jax.jit(jax.vmap(play))(states)
    assert_same(jax.jit(functools.partial(jax.lax.map, play, batch_size=5))(states), whole)
    grid = jax.tree.map(lambda field: field.reshape(3, 4, *field.shape[1:]), states)
    nested = jax.jit(jax.vmap(jax.vmap(play), in_axes=1, out_axes=1))(grid)
    assert_same(jax.tree.map(lambda field: field.reshape(BATCH, *field.shape[2:]), nested), whole)


def damaged(tree, random):
    """In each world, a random share of the numbers is replaced by random bits or by edge values."""

    def damage(leaf):
        if is_key(leaf):
            return leaf
        leaf = np.asarray(leaf)
        noise = random.integers(256, size=leaf.nbytes, dtype=np.uint8).view(leaf.dtype).reshape(leaf.shape)
        edges = [np.nan, np.inf, -np.inf, 3e38, -1] if is_float(leaf) else [-1, 2**31 - 1, -(2**31), 40]
        noise = np.where(random.random(leaf.shape) < 0.5, noise, random.choice(edges, leaf.shape).astype(leaf.dtype))
        return np.where(random.random(leaf.shape) < shares.reshape(-1, *[1] * (leaf.ndim - 1)), noise, leaf)

    shares = random.choice([0.003, 0.05, 1.0], len(jax.tree.leaves(tree)[0]))
    return jax.tree.map(damage, tree)


@pytest.mark.parametrize("name", WORLDS)
def test_a_damaged_state_ends_its_step_and_harms_no_other_world(name):
    """A write out of bounds would land in a neighbour's arrays or crash, and a loop without end would raise."""
    world, states = in_mid_fight(name)
    random, is_sound = np.random.default_rng(0), np.arange(BATCH) % 2 == 0
    action = act(world, states, jax.random.split(KEY, BATCH))

    def sound_results(states):
        for _ in range(3):
            states = step(
                world, states.replace(terminated=np.zeros(BATCH, bool), truncated=np.zeros(BATCH, bool)), action
            )
        return jax.tree.map(lambda field: field[is_sound], as_numpy((states, draw(world, states, np.int32(0)))))

    def mixed(sound, other):
        return sound if is_key(sound) else np.where(is_sound.reshape(-1, *[1] * (sound.ndim - 1)), sound, other)

    expected = sound_results(states)
    for _ in range(10):
        assert_same(sound_results(jax.tree.map(mixed, states, damaged(states, random))), expected)
