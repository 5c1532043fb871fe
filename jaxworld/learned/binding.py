"""Connects a learned stage to one world.

A learned stage knows kinds, attributes and events by name, so that it can run in worlds other than the one that it was
trained on. A kind's index among the stage's own kinds is its *model id*.
"""

import dataclasses
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, join_names
from jaxworld.ops.indexing import take


@dataclasses.dataclass(frozen=True)
class Binding:
    """The names that a learned stage uses, and their mapping to one world's kinds.

    It is a static field of the stage. The stage's `bind(world)` replaces it with `binding.bind(world, ...)`.
    """

    kinds: tuple[str, ...] = ()  # the kinds that the stage was trained on, in the order of their model ids
    attributes: tuple[str, ...] = ()  # the attributes that the stage reads or writes
    events: tuple[str, ...] = ()  # the events that the stage reads or writes
    world_kinds: tuple[str, ...] | None = None  # the kinds of the world; None until it is bound

    def bind(
        self, world: World, label: str, pools: Collection[int] = (), required_kinds: Collection[str] = ()
    ) -> "Binding":
        """Checks that the stage can run in a world, and returns the binding for that world.

        Args:
            world: The world that the stage is added to.
            label: What error messages call the stage.
            pools: The pools in which the stage must know every kind that has a slot.
            required_kinds: The kinds that the world must have, such as those that the stage spawns.

        Raises:
            JaxworldValueError: If the world lacks something that the stage needs, or has a kind that it must know and
                does not.
        """
        kinds = world.kinds
        state = state_shapes(world)
        missing = {
            "attributes": [name for name in self.attributes if name not in state.entities.attributes],
            "events": [name for name in self.events if name not in state.events],
            "kinds": [name for name in required_kinds if name not in kinds.names],
        }
        for category, names in missing.items():
            if names:
                raise JaxworldValueError(
                    f"{label} needs {category} that {world.name} does not have: {join_names(names)}"
                )
        unknown = [name for name in kinds_with_slots(world, pools) if name not in self.kinds]
        if unknown:
            raise JaxworldValueError(
                f"{label} was not trained on these kinds of {world.name}: {join_names(unknown)}. "
                f"It knows {join_names(self.kinds)}."
            )
        return dataclasses.replace(self, world_kinds=kinds.names)

    def to_model_ids(self, kind: Int[Array, "*n"]) -> Int[Array, "*n"]:
        """Maps the world's kinds to model ids. A kind that the stage does not know maps to `len(self.kinds)`."""
        unknown_id = len(self.kinds)
        ids = [self.kinds.index(name) if name in self.kinds else unknown_id for name in self._require_world_kinds()]
        return take(jnp.array(ids, jnp.int32), kind)

    def to_world_kinds(self, model_id: Int[Array, "*n"]) -> Int[Array, "*n"]:
        """Maps model ids to the world's kinds. A kind that the world lacks maps to -1."""
        names = self._require_world_kinds()
        kinds = [names.index(name) if name in names else -1 for name in self.kinds]
        return take(jnp.array(kinds, jnp.int32), model_id)

    def _require_world_kinds(self) -> tuple[str, ...]:
        if self.world_kinds is None:
            raise JaxworldValueError("this learned stage belongs to no world yet. Add it to one with world.with_stage.")
        return self.world_kinds


def kinds_with_slots(world: World, pools: Collection[int]) -> list[str]:
    """Returns the names of the world's kinds in the given pools, leaving out the pools that have no slots."""
    kinds = world.kinds
    return [name for name, pool in zip(kinds.names, kinds.pools, strict=True) if pool in pools and kinds.slots(pool)]


def read_memory(state: State, stage_name: str, label: str) -> Any:
    """Returns the memory of the stage called `stage_name`. `label` is what the error message calls the stage."""
    if stage_name not in state.memory:
        raise JaxworldValueError(
            f"{label} finds no memory under the name {stage_name!r}. Add it to a world with world.with_stage. "
            "A stage that calls it must pass on its own `stage_name`."
        )
    return state.memory[stage_name]


def state_shapes(world: World) -> State:
    """Returns the shapes and dtypes of a world's state, without its stages' memory. Nothing is computed."""
    return jax.eval_shape(lambda world: world.spawner(world, jnp.int32(0), jax.random.key(0)), world)
