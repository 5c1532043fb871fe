"""A learned correction to the output of any other stage."""

from typing import Any, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.state import State, overwrite_rows
from jaxworld.core.step import call_stage
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, join_names, match_name
from jaxworld.learned.binding import Binding
from jaxworld.learned.entities.features import rotate_xy
from jaxworld.ops.angles import wrap_angle
from jaxworld.ops.trees import is_under

POSITION = "entities.position"
YAW = "entities.yaw"
REWARD = "reward"
ATTRIBUTE_PREFIX = "entities.attributes."
# A residual can correct these fields, and any attribute.
CORRECTABLE_FIELDS = (POSITION, "entities.velocity", YAW, "entities.pitch", "entities.health", REWARD)

_INPUT_FIELDS = ("entities.velocity", "entities.pitch", "entities.health")  # inputs even if they are not corrected


class ResidualNetwork(nn.Module):
    """An MLP whose output starts at zero.

    A skip connection feeds the input straight to the last layer, which extrapolates better than the hidden layers.
    """

    width: int
    depth: int
    num_outputs: int

    @nn.compact
    def __call__(self, features: Float[Array, "n features"]) -> Float[Array, "n outputs"]:
        hidden = features
        for _ in range(self.depth):
            hidden = nn.gelu(nn.Dense(self.width)(hidden))
        output_layer = nn.Dense(self.num_outputs, kernel_init=nn.initializers.zeros)
        return output_layer(jnp.concatenate([features, hidden], axis=1))


