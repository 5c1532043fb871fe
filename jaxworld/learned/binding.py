"""The names by which a learned stage knows kinds, attributes and events, and their numbers in one world."""

import dataclasses
from collections.abc import Collection

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, listing
from jaxworld.ops.indexing import take


@dataclasses.dataclass(frozen=True)
class Binding:
    """A static field of a stage, whose `bind(world)` replaces it with `binding.to(world, ...)`."""

    kinds: tuple[str, ...] = ()  # in the order of the network's own rows
    attributes: tuple[str, ...] = ()  # that it reads or writes
    events: tuple[str, ...] = ()
    world_kinds: tuple[str, ...] | None = None  # None until it is bound

    def to(self, world: World, stage: str, pools: Collection[int] = (), needed: Collection[str] = ()) -> "Binding":
        """Refuses a world that the stage, as messages call it, does not fit.

        Args:
            pools: those in which it must know every kind that has a slot.
            needed: the kinds that the world must have, such as those that it spawns.
        """
        kinds, state = world.kinds, state_shapes(world)
        lacking = {
            "attributes": [name for name in self.attributes if name not in state.entities.attributes],
            "events": [name for name in self.events if name not in state.events],
            "kinds": [name for name in needed if name not in kinds.names],
        }
        for what, names in lacking.items():
            if names:
                raise JaxworldValueError(f"{stage} needs {what} that {world.name} does not have: {listing(names)}")
        present = [
            name for name, pool in zip(kinds.names, kinds.pools, strict=True) if pool in pools and kinds.slots(pool)
        ]
        if unknown := [name for name in present if name not in self.kinds]:
            raise JaxworldValueError(
                f"{stage} was not trained on these kinds of {world.name}: {listing(unknown)}. "
                f"It knows {listing(self.kinds)}."
            )
        return dataclasses.replace(self, world_kinds=kinds.names)

    def own_rows(self, kind: Int[Array, "*n"]) -> Int[Array, "*n"]:
        """The network's row for each of the world's kinds; `len(self.kinds)` for one that it does not know."""
        rows = [self.kinds.index(name) if name in self.kinds else len(self.kinds) for name in self._bound()]
        return take(jnp.array(rows, jnp.int32), kind)

    def world_rows(self, row: Int[Array, "*n"]) -> Int[Array, "*n"]:
        """The world's kind for each of the network's rows; -1 for one that the world lacks."""
        names = self._bound()
        return take(jnp.array([names.index(name) if name in names else -1 for name in self.kinds], jnp.int32), row)

    def _bound(self) -> tuple[str, ...]:
        if self.world_kinds is None:
            raise JaxworldValueError("this learned stage belongs to no world yet. Add it to one with world.with_stage.")
        return self.world_kinds


def state_shapes(world: World) -> State:
    """The shapes of a world's state, without its stages' memory. Nothing is computed."""
    return jax.eval_shape(lambda world: world.spawner(world, jnp.int32(0), jax.random.key(0)), world)
