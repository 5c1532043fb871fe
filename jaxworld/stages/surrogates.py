"""The surrogate gradients of pickups, hits and deaths, in a world with softness."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.kinds import Activity
from jaxworld.core.protocols import Body
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.surrogates import Softness, gradient_only, overlap
from jaxworld.stages.collision import Boxes


def touches(softness: Softness, boxes: Boxes, position: Float[Array, "3"], body: Body) -> Float[Array, " boxes"]:
    """The degree of `boxes.touched`. Only the plan is soft; heights are not."""
    margin = overlap(boxes.x - position[0], boxes.y - position[1], boxes.radius + body.radius)
    return softness.degree(margin) * boxes.touched(position, body._replace(radius=jnp.array(jnp.inf)))


def reached(softness: Softness, world: World, state: State) -> Float[Array, "players slots"]:
    """The degree to which each living player touches each entity, those just picked up included."""
    kinds, entities, players = world.kinds, state.entities, state.entities.head(world.seats)
    boxes = Boxes.of(kinds, entities, entities.active | state.events["taken"])
    degrees = jax.vmap(lambda place, *size: touches(softness, boxes, place, Body(*size)))(
        players.position, take(kinds.radius, players.kind), take(kinds.height, players.kind)
    )
    return degrees * (players.activity < Activity.DEATH)[:, None]


def dying(softness: Softness, state: State) -> Float[Array, " actors"]:
    """The degree of `events["died"]`. Earlier blows count only in a real death, or each would count in every tick."""
    died, damage = state.events["died"], state.events["damage"]
    own = state.entities.head(len(died))
    margin = jnp.where(died, -own.health, gradient_only(damage) - lax.stop_gradient(own.health))
    return softness.degree(margin) * (died | (own.active & (own.activity < Activity.DEATH)))


def graze(
    state: State, tried: Bool[Array, "*n"], victim: Int[Array, "*n"], degree: Float[Array, "*n"], amount: Array
) -> State:
    """Gives the victims' `hurt` the gradient of blows that landed to a degree."""
    hurt = state.entities.attributes["hurt"]
    slope = jnp.where(tried, gradient_only(degree) * amount, 0)
    return state.replace(entities=state.entities.with_head(hurt=hurt.at[victim].add(slope, mode="drop")))
