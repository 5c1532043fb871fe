"""What a GPU or TPU gets. test_worlds.py runs every built-in world's program against the kernels."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jaxworld as jw
from jaxworld.backend import by_platform, chunks, kernel
from jaxworld.backend.promotion import standard_promotion
from jaxworld.ops.indexing import add_at
from jaxworld.ops.masks import any_in_batch
from jaxworld.ops.searching import MAX_AT_ONCE, search_where
from jaxworld.train.config import read_config
from jaxworld.train.ppo.learner import PpoLearner
from tests.accelerators import colliding_sums, export, run_on_cpu
from tests.conftest import assert_same

KEY = jax.random.key(0)
# More bodies than fit, so that most tries fail, many land beside each other, and some find no room at all
CROWDED = """
[terrain]
grid = "@..cc\\n....c\\n....."
legend.c = { tag = "corner" }
[episode]
combat = false
[kinds.crate]
solid = true
radius = 22
slots = 40
[[spawns]]
kind = "crate"
tag = "corner"
count = 4
[[spawns]]
kind = "crate"
count = 24
"""


@pytest.fixture(scope="module")
def room(world_from):
    return world_from('terrain.grid = "@.."\nepisode.combat = false', resolution=(8, 8))


def batch_of(world, size=2):
    return jax.eval_shape(jax.vmap(world.reset), jax.random.split(KEY, size))


def loops_in(exported):
    return exported.mlir_module().count("stablehlo.while")


def test_each_platform_gets_its_own_form_and_a_cpu_never_traces_the_other():
    traced = []

    def function(x):
        return by_platform(x, cpu=lambda x: x + 1, accelerator=lambda x: traced.append(x) or x + 2)

    x = jnp.arange(3)
    assert jax.jit(jax.vmap(function))(x).tolist() == [1, 2, 3] and not traced
    assert run_on_cpu(export(jax.vmap(function), x))(x).tolist() == [2, 3, 4]
    with jw.use_backend("accelerator"):
        assert jax.jit(function)(x).tolist() == [2, 3, 4]


@pytest.mark.parametrize("rows", [7, 2 * MAX_AT_ONCE + 5])
@standard_promotion()
def test_a_wide_search_leaves_out_no_row(rows):
    flags = np.random.default_rng(0).random((3, rows)) < np.array([[0], [0.3], [1]])
    with jw.use_backend("accelerator"):
        found = jax.jit(jax.vmap(lambda own: search_where(own, lambda at: 2 * at, jnp.full(rows, -1))))(flags)
    np.testing.assert_array_equal(found, np.where(flags, 2 * np.arange(rows), -1))


def test_bodies_that_seek_room_side_by_side_land_where_they_would_in_turn(world_from):
    world, keys = world_from(CROWDED), jax.random.split(KEY, 16)
    reset = jax.vmap(world.reset)
    expected, found = reset(keys).entities, run_on_cpu(export(reset, keys))(keys).entities
    assert 6 < expected.active.sum(axis=1).min() <= expected.active.sum(axis=1).max() < 29
    assert_same((found.active, found.id), (expected.active, expected.id))
    np.testing.assert_allclose(found.position, expected.position, atol=1e-3)


def test_sums_at_an_index_have_no_collisions_and_keep_their_gradient():
    random = np.random.default_rng(0)
    totals, values = random.random((4, 2), np.float32), random.random((5, 2), np.float32)
    index = np.int32([1, 3, 1, 4, 1])
    expected = np.pad(totals, ((0, 1), (0, 0)))
    np.add.at(expected, index, values)
    exported = export(add_at, totals, index, values)
    for add in add_at, run_on_cpu(exported):
        np.testing.assert_allclose(add(totals, index, values), expected[:4], rtol=1e-6)
    assert not colliding_sums(exported)
    assert colliding_sums(export(lambda totals, index: totals.at[index].add(values), totals, index))
    gradient = jax.grad(lambda values: add_at(totals, index, values)[1].sum())(values)
    np.testing.assert_array_equal(gradient[:, 0], index == 1)


@kernel
def wide(x, shared):
    """It holds 4 MB on the way."""
    return jnp.sum(jnp.arange(2**20, dtype=jnp.float32) % x) + shared


@pytest.mark.parametrize(("card_bytes", "is_cut"), [(2**33, False), (2**26, True)])
def test_chunks_follow_the_cards_memory(monkeypatch, card_bytes, is_cut):
    monkeypatch.setattr(chunks, "_DEFAULT_CARD_BYTES", card_bytes)
    x, function = jnp.arange(1.0, 8 + is_cut), jax.vmap(wide, (0, None))
    exported = export(function, x, 0.5)
    assert loops_in(exported) == is_cut
    np.testing.assert_allclose(run_on_cpu(exported)(x, 0.5), function(x, 0.5), rtol=1e-4)


def test_chunks_can_be_set():
    function, x = jax.vmap(wide, (0, None)), jnp.arange(1.0, 7)
    with jw.use_chunks(2):
        assert "tensor<2x1048576xf32>" in export(function, x, 0.5).mlir_module()
    assert "tensor<6x1048576xf32>" in export(function, x, 0.5).mlir_module()
    for wrong in 0, 1.5, "many", True:
        with pytest.raises(ValueError, match="whole number of worlds"):
            jw.use_chunks(wrong)


def test_each_card_of_a_mesh_loops_over_its_own_worlds():
    """A test on the whole batch would make the cards synchronise at every turn."""
    halve = kernel(lambda x: jax.lax.while_loop(lambda x: any_in_batch(x > 1), lambda x: jnp.where(x > 1, x / 2, x), x))
    mesh = jax.sharding.AbstractMesh((4,), ("worlds",), (AxisType.Auto,))
    x = jax.ShapeDtypeStruct((8,), jnp.float32, sharding=NamedSharding(mesh, PartitionSpec("worlds")))
    assert re.search(r"stablehlo\.while.*tensor<2xf32>", export(jax.vmap(halve), x).mlir_module())


@pytest.mark.parametrize("name", ["doom/take_cover", "doom/movement"])
def test_learned_stages_export(room, name):
    learned = jw.pretrained(name)
    world = learned if isinstance(learned, jw.World) else room.with_stage("movement", learned)
    exported = export(jax.vmap(lambda state: world.step(state, jw.Action(forward=1.0))), batch_of(world))
    assert "stablehlo.dot_general" in exported.mlir_module() and not colliding_sums(exported)


def test_a_gradient_through_steps_and_a_smooth_frame_exports(room):
    def brightness(forward, states):
        last, _ = jw.rollout(room, states, jw.Action(forward=forward), KEY, steps=2, auto_reset=False)
        return jax.vmap(lambda state: room.render(state, smooth=True).rgb)(last).mean()

    (gradient,) = export(jax.grad(brightness), jnp.ones((2, 2)), batch_of(room)).out_avals
    assert gradient.shape == (2, 2)


@standard_promotion()
def test_the_gpu_preset_of_ppo_lowers_with_convolutions_in_bfloat16_and_donates_its_carry(pytestconfig, tmp_path):
    (tmp_path / "room.toml").write_text('terrain.grid = "@.."\nepisode.combat = false')
    changes = {"world.source": str(tmp_path / "room.toml"), "ppo.worlds": 2}
    learner = PpoLearner([read_config(pytestconfig.rootpath / "experiments/gpu.toml").with_overrides(changes)])
    for platform in "cuda", "tpu":
        text = learner.lower([learner.abstract_carry()], platform).as_text()
        assert re.search(r"stablehlo\.convolution.*xbf16>", text) and "custom_call @jaxworld" not in text
        assert re.search(r"tf\.aliasing_output|jax\.buffer_donor", text)
