"""Trains a `Residual` on the errors that its rule makes in one tick."""

import functools
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from pydantic import Field

from jaxworld.core.action import Action
from jaxworld.core.kinds import Pool
from jaxworld.core.state import State
from jaxworld.core.step import call_stage
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, join_names, match_name
from jaxworld.learned.binding import Binding, state_shapes
from jaxworld.learned.residual import ATTRIBUTE_PREFIX, Residual, ResidualNetwork
from jaxworld.ops.trees import is_under
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import actions_of, teacher_force, teacher_forced_fields
from jaxworld.train.supervised.config import ModelSettings
from jaxworld.train.supervised.data import Dataset, concatenate_rows, sample_batches
from jaxworld.train.supervised.model import BatchMetrics
from jaxworld.train.supervised.replay import continuous_fields, recording_field, replay_in_chunks, robust_loss

_PROBE_VARIABLE = "residual's notes"  # no variable in a world file can have this name
_MIN_STD = 1e-3

Examples = tuple[Float[Any, "n features"], Float[Any, "n outputs"]]  # the network's inputs, and the rule's errors


class ResidualSettings(ModelSettings):
    """The `[model]` table for `name = "residual"`.

    Attributes:
        stage: The name of the stage to correct.
        fields: The state fields to correct. By default, all that the stage writes and the recordings observe.
        params: Values for `world.params` during training.
        width: The width of the hidden layers.
        depth: The number of hidden layers. With 0, the residual is linear.
        examples: About the most examples to read. An example is one entity in one tick.
    """

    stage: str
    fields: list[str] = Field(default=[])
    params: dict[str, float] = Field(default={})
    width: Annotated[int, Field(ge=1, le=8192)]
    depth: Annotated[int, Field(ge=0, le=16)]
    examples: Annotated[int, Field(ge=1, le=2**27)]


