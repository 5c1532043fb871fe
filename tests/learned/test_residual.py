"""A residual as a wrapper of another stage. tests/train/supervised checks what it learns."""

import jax
import jax.numpy as jnp
from flax import struct

import jaxworld as jw
from jaxworld.learned.binding import Binding
from jaxworld.learned.residual import Residual


def test_a_residual_passes_its_stage_name_to_the_stage_that_it_wraps(world_from, monkeypatch):
    names = []

    @struct.dataclass
    class Named:
        writes = ("reward",)

        def __call__(self, world, state, action, key, *, stage_name):
            names.append(stage_name)
            return state

    monkeypatch.setattr(Residual, "predict", lambda self, features: jnp.zeros((len(features), 1)))
    ones = jnp.ones(1)
    residual = Residual({}, ones, ones, ones, "rule", ("reward",), width=1, depth=0, binding=Binding(("player",)))
    world = world_from('[terrain]\ngrid = "@"').with_stage("rule", Named()).with_stage("corrected", residual)
    for name in set(world.stages) - {"corrected"}:
        world = world.without_stage(name)
    jax.eval_shape(lambda key: world.step(world.reset(key), jw.Action()), jax.random.key(0))
    assert set(names) == {"corrected"}
