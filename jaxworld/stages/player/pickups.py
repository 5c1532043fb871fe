"""Items that players take by walking over them.

MERGED: Powers that wear off."""

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.protocols import Body
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.surrogates import gradient_only
from jaxworld.stages.collision import Boxes
from jaxworld.stages.surrogates import reached


class Pickups(struct.PyTreeNode):
    """An item raises health or attributes by an amount, up to a limit. It stays if it would raise nothing.

    A player's attribute `most_NAME` lifts every limit of NAME to at least its own value.
    """

    amount: dict[str, Float[Array, " kinds"]]
    limit: dict[str, Float[Array, " kinds"]]
    always: Bool[Array, " kinds"]  # taken even then

    tunable = ("amount", "limit")

    @property
    def writes(self) -> tuple[str, ...]:
        fields = (name if name == "health" else f"attributes.{name}" for name in self.amount)
        return ("entities.active", "events.taken", *(f"entities.{name}" for name in fields))

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        for player in range(world.seats):
            state = self._collect(world, state, player)
        return state

    def _collect(self, world: World, state: State, player: int) -> State:
        """One item a tick, so that each is judged on what the last left."""
        kinds, entities, pool = world.kinds, state.entities, world.kinds.slots(Pool.ITEMS)
        items, kind = entities.run(pool), entities.kind[player]
        body = Body(take(kinds.radius, kind), take(kinds.height, kind))
        touched = Boxes.of(kinds, items, items.active).touched(entities.position[player], body)
        touched &= entities.activity[player] < Activity.DEATH
        held = {
            name: (entities.health if name == "health" else entities.attributes[name])[player] for name in self.amount
        }

        def gains_of() -> dict[str, Float[Array, " kinds"]]:
            limit = {
                name: jnp.maximum(self.limit[name], held[f"most_{name}"])
                if f"most_{name}" in held
                else self.limit[name]
                for name in held
            }
            return {name: jnp.clip(limit[name] - held[name], 0, self.amount[name]) for name in held}

        def collect(fields: tuple[Array, Array, dict[str, Array]]) -> tuple[Array, Array, dict[str, Array]]:
            active, taken, _ = fields
            gains = gains_of()
            wanted = touched & take(self.always | (sum(gains.values()) > 0), items.kind)
            place = jnp.max(jnp.where(wanted, jnp.arange(len(pool), dtype=jnp.int32), -1))
            item, found = (
                take(items.kind, jnp.maximum(place, 0)),
                jnp.arange(len(active)) == jnp.where(place < 0, -1, pool.start + place),
            )
            return (
                active & ~found,
                taken | found,
                {name: held[name] + (place >= 0) * take(gains[name], item) for name in held},
            )

        active, taken, after = if_any_in_batch(touched, collect, (entities.active, state.events["taken"], held))
        if world.softness:
            slope = gradient_only(reached(world.softness, world, state)[player, pool.start : pool.stop])
            after = {name: after[name] + slope @ take(gain, items.kind) for name, gain in gains_of().items()}
        return state.replace(
            entities=entities.replace(active=active).with_slot(player, **after), events=state.events | {"taken": taken}
        )


POWERS = ("invulnerable", "invisible", "shielded", "night_vision")  # attributes that hold the ticks left


class Powers(struct.PyTreeNode):
    names: tuple[str, ...] = struct.field(pytree_node=False)
    slots: int = struct.field(pytree_node=False)

    @property
    def writes(self) -> tuple[str, ...]:
        return tuple(f"entities.attributes.{name}" for name in self.names)

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        left = {name: jnp.maximum(state.entities.attributes[name][: self.slots] - 1, 0) for name in self.names}
        return state.replace(entities=state.entities.with_head(**left))