class ResidualModel:
    """Trains a `Residual`. It implements `Model`."""

    Settings = ResidualSettings
    presets: ClassVar = {
        "small": {"width": 64, "depth": 2, "examples": 500_000},
        "full": {"width": 512, "depth": 4, "examples": 20_000_000},
    }

    def __init__(self, settings: ResidualSettings, data: Dataset) -> None:
        self.settings = settings
        self._data = data
        data.require(["action", "state/entities"], repeat=1)
        world = self._world(data, 0)
        stage_name = match_name(settings.stage, world.stages, "stage", f"{data.where}: {world.name}")
        fields = _choose_fields(settings, world, stage_name, data)
        attributes = [field.removeprefix(ATTRIBUTE_PREFIX) for field in fields if field.startswith(ATTRIBUTE_PREFIX)]
        self._residual = Residual(
            weights={},
            centre=jnp.zeros(0),
            spread=jnp.zeros(0),
            scale=jnp.zeros(0),
            replaces=stage_name,
            fields=fields,
            width=settings.width,
            depth=settings.depth,
            binding=Binding(self._choose_kinds(data, world, fields), tuple(attributes)),
        )

        self._examples = self._load_examples(data)
        features, errors = self._examples
        std = features.std(axis=0)
        self._residual = self._residual.replace(
            centre=jnp.asarray(features.mean(axis=0)),
            spread=jnp.asarray(np.where(std > _MIN_STD, std, 1)),
            scale=jnp.asarray(np.abs(errors).mean(axis=0)),
        )

    def batches(self, data: Dataset, batch_size: int, seed: int, start: int) -> Iterator[Examples]:
        """Yields uniformly sampled examples."""
        examples = self._examples if data is self._data else self._load_examples(data)
        return sample_batches(examples, batch_size, seed, start)

    def init(self, key: PRNGKeyArray) -> Any:
        """Returns the initial weights, which correct nothing."""
        network = ResidualNetwork(self.settings.width, self.settings.depth, len(self._residual.scale))
        return network.init(key, self._residual.centre[None])["params"]

    def loss(self, weights: Any, batch: Examples, key: PRNGKeyArray) -> tuple[Float[Array, ""], BatchMetrics]:
        """Returns the Huber loss on the normalised errors, and the mean error with the residual and without it."""
        features, errors = batch
        scale = self._residual.scale[None]
        predictions = self.export(weights).predict(features)
        targets = errors / jnp.where(scale > 0, scale, 1)
        loss = robust_loss(predictions - targets)
        metrics = {"error": jnp.abs(predictions * scale - errors).mean(), "rule_error": jnp.abs(errors).mean()}
        return loss.mean(), metrics

    def export(self, weights: Any) -> Residual:
        """Returns the residual, which has no rule yet."""
        return self._residual.replace(weights=weights)

    def _world(self, data: Dataset, index: int) -> World:
        return data.world(index).with_params(self.settings.params)

    def _choose_kinds(self, data: Dataset, world: World, fields: tuple[str, ...]) -> tuple[str, ...]:
        """Returns every recorded world's kinds, or only the players' if a field was observed for the player alone."""
        player_only: set[str] = set()
        for recording in data.recordings:
            player_only.update(recording.about.get("observed_for_the_player_only", ()))
        if player_only.intersection(map(recording_field, fields)):
            kinds = world.kinds
            return tuple(name for name, pool in zip(kinds.names, kinds.pools, strict=True) if pool == Pool.PLAYERS)
        names = [name for index in range(len(data.recordings)) for name in data.world(index).kinds.names]
        return tuple(dict.fromkeys(names))

    def _load_examples(self, data: Dataset) -> Examples:
        """Replays the recorded episodes in a random order, until each recording has given its share of examples."""
        data.require(["action", *map(recording_field, self._residual.fields)], repeat=1)
        stage_name = self._residual.replaces
        parts: list[Examples] = []
        for index, recording in enumerate(data.recordings):
            world = self._world(data, index)
            probe = _Probe(self._residual.bind(world))
            world = world.with_stage(stage_name, probe)
            replay_chunk = functools.partial(_replay, world, probe)
            first_state = world.reset(jax.random.key(0))
            fields = ["action", *teacher_forced_fields(recording)]
            remaining = -(-self.settings.examples // len(data.recordings))
            for episode in np.random.default_rng(index).permutation(len(recording)).tolist():
                if remaining <= 0:
                    break
                rows = recording.episode(episode, fields)
                for features, errors, mask in replay_in_chunks(replay_chunk, first_state, rows):
                    parts.append((features[mask], errors[mask]))
                    remaining -= int(mask.sum())
        if not sum(len(features) for features, _ in parts):
            raise JaxworldValueError(f"{data.where}: {stage_name!r} acts on no entity of these recordings")
        return concatenate_rows(parts)


class _Probe(struct.PyTreeNode):
    """A stage that runs a residual's rule uncorrected, and leaves the residual's inputs in `state.variables`."""

    residual: Residual

    @property
    def writes(self) -> tuple[str, ...]:
        return (*self.residual.rule.writes, "variables")

    def __getattr__(self, name: str) -> Any:
        if name in ("init", "period", "attributes", "events"):
            return getattr(self.residual, name)
        raise AttributeError(name)

    def __call__(
        self, world: World, state: State, action: Action, key: PRNGKeyArray, *, stage_name: str | None = None
    ) -> State:
        residual = self.residual
        after = call_stage(world, stage_name or residual.replaces, residual.rule, state, action, key)
        probed = (residual.features(state, after, action), residual.entity_mask(state, after), state.entities.yaw)
        return _with_probe_variable(after, probed)


def _with_probe_variable(state: State, value: Any) -> State:
    return state.replace(variables=state.variables | {_PROBE_VARIABLE: value})


def _choose_fields(settings: ResidualSettings, world: World, stage_name: str, data: Dataset) -> tuple[str, ...]:
    """Returns the fields that the settings list, or else every correctable field that was observed."""
    writes = tuple(world.stages[stage_name].writes)
    correctable = [field for field in continuous_fields(state_shapes(world)) if is_under(field, writes)]
    if settings.fields:
        where = f"a residual on {stage_name!r}"
        return tuple(dict.fromkeys(match_name(field, correctable, "field", where) for field in settings.fields))
    observed = tuple(field for field in correctable if recording_field(field) in data.recordings[0].observed)
    if not observed:
        raise JaxworldValueError(
            f"{data.where}: {stage_name!r} writes no recorded float of an entity, nor the reward, but "
            f"{join_names(writes)}"
        )
    return observed


@jax.jit
def _replay(
    world: World, probe: _Probe, state: State, rows: Fields, next_rows: Fields
) -> tuple[State, tuple[Array, Array, Array]]:
    """Steps the world with teacher forcing, and returns each tick's features, errors and entity mask.

    Before each tick, the recorded fields overwrite the state. The others keep the values that the rules gave them.
    """
    residual = probe.residual
    no_action = Action().for_players(world.seats)
    # What the probe leaves in a tick in which its stage does not run
    blank = (residual.features(state, state, no_action), residual.entity_mask(state, state) & False, state.entities.yaw)

    def tick(state: State, pair: tuple[Fields, Fields]) -> tuple[State, tuple[Array, Array, Bool[Array, " slots"]]]:
        row, next_row = pair
        before = teacher_force(state, row)
        after = world.step(_with_probe_variable(before, blank), actions_of(row))
        features, mask, yaw = after.variables[_PROBE_VARIABLE]
        after = after.replace(variables={name: after.variables[name] for name in before.variables})
        target = teacher_force(after, next_row)
        reference = before.replace(entities=before.entities.replace(yaw=yaw))  # the yaw with which the stage began
        errors = residual.difference(reference, after, target)
        return after, (features, errors, mask & residual.entity_mask(before, target))

    return jax.lax.scan(tick, state, (rows, next_rows))
