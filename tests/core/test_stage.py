"""The optional members of the stage contract: `attributes`, `events`, `reads` and `stage_name`."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

import jaxworld as jw
from jaxworld.core.conformance import check_reads

KEY = jax.random.key(0)
# A coin appears at tick 2, in a slot that has been empty until then.
ROOM = """
terrain.grid = "@.."
variables.score = 0
kinds.coin = { slots = 1 }
rules = [{ when = "tick == 2", then = "spawn(coin, x=160, y=32)" }]
"""


class Drain(struct.PyTreeNode):
    """Takes 1 from the charge of every slot in each tick."""

    attributes = {"charge": 10}  # noqa: RUF012
    writes = ("entities.attributes.charge",)

    def __call__(self, world, state, action, key):
        return state.replace(entities=state.entities.with_head(charge=state.entities.attributes["charge"] - 1))


class Counter(struct.PyTreeNode):
    """Counts ticks in its own memory, whatever its name."""

    increment: int
    writes = ("memory",)

    def init(self, world, state):
        return 0

    def __call__(self, world, state, action, key, *, stage_name):
        return state.replace(memory=state.memory | {stage_name: state.memory[stage_name] + self.increment})


def make_stage(function=lambda world, state: state, **members):
    """Returns a stage with the given class members."""
    members = {"writes": ("reward",), "__call__": lambda _, world, state, *__: function(world, state)} | members
    return type("Stage", (struct.PyTreeNode,), members)()


@pytest.fixture(scope="module")
def room(world_from):
    return world_from(ROOM, resolution=(4, 4)).without_stage("control").without_stage("movement")


@pytest.fixture(scope="module")
def start(room):
    return room.reset(KEY)


@pytest.fixture(scope="module")
def draining(room):
    return room.with_stage("drain", Drain())


def charge(state):
    return state.entities.attributes["charge"].tolist()


def test_a_declared_attribute_reaches_every_slot_and_every_spawn(draining):
    state = draining.reset(KEY)
    assert charge(state) == [10, 10]
    for _ in range(3):
        state = draining.step(state, jw.Action())
    assert state.entities.active.all() and charge(state) == [7, 9]


def test_auto_reset_restores_a_declared_attribute(start, draining):
    world = draining.with_params({"outcome/timeout": 2})
    states = jax.vmap(world.adopt)(jax.tree.map(lambda field: field[None], start))
    last, _ = jw.rollout(world, states, jw.Action(), KEY, steps=3)
    assert charge(last) == [[9, 9]]


def test_adopt_adds_keeps_and_drops_a_declared_attribute(room, start, draining):
    with pytest.raises(jw.JaxworldError, match=r"lacks attributes.*charge.*world\.adopt"):
        draining.step(start, jw.Action())
    stepped = draining.step(draining.adopt(start), jw.Action())
    assert charge(draining.adopt(stepped)) == [9, 9]
    chex.assert_trees_all_equal(draining.without_stage("drain").adopt(stepped).entities, start.entities)


def test_a_declared_attribute_is_saved_with_the_world_and_the_state(start, draining, tmp_path):
    jw.save(tmp_path / "state", draining.step(draining.adopt(start), jw.Action()))
    jw.save(tmp_path / "world", draining)
    world = jw.load(tmp_path / "world", like=draining)
    assert charge(world.step(jw.load(tmp_path / "state"), jw.Action())) == [8, 8]
    assert charge(world.adopt(start)) == [10, 10]


def test_stages_share_an_attribute_whose_initial_value_can_differ_by_kind(start, draining):
    world = draining.with_stage("other", make_stage(attributes={"charge": np.array([3, 4])}))
    assert charge(world.adopt(start.replace(entities=start.entities.replace(kind=jnp.arange(2))))) == [3, 4]
    assert charge(world.without_stage("other").adopt(start)) == [10, 10]


BELL = make_stage(
    lambda world, state: state.with_events(rang=(state.tick == 0)[None]), events={"rang": bool}, writes=("events.rang",)
)
LISTENER = make_stage(lambda world, state: state.replace(reward=state.reward + state.events["rang"][0]))


def test_a_declared_event_reaches_later_stages_and_the_user_and_lasts_one_tick(room, start):
    world = room.without_stage("rules").with_stage("listener", LISTENER).with_stage("bell", BELL, before="listener")
    with pytest.raises(jw.JaxworldError, match=r"lacks events.*rang.*world\.adopt"):
        world.step(start.replace(memory={}), jw.Action())
    first = world.step(world.adopt(start), jw.Action())
    assert first.events["rang"].tolist() == [True, False] and first.reward == 1
    second = world.step(first, jw.Action())
    assert not second.events["rang"].any() and second.reward == 0
    assert room.adopt(first).events.keys() == start.events.keys()


def test_check_stage_refuses_an_event_that_is_read_before_it_is_written_or_is_not_declared(room, start):
    too_early = room.with_stage("listener", LISTENER).with_stage("bell", BELL)
    with pytest.raises(jw.JaxworldError, match=r"'listener' uses events\.rang, which no stage before it"):
        check_reads(too_early, "listener", too_early.adopt(start))
    undeclared = room.with_stage("bell", make_stage(lambda world, state: state.with_events(rang=[True]), reads=()))
    with pytest.raises(jw.JaxworldError, match=r"stage 'bell': there is no event 'rang'\. A stage declares it"):
        check_reads(undeclared, "bell", start)


def test_a_stage_that_is_told_its_name_keeps_its_memory_under_any_name(room, start):
    world = room.without_stage("rules").with_stage("ones", Counter(1)).with_stage("tens", Counter(10))
    assert world.step(world.adopt(start), jw.Action()).memory == {"ones": 1, "tens": 10}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"attributes": ("charge",)}, "a mapping from names to initial values"),
        ({"attributes": {"charge": "full"}}, "a number as its initial value"),
        ({"attributes": {"charge": np.zeros(5)}}, "each of the 2 kinds"),
        ({"attributes": {"health": 1}}, "already have that name"),
        ({"attributes": {"crouch": 1}}, "already have that name"),
        ({"events": ("rang",)}, "a mapping from names to types"),
        ({"events": {"rang": False}}, "the type bool, int or float, not False"),
        ({"reads": "events.died"}, "a tuple of what it reads"),
        ({"reads": ("rewart",)}, "reads 'rewart', which is no field. Did you mean 'reward'"),
    ],
)
def test_a_malformed_declaration_is_refused(room, members, message):
    with pytest.raises(jw.JaxworldError, match=message):
        room.with_stage("broken", make_stage(**members))


def reward_score_in_a_branch(world, state):
    def add(state):
        return state.replace(reward=state.reward + state.variables["score"] + state.entities.attributes["crouch"])

    return jax.lax.cond(state.tick > 1000, add, lambda state: state, state)


def test_check_stage_refuses_an_undeclared_read_even_in_a_branch_that_is_never_taken(room):
    stage = make_stage(reward_score_in_a_branch, reads=("entities.attributes.crouch",))
    with pytest.raises(jw.JaxworldError, match=r"'bonus' uses variables\.score, but declares only reads"):
        jw.check_stage(room.with_stage("bonus", stage), "bonus")


@pytest.mark.parametrize("members", [{}, {"reads": ("entities.attributes.crouch", "variables", "events.absent")}])
def test_reads_are_optional_and_may_name_what_a_world_lacks(room, start, members):
    check_reads(room.with_stage("bonus", make_stage(reward_score_in_a_branch, **members)), "bonus", start)
