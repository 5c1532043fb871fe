"""A learned correction to what any other stage does."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.state import State, overwrite_rows
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, listing, match_name
from jaxworld.learned.binding import Binding
from jaxworld.learned.entities.features import rotated
from jaxworld.ops.angles import wrap_angle
from jaxworld.ops.trees import is_under

POSITION, YAW, REWARD = "entities.position", "entities.yaw", "reward"
ATTRIBUTE = "entities.attributes."
# With any attribute, these are what can be corrected.
CORRECTABLE = (POSITION, "entities.velocity", YAW, "entities.pitch", "entities.health", REWARD)

_STATE = ("entities.velocity", "entities.pitch", "entities.health")  # seen, whatever is corrected


class ResidualNetwork(nn.Module):
    """It begins by correcting nothing. Its linear path extrapolates where its hidden layers would not."""

    width: int
    depth: int
    outputs: int

    @nn.compact
    def __call__(self, features: Float[Array, "n features"]) -> Float[Array, "n outputs"]:
        hidden = features
        for _ in range(self.depth):
            hidden = nn.gelu(nn.Dense(self.width)(hidden))
        return nn.Dense(self.outputs, kernel_init=nn.initializers.zeros)(jnp.concatenate([features, hidden], axis=1))


class Residual(struct.PyTreeNode):
    """Runs a rule, and adds a network's output to some of the fields that it writes, for each entity alone.

    A checkpoint holds no rule. `with_stage` wraps the world's own, so the weights carry over to other maps.
    """

    weights: dict[str, Any]
    centre: Float[Array, " features"]
    spread: Float[Array, " features"]
    scale: Float[Array, " outputs"]  # of the errors that it was trained on
    replaces: str = struct.field(pytree_node=False)  # the rule's name
    fields: tuple[str, ...] = struct.field(pytree_node=False)
    width: int = struct.field(pytree_node=False)
    depth: int = struct.field(pytree_node=False)
    binding: Binding = struct.field(pytree_node=False)
    rule: Any = None

    def bind(self, world: World) -> "Residual":
        rule = world.stages[match_name(self.replaces, world.stages, "stage", f"a residual on {world.name}")]
        rule = rule.rule if isinstance(rule, Residual) else rule
        if others := [field for field in self.fields if not is_under(field, tuple(rule.writes))]:
            raise JaxworldValueError(
                f"a residual corrects what its rule writes, and {self.replaces!r} leaves {listing(others)}"
            )
        return self.replace(rule=rule, binding=self.binding.to(world, f"the residual on {self.replaces!r}"))

    @property
    def writes(self) -> tuple[str, ...]:
        """The core derives the cell and the floor of a corrected position, unless a stage claims them."""
        claimed = () if self.rule is None else self.rule.writes
        return tuple(field for field in claimed if POSITION not in self.fields or field != "entities.cell")

    @property
    def tunable(self) -> tuple[str, ...]:
        declared = getattr(self.rule, "tunable", None)
        return ("weights", "rule") if declared is None else ("weights", *(f"rule/{name}" for name in declared))

    def __getattr__(self, name: str) -> Any:
        """A stage has these only if its rule does."""
        if name in ("init", "period", "slots"):
            return getattr(self.rule, name)
        raise AttributeError(name)

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        if self.rule is None:
            raise JaxworldValueError("this residual has no rule yet. Add it to a world with world.with_stage.")
        after = self.rule(world, state, action, key)
        changes = self.scale[None] * self.predict(self.features(state, after, action))
        return self._corrected(state, after, jnp.where(self.applies(state, after)[:, None], changes, 0))

    def predict(self, features: Float[Array, "n features"]) -> Float[Array, "n outputs"]:
        """In units of `scale`."""
        network = ResidualNetwork(self.width, self.depth, len(self.scale))
        found: Any = network.apply({"params": self.weights}, (features - self.centre[None]) / self.spread[None])
        return found

    def applies(self, before: State, after: State) -> Bool[Array, " rows"]:
        """To the entities of known kinds that the rule neither made nor removed."""
        old, new = (state.entities.head(self._rows(state)) for state in (before, after))
        return (
            old.active & new.active & (old.id == new.id) & (self.binding.own_rows(old.kind) < len(self.binding.kinds))
        )

    def features(self, before: State, after: State, action: Action) -> Float[Array, "rows features"]:
        """An entity's own state, what the rule did to it, and its keys. No position or heading is absolute."""
        rows, entities = self._rows(before), before.entities.head(self._rows(before))
        seen = [field for field in dict.fromkeys((*_STATE, *self.fields)) if field not in (POSITION, YAW)]
        parts = [_turned(_column(before, field, rows), -entities.yaw) for field in seen]
        parts += [self.change(before, before, after), entities.grounded[:, None]]
        parts += [_padded(field, rows)[:, None] for field in jax.tree.leaves(action)]
        parts += [jax.nn.one_hot(self.binding.own_rows(entities.kind), len(self.binding.kinds))]
        return jnp.concatenate([part.astype(float) for part in parts], axis=1)

    def change(self, frame: State, old: State, new: State) -> Float[Array, "rows outputs"]:
        """In the corrected fields, with vectors in each entity's own frame as it is in `frame`."""
        rows, parts = self._rows(frame), []
        for field in self.fields:
            change = _column(new, field, rows) - _column(old, field, rows)
            parts.append(wrap_angle(change) if field == YAW else _turned(change, -frame.entities.yaw[:rows]))
        return jnp.concatenate(parts, axis=1)

    def _corrected(self, before: State, state: State, changes: Float[Array, "rows outputs"]) -> State:
        for field in self.fields:
            old = read_field(state, field)
            change, changes = jnp.split(changes, [3 if old.ndim == 2 else 1], axis=1)
            change = _turned(change, before.entities.yaw[: len(change)])[: len(old)]
            new = old[: len(change)] + change.reshape(-1, *old.shape[1:])
            if field == REWARD:
                state = state.replace(reward=overwrite_rows(old, new))
            else:
                new = wrap_angle(new) if field == YAW else new
                state = state.replace(entities=state.entities.with_head(**{field.rpartition(".")[2]: new}))
        return state

    def _rows(self, state: State) -> int:
        longest = max(len(read_field(state, field)) for field in self.fields)
        return min(longest, getattr(self.rule, "slots", longest))


def read_field(state: State, field: str) -> Array:
    name = field.rpartition(".")[2]
    if field.startswith(ATTRIBUTE):
        return state.entities.attributes[name]
    found: Array = state.reward if field == REWARD else getattr(state.entities, name)
    return found


def _column(state: State, field: str, rows: int) -> Float[Array, "rows size"]:
    return _padded(read_field(state, field), rows).reshape(rows, -1)


def _padded(values: Array, rows: int) -> Array:
    return jnp.pad(values[:rows], [(0, max(rows - len(values), 0))] + [(0, 0)] * (values.ndim - 1))


def _turned(values: Float[Array, "rows size"], angle: Float[Array, " rows"]) -> Float[Array, "rows size"]:
    """A vector about the vertical; a scalar stays."""
    return rotated(values, jnp.cos(angle), jnp.sin(angle)) if values.shape[1] == 3 else values
