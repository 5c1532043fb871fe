"""A correct stage passes `check_stage`, and one that breaks a clause of the contract is told which."""

import itertools
import warnings
from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import pytest
from flax import struct
from jax import lax

from jaxworld.core.conformance import check_stage
from jaxworld.errors import JaxworldError, JaxworldWarning
from jaxworld.ops.masks import if_any_in_batch, tree_where


@pytest.fixture(scope="module")
def room(world_from):
    """A player and one other entity. Nothing is placed at random, so a reset traces quickly."""
    return world_from('kinds.post = {}\n[terrain]\ngrid = "@.p"\nlegend.p = { kind = "post" }')


@pytest.fixture(scope="module")
def bare(room):
    """The room with one cheap stage, since each broken stage compiles the reset and the whole step again."""
    for name in room.stages:
        room = room.without_stage(name)
    return room.with_stage("push", Stage(push))


@struct.dataclass
class Friction:
    retention: jax.Array
    writes: ClassVar = ("entities.velocity",)

    def __call__(self, world, state, action, key):
        entities = state.entities
        scale = jnp.where(entities.grounded, self.retention, 1.0)
        velocity = entities.velocity.at[:, :2].multiply(scale[:, None])
        return state.replace(entities=entities.replace(velocity=velocity))


@struct.dataclass
class Stage:
    rule: Callable = struct.field(pytree_node=False)
    gain: float = 0.0
    writes: ClassVar = ("entities.velocity", "reward")

    def __call__(self, world, state, action, key):
        return self.rule(state, action, key, self.gain)


@struct.dataclass
class FirstSlotOnly(Stage):
    slots: ClassVar = 1


def push(state, action, *_):
    return edit(state, velocity=state.entities.velocity.at[0, 0].add(action.forward[0]))


def edit(state, **fields):
    return state.replace(entities=state.entities.replace(**fields))


def reward(state, amount):
    return state.replace(reward=state.reward + amount)


def assert_passes(world, name):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", JaxworldWarning)
        check_stage(world, name)
    assert not [warning.message for warning in caught if warning.category is JaxworldWarning]


def test_friction_passes(room):
    assert_passes(room.with_stage("friction", Friction(jnp.float32(0.9))), "Friction")


def test_randomness_from_the_key_and_fields_passed_through_control_flow_pass(bare):
    def rule(state, action, key, gain):
        state = lax.fori_loop(0, 2, lambda _, state: reward(state, jax.random.normal(key)), state)
        state = if_any_in_batch(state.tick > 2, lambda old: tree_where(old.tick > 2, reward(old, gain), old), state)
        return tree_where(action.use[0] > 0.5, jax.jit(push)(state, action), state)

    assert_passes(bare.with_stage("correct", FirstSlotOnly(rule)), "correct")


COUNTER = itertools.count()


def count_on_host():
    return jax.pure_callback(lambda: jnp.float32(next(COUNTER)), jax.ShapeDtypeStruct((), jnp.float32))


BROKEN = {
    "no state": (lambda state, *_: state.entities, "must return a State, not Entities"),
    "tree": (
        lambda state, *_: state.replace(variables=state.variables | {"extra": state.tick}),
        r"variables\.extra is not expected",
    ),
    "shape": (lambda state, *_: state.replace(reward=state.reward[0]), r"reward is float32\[\], not float32\[1\]"),
    "dtype": (lambda state, *_: state.replace(tick=state.tick + 0.5), r"tick is float32\[\], not int32"),
    "weak type": (lambda state, *_: state.replace(reward=jnp.full((1,), 1.0)), "returns a weak type in reward"),
    "branch": (lambda state, action, *_: reward(state, 1.0) if action.jump[0] > 0 else state, "branches in Python"),
    "crash": (lambda state, *_: state.variables["absent"], "fails under jit. KeyError: 'absent'"),
    "undeclared": (
        lambda state, action, *_: edit(state, health=state.entities.health - (action.crouch * (action.weapon > 0))[0]),
        r"changes entities\.health at tick \d+ of random actions, but declares only",
    ),
    "undeclared key": (lambda state, action, key, _: state.replace(key=key), "changes key at rest"),
    "python randomness": (lambda state, *_: reward(state, next(COUNTER)), "is not deterministic.* in reward"),
    "host randomness": (lambda state, *_: reward(state, count_on_host()), "is not deterministic.* in reward"),
    "vmap": (
        lambda state, action, *_: if_any_in_batch(action.attack > 0.5, lambda state: reward(state, 1.0), state),
        "differs between vmap and a loop in reward",
    ),
    "nan": (
        lambda state, *_: reward(state, jnp.log(1 + state.entities.velocity[0, 0] * state.tick)),
        r"puts NaN or infinity in reward at tick \d+ of random actions",
    ),
    "state gradient": (
        lambda state, *_: reward(state, jnp.linalg.norm(state.entities.velocity[0])),
        r"not finite with respect to state\.entities\.velocity.* at rest",
    ),
    "action gradient": (
        lambda state, action, *_: reward(state, jnp.arctan2(action.strafe, action.turn)),
        r"not finite with respect to action\.strafe, action\.turn at rest",
    ),
    "own gradient": (lambda state, action, key, gain: reward(state, jnp.sqrt(gain)), r"with respect to stage\.gain"),
    "no gradient": (
        lambda state, *_: reward(state, lax.while_loop(lambda x: x < 9, lambda x: x + 1, state.reward[0])),
        "cannot be differentiated",
    ),
}


@pytest.mark.parametrize("clause", BROKEN)
def test_broken_stage_is_refused_with_its_field_and_cause(bare, clause):
    rule, message = BROKEN[clause]
    with pytest.raises(JaxworldError, match=f"^stage 'broken' .*{message}"):
        check_stage(bare.with_stage("broken", Stage(rule)), "broken")


def test_broken_promise_of_slots_is_refused(bare):
    stage = FirstSlotOnly(lambda state, *_: edit(state, velocity=state.entities.velocity + 1))
    with pytest.raises(JaxworldError, match=r"changes entities\.velocity beyond the first slots.*slots = 1"):
        check_stage(bare.with_stage("broken", stage), "broken")


def test_stage_that_never_equals_itself_is_refused(bare):
    class NeverEqual:
        writes = ()

        def __call__(self, world, state, action, key):
            return state

    jax.tree_util.register_pytree_node(NeverEqual, lambda _: ((), object()), lambda *_: NeverEqual())
    with pytest.raises(JaxworldError, match="traces again on every call"):
        check_stage(bare.with_stage("broken", NeverEqual()), "broken")


def test_undeclared_write_that_no_tried_state_shows_gets_a_warning(bare):
    stage = Stage(lambda state, *_: state.replace(truncated=state.truncated | (state.tick > 10_000)))
    with pytest.warns(JaxworldWarning, match="'late' computes truncated anew"):
        check_stage(bare.with_stage("late", stage), "late")


def test_nan_from_an_earlier_stage_is_not_blamed_on_this_one(bare):
    world = bare.with_stage("push", Stage(lambda state, *_: reward(state, jnp.nan))).with_stage("next", Stage(push))
    with pytest.raises(JaxworldError, match="an earlier stage puts NaN or infinity in reward"):
        check_stage(world, "next")


def test_unknown_name_gets_a_suggestion(bare):
    with pytest.raises(JaxworldError, match="Did you mean 'push'"):
        check_stage(bare, "posh")
