"""`fit_stage`. The manual's guide fits a Linen stage to another world, and tests/test_docs.py runs that."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx, struct

import jaxworld as jw
from jaxworld.train.supervised.fitting import fit_stage
from tests.icy import ICE, icy_recording

pytestmark = pytest.mark.usefixtures("inside_jaxworld")

QUICK = {"steps": 300, "batch": 32, "learning_rate": 0.02}


class Glide(nnx.Module):
    """Multiplies the player's horizontal velocity by a matrix."""

    writes = ("entities.velocity",)

    def __init__(self):
        self.linear = nnx.Linear(2, 2, use_bias=False, rngs=nnx.Rngs(0))
        self.unused = nnx.Param(jnp.ones(()))

    def __call__(self, world, state, action, key):
        velocity = state.entities.velocity
        return state.replace(
            entities=state.entities.replace(velocity=velocity.at[:, :2].set(self.linear(velocity[:, :2])))
        )


class Push(struct.PyTreeNode):
    weights: jax.Array
    rule: object = struct.field(pytree_node=False)
    writes = ("entities.velocity",)

    def __call__(self, world, state, action, key):
        return state.replace(entities=state.entities.replace(velocity=self.rule(state.entities.velocity, self.weights)))


@pytest.fixture(scope="module")
def walks(tmp_path_factory):
    return icy_recording(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def room(walks):
    return jw.make(walks.with_name("room.toml"))


@pytest.fixture(scope="module")
def bare(room):
    """The room without stages, since each case compiles its step again."""
    return room.replace(stage_table={}, stage_order=())


def test_an_nnx_stage_finds_the_recorded_friction_and_is_saved_with_its_world(room, walks, tmp_path):
    world = room.with_stage("glide", Glide())
    with pytest.warns(jw.JaxworldWarning, match="'glide' never had a gradient.*: glide/unused"):
        fit = fit_stage(world, "Glide", walks, **QUICK)
    extra_retention = ICE["movement/friction"] / room.params["movement/friction"]
    np.testing.assert_allclose(fit.world.stages["glide"].linear.kernel[...], extra_retention * np.eye(2), atol=2e-3)
    assert fit.held_out_error["entities.velocity"] < fit.initial_error["entities.velocity"] / 50
    assert fit.losses.shape == (300,) and fit.losses[-10:].mean() < fit.losses[0] / 50

    jw.save(tmp_path / "world", fit.world)
    loaded = jw.load(tmp_path / "world", like=world)
    np.testing.assert_equal(jax.device_get(loaded.params), jax.device_get(fit.world.params))
    with pytest.raises(jw.JaxworldError, match="is a Glide, which jaxworld cannot build"):
        jw.load(tmp_path / "world")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda velocity, weights: velocity @ weights, "fails under jit. TypeError: dot_general"),
        (lambda velocity, weights: velocity[0], r"entities.velocity is float32\[3\], not float32\[1, 3\]"),
        (lambda velocity, weights: velocity + (weights[0] > 0), "has no gradient from entities.velocity.*comparison"),
    ],
)
def test_a_broken_stage_is_reported_by_name_with_the_cause(bare, walks, rule, message):
    with pytest.raises(jw.JaxworldError, match=f"stage 'push' .*{message}"):
        fit_stage(bare.with_stage("push", Push(jnp.ones(2), rule)), "push", walks, steps=1, batch=4, examples=8)


def test_a_mistake_in_the_call_is_named(bare, walks):
    world = bare.with_stage("push", Push(jnp.ones(()), jnp.add))
    mistakes = [
        ({"fields": ["entities.velocty"]}, "Did you mean 'entities.velocity'"),
        ({"held_out": 1}, "held_out must be a number between 0 and 1"),
        ({"target": 3}, "must be a jw.World, a jw.Recording or a recording's folder"),
        ({"target": world.replace(players=2)}, "which has another number of players"),
        ({"world": bare.with_stage("push", Push(1, jnp.add))}, "stage 'push' has no parameters to fit"),
    ]
    for change, message in mistakes:
        with pytest.raises(jw.JaxworldError, match=message):
            fit_stage(**{"world": world, "name": "push", "target": walks} | change)
