"""The surrogate gradients of pickups, hits and deaths, in a world with softness.

A degree lies from 0 to 1, and is a smooth measure of how nearly an event happened. Callers use only its gradient, so
softness never changes a value.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.kinds import Activity
from jaxworld.core.protocols import Body
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.surrogates import Softness, gradient_only, penetration_depth
from jaxworld.stages.attributes import DAMAGE, DIED, HURT, TAKEN
from jaxworld.stages.collision import Boxes


def soft_overlap(softness: Softness, boxes: Boxes, position: Float[Array, "3"], body: Body) -> Float[Array, " boxes"]:
    """Returns the degree to which a body overlaps each box. Only the horizontal distance is soft."""
    margin = penetration_depth(boxes.x - position[0], boxes.y - position[1], boxes.radius + body.radius)
    overlaps_z = boxes.overlaps(position, body._replace(radius=jnp.array(jnp.inf)))
    return softness.degree(margin) * overlaps_z


def soft_contact(softness: Softness, world: World, state: State) -> Float[Array, "players slots"]:
    """Returns the degree to which each living player touches each entity, including those just picked up."""
    kinds = world.kinds
    players = state.entities.head(world.seats)
    boxes = Boxes.from_entities(kinds, state.entities, state.entities.active | TAKEN.read(state))

    def contact(position: Array, radius: Array, height: Array) -> Float[Array, " slots"]:
        return soft_overlap(softness, boxes, position, Body(radius, height))

    degrees = jax.vmap(contact)(players.position, take(kinds.radius, players.kind), take(kinds.height, players.kind))
    return degrees * (players.activity < Activity.DEATH)[:, None]


def soft_death(softness: Softness, state: State) -> Float[Array, " actors"]:
    """Returns the degree to which each actor died in this tick.

    Earlier damage has a gradient only in a real death. Otherwise each hit would count again in every later tick.
    """
    died = DIED.read(state)
    actors = state.entities.head(len(died))
    margin = jnp.where(died, -actors.health, gradient_only(DAMAGE.read(state)) - lax.stop_gradient(actors.health))
    return softness.degree(margin) * (died | (actors.active & (actors.activity < Activity.DEATH)))


def add_soft_hits(
    state: State, attempted: Bool[Array, "*n"], victim: Int[Array, "*n"], degree: Float[Array, "*n"], damage: Array
) -> State:
    """Gives the victims' pending damage the gradient of attacks that each hit to a degree. Its value is unchanged."""
    gradient = jnp.where(attempted, gradient_only(degree) * damage, 0)
    hurt = HURT.read(state.entities).at[victim].add(gradient, mode="drop")
    return state.replace(entities=HURT.write(state.entities, hurt))
