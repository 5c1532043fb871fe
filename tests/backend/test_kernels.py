"""Kernels under JAX's transformations, beside what they cannot hold, and when things go wrong."""

import gc
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from jax import lax
from jax._src import pjit
from jax._src.interpreters import pxla

import jaxworld as jw
from jaxworld.backend import kernel
from jaxworld.backend.compiler import library, runtime, workers
from jaxworld.backend.compiler.interface import KERNEL
from tests.conftest import assert_same, primitives_in

KEY = jax.random.key(0)


def halve_until_small(table, pair):
    """Has a loop, a lookup, an argument that it updates and one that it leaves as it is."""
    count, same = pair
    return lax.while_loop(lambda count: count[0] > table[count[1] % 3], lambda count: count // 2, count), same


@pytest.mark.parametrize("outer", [(0, None), (None, 0), (0, 0), (1, (2, None))])
@pytest.mark.parametrize("inner", [(0, None), (None, 0), (None, (0, None))])
def test_any_arguments_can_be_batched_at_any_depth(outer, inner):
    random = np.random.default_rng(0)

    def argument(size, outer_axis, inner_axis):
        shape = [size] if inner_axis is None else [4, size]
        if outer_axis is not None:
            shape.insert(min(outer_axis, len(shape)), 5)
        return jnp.asarray(random.integers(1, 99, shape, np.int32)), None if outer_axis is None else shape.index(5)

    outers, inners = (
        jax.tree.leaves(jax.tree.broadcast(axes, (0, (0, 0)), is_leaf=lambda one: one is None), lambda one: one is None)
        for axes in (outer, inner)
    )
    (table, count, same), axes = zip(*map(argument, (3, 2, 7), outers, inners), strict=True)

    def batched(function):
        return jax.vmap(jax.vmap(function, inner), (axes[0], axes[1:]))(table, (count, same))

    assert_same(batched(kernel(halve_until_small)), batched(halve_until_small))


def test_an_empty_batch_has_empty_results():
    counts, same = jax.vmap(kernel(halve_until_small), (None, 0))(jnp.ones(3, int), (jnp.ones((0, 2), int),) * 2)
    assert counts.shape == same.shape == (0, 2)


def test_an_update_in_place_leaves_the_callers_array_alone():
    bump, first = kernel(lambda x: x.at[3].add(1)), jnp.zeros(100, int)
    once, twice, again = jax.jit(lambda x: (y := bump(x), bump(y), bump(x)))(first)
    assert [int(one[3]) for one in (first, once, twice, again)] == [0, 1, 2, 1]


def test_derivatives_are_those_of_the_plain_function():
    def energy(weights, x):
        return jnp.sum(jnp.sin(weights * x) ** 2), jnp.argmax(x)

    weights, x = jnp.arange(3.0), jnp.linspace(0, 1, 12).reshape(4, 3)
    for transformation in (jax.grad, jax.jacfwd, jax.hessian):
        ours, theirs = (
            transformation(lambda weights, one=one: jax.vmap(one, (None, 0))(weights, x)[0].sum())(weights)
            for one in (kernel(energy, cpu_version=lambda *given: energy(*lax.stop_gradient(given))), energy)
        )
        assert np.abs(theirs).max() > 0.1
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_a_function_that_closes_over_a_tracer_or_prints_still_runs(capfd):
    assert jax.jit(lambda y: kernel(lambda x: x * y)(2.0))(3.0) == 6
    jax.block_until_ready(kernel(lambda x: jax.debug.print("saw {}", x) or x)(7))
    jax.effects_barrier()
    assert capfd.readouterr().out == "saw 7\n"


def test_a_loop_without_end_is_stopped_with_an_error(monkeypatch):
    monkeypatch.setattr(runtime, "MAX_ITERATIONS", 1000)
    count_down = jax.vmap(kernel(lambda x: lax.while_loop(lambda x: x > 0, lambda x: x - 1, x)))
    with pytest.raises(jax.errors.JaxRuntimeError, match="a while_loop in a stage did not end"):
        jax.block_until_ready(count_down(jnp.array([3.0] * 40 + [jnp.inf])))
    assert count_down(jnp.full(41, 900.0)).tolist() == [0] * 41


class Gust(struct.PyTreeNode):
    """A user's stage. With wide weights it is a large network."""

    weights: jax.Array
    writes = ("entities.velocity",)

    def __call__(self, world, state, action, key):
        push = jnp.tanh(jax.random.normal(key, self.weights.shape[:1]) @ self.weights)[0]
        return state.replace(entities=state.entities.replace(velocity=state.entities.velocity.at[0, 0].add(push)))


def kernels_in(lowered):
    return lowered.as_text().count(f"custom_call @{KERNEL}")


@pytest.mark.parametrize("width", [64, 256])
def test_a_users_stage_is_a_kernel_and_a_large_network_stays_with_xla_between_kernels(width):
    world = jw.make("maze", levels=2, resolution=(8, 8))
    world = world.with_stage("gust", Gust(jnp.full((width, width), 1 / width)), after="control")
    states = jax.vmap(world.reset)(jax.random.split(KEY, 4))
    step = jax.vmap(jw.World.step, (None, 0, None))
    traced = jax.jit(step).trace(world, states, jw.Action())
    is_network = "dot_general" in primitives_in(traced.jaxpr.jaxpr)
    assert (is_network, kernels_in(traced.lower())) == ((True, len(world.stages) - 1) if width > 64 else (False, 1))
    ours = step(world, states, jw.Action()).entities.position
    with jw.use_backend("xla"):
        np.testing.assert_allclose(ours, step(world, states, jw.Action()).entities.position, atol=1e-3)
    assert (ours != states.entities.position).any()


def test_other_platforms_get_plain_xla():
    world = jw.make("maze", levels=2, resolution=(8, 8))
    play = jax.jit(lambda world, key: world.render(world.step(world.reset(key), jw.Action(forward=1.0))).rgb)
    assert kernels_in(play.lower(world, KEY)) == 3
    assert kernels_in(play.trace(world, KEY).lower(lowering_platforms=("cuda",))) == 0


def test_a_channel_that_is_not_used_is_not_drawn():
    world = jw.make("maze", levels=2, resolution=(7, 9))
    text = jax.jit(lambda world, state: world.render(state).rgb).lower(world, world.reset(KEY)).as_text()
    assert "7x9x3xui8" in text and "7x9xf32" not in text


def test_an_unknown_backend_is_refused():
    with pytest.raises(ValueError, match='the backend must be "kernels", "xla" or "accelerator", not \'llvm\''):
        jw.use_backend("llvm")


def test_the_code_of_dropped_programs_is_unloaded(monkeypatch, quick_collections):
    monkeypatch.setattr(library, "_KEPT_PROGRAMS", 1)

    def loaded():
        gc.collect()
        return sum(bool(entry.function) for entry in runtime._ENTRIES)

    kept = kernel(lambda x: x - 1)
    assert kept(1) == 0
    before = loaded()
    for number in range(12):
        assert kernel(lambda x, number=number: x * 3 + number)(1) == 3 + number
    assert loaded() <= before + 2
    assert kept(5) == 4


def test_a_jitted_function_outlives_the_caches_of_jax(monkeypatch, quick_collections):
    monkeypatch.setattr(library, "_KEPT_PROGRAMS", 1)
    old = jax.jit(lambda x: kernel(lambda x: x * 5 - 2)(x))
    assert old(1) == 3
    for number in range(3):
        assert kernel(lambda x, number=number: x + 7 * number)(1) == 1 + 7 * number
    # Thousands of compilations would push `old` out of these, and leave its executable.
    for cached in (pjit._pjit_lower, pxla._cached_lowering_to_hlo, pxla._cached_compilation):
        cached.cache_clear()
    gc.collect()
    assert old(2) == 8


def test_a_module_that_does_not_compile_is_reported_and_the_next_one_compiles():
    pool = workers.Workers()
    with pytest.raises(RuntimeError, match=r"(?s)could not compile a kernel. JAXWORLD_BACKEND=xla .*expected"):
        pool.submit("this is no module").result()
    assert b"fine" in pool.submit("define void @fine() { ret void }").result()


ON_OTHER_THREADS = """
import hashlib, os, sys
if sys.argv[1] == "one core":
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
import jax, numpy as np
import jaxworld as jw

env = jw.Env(jw.make("examples/last_stand", resolution=(24, 32)))
keys = jax.random.split(jax.random.key(0), 48)

def play(keys):
    def step(states, number):
        own = jax.vmap(jax.random.fold_in, (0, None))(keys, number)
        actions = jax.vmap(env.action_space().sample)(own)
        observations, states, *_ = jax.vmap(env.step)(keys, states, actions)
        return states, None
    states = jax.lax.scan(step, jax.vmap(env.reset)(keys)[1], np.arange(200))[0]
    return states.entities.position, jax.vmap(env.world.render)(states).rgb

def show(results):
    print(hashlib.sha256(b"".join(np.asarray(one).tobytes() for one in results)).hexdigest())

if sys.argv[1] != "devices":
    show(jax.jit(play)(keys))
for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit) * (sys.argv[1] == "devices"):
    mesh, spec = jax.make_mesh((jax.device_count(),), ("worlds",), (kind,)), jax.P("worlds")
    for function in (play, jax.shard_map(play, mesh=mesh, in_specs=spec, out_specs=spec)):
        results = jax.jit(function)(jax.device_put(keys, jax.NamedSharding(mesh, spec)))
        assert all(one.sharding.shard_shape(one.shape)[0] == 6 for one in results)
        show(results)
"""


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="it needs a way to give a process one core")
def test_results_do_not_depend_on_threads_or_devices():
    digests = [
        subprocess.check_output(
            [sys.executable, "-c", ON_OTHER_THREADS, way], env=os.environ | {"JAX_NUM_CPU_DEVICES": devices}
        )
        for way, devices in (("every core", "1"), ("one core", "1"), ("devices", "8"))
    ]
    lines = b"".join(digests).split()
    assert len(lines) == 6 and len(set(lines)) == 1