class Residual(struct.PyTreeNode):
    """A stage that runs another stage, called its rule, and adds a network's output to what the rule wrote.

    The network runs on each entity separately. A checkpoint does not hold the rule: `world.with_stage` wraps the
    world's own, so the weights carry over to other maps.

    Attributes:
        weights: The Flax parameters of the network.
        centre: The mean of each input feature in the training data.
        spread: The standard deviation of each input feature in the training data.
        scale: The rule's mean absolute error in each output, which is the unit of the network's output.
        replaces: The name of the stage that it wraps.
        fields: The paths of the state fields that it corrects.
        width: The width of the hidden layers.
        depth: The number of hidden layers.
        binding: The kinds and attributes that it was trained on.
        rule: The wrapped stage, which `bind` sets.
    """

    weights: dict[str, Any]
    centre: Float[Array, " features"]
    spread: Float[Array, " features"]
    scale: Float[Array, " outputs"]
    replaces: str = struct.field(pytree_node=False)
    fields: tuple[str, ...] = struct.field(pytree_node=False)
    width: int = struct.field(pytree_node=False)
    depth: int = struct.field(pytree_node=False)
    binding: Binding = struct.field(pytree_node=False)
    rule: Any = None

    def bind(self, world: World) -> "Residual":
        """Wraps the world's stage of the name `replaces`. If that is a residual too, this one takes its place."""
        rule = world.stages[match_name(self.replaces, world.stages, "stage", f"a residual on {world.name}")]
        if isinstance(rule, Residual):
            rule = rule.rule
        unwritten = [field for field in self.fields if not is_under(field, tuple(rule.writes))]
        if unwritten:
            raise JaxworldValueError(
                f"a residual corrects what its rule writes, and {self.replaces!r} leaves {join_names(unwritten)}"
            )
        return self.replace(rule=rule, binding=self.binding.bind(world, f"the residual on {self.replaces!r}"))

    @property
    def writes(self) -> tuple[str, ...]:
        """The fields that the rule writes.

        If the position is corrected, `entities.cell` is left out, so that the core derives the cell and floor again.
        """
        writes = () if self.rule is None else self.rule.writes
        return tuple(field for field in writes if POSITION not in self.fields or field != "entities.cell")

    @property
    def tunable(self) -> tuple[str, ...]:
        """The fields that appear in `world.params`: the weights, and the rule's own under `rule/`."""
        rule_params = getattr(self.rule, "tunable", None)
        if rule_params is None:
            return ("weights", "rule")
        return ("weights", *(f"rule/{name}" for name in rule_params))

    def __getattr__(self, name: str) -> Any:
        """Forwards the optional members of the stage contract, so that a residual has them only if its rule does."""
        if name in ("init", "period", "slots", "attributes", "events"):
            return getattr(self.rule, name)
        raise AttributeError(name)

    def __call__(
        self, world: World, state: State, action: Action, key: PRNGKeyArray, *, stage_name: str | None = None
    ) -> State:
        if self.rule is None:
            raise JaxworldValueError("this residual has no rule yet. Add it to a world with world.with_stage.")
        after = call_stage(world, stage_name or self.replaces, self.rule, state, action, key)
        corrections = self.scale[None] * self.predict(self.features(state, after, action))
        corrections = jnp.where(self.entity_mask(state, after)[:, None], corrections, 0)
        return self._apply_corrections(state, after, corrections)

    def predict(self, features: Float[Array, "n features"]) -> Float[Array, "n outputs"]:
        """Returns the corrections in units of `scale`."""
        network = ResidualNetwork(self.width, self.depth, len(self.scale))
        standardised = (features - self.centre[None]) / self.spread[None]
        return cast(Array, network.apply({"params": self.weights}, standardised))

    def entity_mask(self, before: State, after: State) -> Bool[Array, " slots"]:
        """Marks the entities to correct: those of a known kind that the rule neither spawned nor removed."""
        old = before.entities.head(self._num_slots(before))
        new = after.entities.head(self._num_slots(after))
        is_known_kind = self.binding.to_model_ids(old.kind) < len(self.binding.kinds)
        return old.active & new.active & (old.id == new.id) & is_known_kind

    def features(self, before: State, after: State, action: Action) -> Float[Array, "slots features"]:
        """Returns the network's input: each entity's state, what the rule did to it, its action and its kind.

        Vectors are in the entity's own frame, and the absolute position and yaw are left out.
        """
        slots = self._num_slots(before)
        entities = before.entities.head(slots)
        fields = [field for field in dict.fromkeys((*_INPUT_FIELDS, *self.fields)) if field not in (POSITION, YAW)]
        parts = [_rotate_vectors(_read_columns(before, field, slots), -entities.yaw) for field in fields]
        parts.append(self.difference(before, before, after))
        parts.append(entities.grounded[:, None])
        parts += [_pad_or_trim(control, slots)[:, None] for control in jax.tree.leaves(action)]
        parts.append(jax.nn.one_hot(self.binding.to_model_ids(entities.kind), len(self.binding.kinds)))
        return jnp.concatenate([part.astype(float) for part in parts], axis=1)

    def difference(self, reference: State, old: State, new: State) -> Float[Array, "slots outputs"]:
        """Returns `new - old` for the corrected fields, with vectors relative to each entity's yaw in `reference`."""
        slots = self._num_slots(reference)
        parts = []
        for field in self.fields:
            delta = _read_columns(new, field, slots) - _read_columns(old, field, slots)
            if field == YAW:
                parts.append(wrap_angle(delta))
            else:
                parts.append(_rotate_vectors(delta, -reference.entities.yaw[:slots]))
        return jnp.concatenate(parts, axis=1)

    def _apply_corrections(self, before: State, state: State, corrections: Float[Array, "slots outputs"]) -> State:
        for field in self.fields:
            old = _read_field(state, field)
            num_columns = 3 if old.ndim == 2 else 1
            delta, corrections = jnp.split(corrections, [num_columns], axis=1)
            delta = _rotate_vectors(delta, before.entities.yaw[: len(delta)])[: len(old)]
            new = old[: len(delta)] + delta.reshape(-1, *old.shape[1:])
            if field == YAW:
                new = wrap_angle(new)
            if field == REWARD:
                state = state.replace(reward=overwrite_rows(old, new))
            else:
                name = field.rpartition(".")[2]
                state = state.replace(entities=state.entities.with_head(**{name: new}))
        return state

    def _num_slots(self, state: State) -> int:
        """Returns how many leading slots have a corrected field and are within the rule's own `slots`."""
        longest = max(len(_read_field(state, field)) for field in self.fields)
        return min(longest, getattr(self.rule, "slots", longest))


def _read_field(state: State, field: str) -> Array:
    if field == REWARD:
        return state.reward
    name = field.rpartition(".")[2]
    if field.startswith(ATTRIBUTE_PREFIX):
        return state.entities.attributes[name]
    return getattr(state.entities, name)


def _read_columns(state: State, field: str, slots: int) -> Float[Array, "slots size"]:
    return _pad_or_trim(_read_field(state, field), slots).reshape(slots, -1)


def _pad_or_trim(values: Array, length: int) -> Array:
    padding = [(0, max(length - len(values), 0))] + [(0, 0)] * (values.ndim - 1)
    return jnp.pad(values[:length], padding)


def _rotate_vectors(values: Float[Array, "slots size"], angle: Float[Array, " slots"]) -> Float[Array, "slots size"]:
    """Rotates 3D vectors about the vertical axis. A scalar field is returned unchanged."""
    if values.shape[1] != 3:
        return values
    return rotate_xy(values, jnp.cos(angle), jnp.sin(angle))
