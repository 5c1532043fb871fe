"""One update of several runs on every device, as one compiled program."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PRNGKeyArray

from jaxworld.backend.devices import AXIS
from jaxworld.train.ppo.returns import Tally
from jaxworld.train.ppo.rollout import Arena, Lane, blank_lanes, decide, play
from jaxworld.train.ppo.update import Course, Pupil, Settings, first_pupil, learn


class Carry(NamedTuple):
    """All that one run needs to go on."""

    pupil: Pupil
    lanes: Lane  # [worlds]
    tally: Tally  # [worlds * players]


class Run(NamedTuple):
    """What may differ between runs that share a program."""

    settings: Settings
    params: Mapping[str, Array]


class Shape(NamedTuple):
    """All else that decides the program."""

    mesh: Mesh
    worlds: int
    horizon: int
    epochs: int
    minibatches: int


_SPLIT = Carry(PartitionSpec(), PartitionSpec(AXIS), PartitionSpec(AXIS))  # type: ignore[arg-type]


def carry_shardings(mesh: Mesh) -> Carry:
    """A prefix of a carry."""
    return jax.tree.map(lambda spec: NamedSharding(mesh, spec), _SPLIT)


@functools.partial(jax.jit, static_argnums=0)
def first_carry(shape: Shape, arena: Arena, key: PRNGKeyArray) -> Carry:
    pupil_key, worlds_key = jax.random.split(key)
    lanes = blank_lanes(arena, jax.random.split(worlds_key, shape.worlds))
    pupil = first_pupil(arena.agent, jax.tree.map(lambda field: field[0], lanes.seen), pupil_key)
    carry = Carry(pupil, lanes, Tally(*jnp.zeros((2, len(lanes.memory)))))
    return lax.with_sharding_constraint(carry, carry_shardings(shape.mesh))


@functools.cache
def update_program(shape: Shape, runs: int) -> jax.stages.Wrapped:
    """From the arena, the runs and their carries, which are donated, to new carries and each run's metrics."""

    def update_all(arena: Arena, wishes: list[Run], carries: list[Carry]) -> tuple[list[Carry], Any]:
        update = functools.partial(_update, shape, arena)
        if runs == 1:  # a batch of one would turn each matrix product into a slower kind
            carry, metrics = update(wishes[0], carries[0])
            return [carry], jax.tree.map(lambda value: value[None], metrics)
        stacked = jax.tree.map(lambda *fields: jnp.stack(fields), *zip(wishes, carries, strict=True))
        after, metrics = jax.vmap(update)(*stacked)
        return [jax.tree.map(lambda field, run=run: field[run], after) for run in range(runs)], metrics

    everywhere, split = PartitionSpec(), [_SPLIT] * runs
    sharded = jax.shard_map(
        update_all,
        mesh=shape.mesh,
        in_specs=(everywhere, everywhere, split),
        out_specs=(split, everywhere),
        check_vma=False,
    )
    return jax.jit(sharded, donate_argnums=2)


def _update(shape: Shape, arena: Arena, run: Run, carry: Carry) -> tuple[Carry, dict[str, Array]]:
    """On one device's worlds. A player's chance follows from its place in the whole batch."""
    pupil, lanes, tally = carry
    arena, count = arena.replace(world=arena.world.with_params(run.params)), len(tally.total)
    key = jax.random.fold_in(pupil.key, pupil.update)
    places = lax.axis_index(AXIS) * count + jnp.arange(count)
    keys = jax.vmap(lambda place: jax.random.split(jax.random.fold_in(key, place)), out_axes=1)(places)
    chances = jax.vmap(lambda key: jax.random.uniform(key, (shape.horizon,)), out_axes=1)(keys[0])
    lanes, experience = play(arena, pupil.weights, lanes, chances)
    last = lanes.state.ended.repeat(arena.world.players)
    _, _, final_value, _ = decide(arena.agent, pupil.weights, lanes.seen, lanes.memory, last, chances[0])
    course = Course(shape.epochs, shape.minibatches, lambda tree: lax.psum(tree, AXIS), arena.world.players)
    pupil, tally, metrics = learn(arena.agent, course, run.settings, pupil, tally, experience, final_value, keys[1])
    return Carry(pupil, lanes, tally), metrics | {"overflow": lax.pmax(jnp.max(lanes.state.overflow), AXIS)}
