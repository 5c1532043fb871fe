"""Players' movement, learned. Nothing checks or corrects where the networks put a body."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.state import EYE_ATTRIBUTES, Entities, State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.learned.binding import Binding
from jaxworld.learned.movement.features import Points, Scan, Underfoot, body_of, scan, underfoot
from jaxworld.learned.movement.networks import ContactNetwork, FallNetwork, Falls, Footwork, Heights, Outcomes
from jaxworld.ops.numerics import clip_to_unit
from jaxworld.stages.player.control import can_move

_NEEDS = Binding(attributes=("still_until", *EYE_ATTRIBUTES))
_ON_GROUND = 0.01  # units


class Stride(NamedTuple):
    """A player before its move."""

    keys: Float[Array, "*n keys 2"]  # each way of pushing, as a vector in the world
    velocity: Float[Array, "*n 2"]
    radius: Float[Array, "*n"]
    scan: Scan

    @classmethod
    def of(cls, world: World, state: State, action: Action, slot: Int[Array, ""] | int) -> "Stride":
        """`action` is that player's alone."""
        player = jax.tree.map(lambda field: field[slot], state.entities.head(world.seats))
        cos, sin = jnp.cos(player.yaw), jnp.sin(player.yaw)
        pushes = (
            clip_to_unit(action.forward) * jnp.stack([cos, sin]),
            clip_to_unit(action.strafe) * jnp.stack([sin, -cos]),
        )
        grounded, runs, alive = is_grounded(state, slot), action.sprint > 0.5, can_move(player, state.tick)
        cases = [alive & ground & pace for ground in (grounded, ~grounded) for pace in (~runs, runs)]
        keys = jnp.stack([push * case for case in cases for push in pushes])
        return cls(keys, player.velocity[:2], body_of(world, state, slot).radius, scan(world, state, slot))


def is_grounded(state: State, slot: Int[Array, ""] | int) -> Bool[Array, ""]:
    return state.entities.position[slot, 2] <= state.entities.floor[slot] + _ON_GROUND


def heights_of(
    world: World, state: State, action: Action, slot: Int[Array, ""] | int, ground: Underfoot, footwork: Footwork
) -> Heights:
    z, rise = state.entities.position[slot, 2], state.entities.velocity[slot, 2]
    headroom = ground.ceiling - body_of(world, state, slot).height - z
    jump = (action.jump > 0.5) & can_move(state.entities.head(world.seats), state.tick)[slot]
    return Heights(ground.floor - z, headroom, rise, is_grounded(state, slot), jump, footwork)


def is_borne(heights: Heights) -> Bool[Array, "*n"]:
    return heights.floor >= -_ON_GROUND


class LearnedMovement(struct.PyTreeNode):
    """A model of one player, run for each in turn. The others are to it what any solid entity is."""

    thrust: Float[Array, " keys"]
    retention: Float[Array, "2"]  # the share of velocity left after a tick in the air, and on the ground
    weights: dict[str, Any]
    width: int = struct.field(pytree_node=False)
    depth: int = struct.field(pytree_node=False)
    slots: int = struct.field(pytree_node=False, default=1)

    replaces = "movement"
    writes = (
        *(f"entities.{field}" for field in ("position", "velocity", "cell", "floor")),
        *(f"entities.attributes.{name}" for name in EYE_ATTRIBUTES),
        "memory",
    )

    def bind(self, world: World) -> "LearnedMovement":
        _NEEDS.to(world, "the learned movement")
        return self.replace(slots=world.seats)

    def init(self, world: World, state: State) -> Footwork:
        return Footwork.at_rest((self.slots,))

    def intent(self, strides: Stride) -> Float[Array, "n 2"]:
        """The move that nothing gets in the way of."""
        return strides.velocity + jnp.sum(strides.keys * self.thrust[None, :, None], axis=1)

    def outcomes(self, strides: Stride, points: Points) -> Outcomes:
        given = points, self.intent(strides), strides.radius, jnp.any(strides.keys != 0, axis=(1, 2))
        found: Any = ContactNetwork(self.width, self.depth).apply({"params": self.weights["contacts"]}, *given)
        return found

    def falls(self, heights: Heights) -> Falls:
        found: Any = FallNetwork(self.width // 2).apply({"params": self.weights["falls"]}, heights)
        return found

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        names = [name for name, memory in state.memory.items() if isinstance(memory, Footwork)]
        if self.slots != world.seats or not names:
            raise JaxworldValueError("the learned movement runs as a stage of a world. Add it with world.with_stage.")

        def move(entities: Entities, given: tuple[Int[Array, ""], Action, Footwork]) -> tuple[Entities, Footwork]:
            fields, footwork = self._move(world, state.replace(entities=entities), *given)
            return entities.with_slot(given[0], **fields), footwork

        # One after another, so that each sees where the others have gone.
        players = jnp.arange(self.slots), action, state.memory[names[0]]
        entities, memory = jax.lax.scan(move, state.entities, players)
        return state.replace(entities=entities, memory=state.memory | {names[0]: memory})

    def _move(
        self, world: World, state: State, slot: Int[Array, ""], action: Action, footwork: Footwork
    ) -> tuple[dict[str, Any], Footwork]:
        position, strides = state.entities.position[slot], _batch_of_one(Stride.of(world, state, action, slot))
        move, velocity = (one.likeliest[0] for one in self.outcomes(strides, Points.of(strides.scan, strides.radius)))
        ground = underfoot(world, state, slot, position[:2] + move)
        heights = heights_of(world, state, action, slot, ground, footwork)
        falls = self.falls(_batch_of_one(heights))
        choice = jnp.argmax(falls.logits[0])
        z = jnp.where(choice == 0, ground.floor, position[2] + falls.change[0, choice])
        fields = {
            "position": jnp.append(position[:2] + move, z),
            "velocity": jnp.append(velocity * self.retention[is_borne(heights).astype(int)], falls.rise[0, choice]),
            "cell": ground.cell,
            "floor": ground.floor,
        }
        return fields | dict.fromkeys(EYE_ATTRIBUTES, 0.0), footwork.after(heights.grounded, heights.rise)


def _batch_of_one(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[None], tree)
