"""Records where bullets hit, so that frames show blood and puffs of smoke there."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.frame import Semantic
from jaxworld.core.protocols import STOPS_SHOTS
from jaxworld.core.splashes import BLOOD_KIND, MEMORY_KEY, Splashes
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.random import HashRng
from jaxworld.ops.searching import for_each_true
from jaxworld.stages.context import BuildContext

SPLASH_WRITES = (f"memory.{MEMORY_KEY}",)  # what a stage that calls `add_splashes` must declare

_GAP_TO_BODY = 10.0  # units in front of what was hit
_GAP_TO_WALL = 4.0
_MAX_LIFT = 4.0  # units by which a splash lies above or below the hit, at random
_FRAME_TICKS = 8  # of blood, which begins at a later and smaller frame for less damage
_SMALL_WOUND = 9  # damage
_LARGE_WOUND = 12
_MAX_PUFF_SKIP = 4  # ticks


class SplashMemory(struct.PyTreeNode):
    """Only holds the splashes. The stages that fire bullets add them."""

    reads = ()
    writes = ()

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the stage if the world has the kinds of splashes."""
        return cls() if BLOOD_KIND in context.kinds.names and context.simulates_start else None

    def init(self, world: World, state: State) -> Splashes:
        """Returns the empty ring."""
        return Splashes.empty()

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        return state


def add_splashes(
    world: World,
    state: State,
    rng: HashRng,
    is_shot: Bool[Array, " bullets"],
    shooter: Int[Array, " bullets"],
    origin: Float[Array, "bullets 3"],
    ray: Float[Array, "bullets 3"],
    victim: Int[Array, " bullets"],
    damage: Float[Array, " bullets"],
) -> State:
    """Adds a splash for each bullet that hits a body or the terrain.

    Args:
        world: The world, which must have splashes.
        state: The state.
        rng: For the splashes' heights.
        is_shot: Which bullets exist.
        shooter: The slot of each one's shooter.
        origin: Where each starts.
        ray: From there to its victim, or to the end of its range.
        victim: The slot that it hits, or -1.
        damage: What it does to a victim.
    """
    world, frozen, origin, ray, damage = jax.lax.stop_gradient((world, state, origin, ray, damage))
    entities = frozen.entities

    def add(bullet: Int[Array, ""], exists: Bool[Array, ""], splashes: Splashes) -> Splashes:
        start, path, slot, wound = (take(values, bullet) for values in (origin, ray, victim, damage))
        cell = take(entities.cell, take(shooter, bullet))
        fraction = jnp.where(slot >= 0, 1, world.terrain.trace(frozen.terrain, cell, start, path, STOPS_SHOTS))
        gap = jnp.where(slot >= 0, _GAP_TO_BODY, _GAP_TO_WALL) * jax.lax.rsqrt(jnp.sum(path**2) + 1e-6)
        draws = rng.fold_in(bullet)
        position = (start + path * jnp.maximum(fraction - gap, 0)).at[2].add(_MAX_LIFT * draws.triangular("lift"))
        footing = world.terrain.footing_at(frozen.terrain, position)

        category = take(world.kinds.semantic, take(entities.kind, jnp.maximum(slot, 0)))
        is_blood = (slot >= 0) & ((category == int(Semantic.MONSTER)) | (category == int(Semantic.PLAYER)))
        blood_skip = _FRAME_TICKS * jnp.where(wound < _SMALL_WOUND, 2, wound <= _LARGE_WOUND)
        return splashes.add(
            exists & ((slot >= 0) | (fraction < 1)),
            position=position,
            floor=footing.floor,
            cell=footing.cell,
            is_blood=is_blood,
            tick=frozen.tick,
            skipped=(is_blood * blood_skip + _MAX_PUFF_SKIP * draws.uniform("skip")).astype(jnp.int32),
        )

    return state.replace(memory=state.memory | {MEMORY_KEY: for_each_true(is_shot, add, frozen.memory[MEMORY_KEY])})
