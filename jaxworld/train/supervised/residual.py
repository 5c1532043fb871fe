"""Fits a residual to what a rule gets wrong in one tick."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from pydantic import Field

from jaxworld.core.action import Action
from jaxworld.core.kinds import Pool
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, listing, match_name
from jaxworld.learned.binding import Binding, state_shapes
from jaxworld.learned.residual import ATTRIBUTE, CORRECTABLE, Residual, ResidualNetwork
from jaxworld.ops.trees import is_float, is_under, named_leaves
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import actions_of, followed_fields, held_to
from jaxworld.train.supervised.data import Data, drawn_from
from jaxworld.train.supervised.model import Figures
from jaxworld.worlds.spec import Table

Examples = tuple[Float[Any, "n features"], Float[Any, "n outputs"]]  # and the rule's errors

_ROWS = 256  # compiled for
_NOTE = "residual's notes"  # no variable of a world file can have this name
_LEAST_SPREAD = 1e-3
_HUBER = 0.05  # of an error's usual size. Beyond it, as at a teleport, a miss counts only linearly.


class ResidualSettings(Table):
    stage: str  # the rule's name
    fields: list[str] = Field(default=[])  # by default, all that it writes and the recordings observe
    params: dict[str, float] = Field(default={})  # the world's, if the rule is to run with other than its usual ones
    width: Annotated[int, Field(ge=1, le=8192)]
    depth: Annotated[int, Field(ge=0, le=16)]
    examples: Annotated[int, Field(ge=1, le=2**27)]  # the most that are read: one is an entity in a tick


class _Noting(struct.PyTreeNode):
    """A residual that corrects nothing, and leaves what it would have seen among the variables."""

    residual: Residual

    @property
    def writes(self) -> tuple[str, ...]:
        return (*self.residual.rule.writes, "variables")

    def __getattr__(self, name: str) -> Any:
        if name in ("init", "period"):
            return getattr(self.residual, name)
        raise AttributeError(name)

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        after = self.residual.rule(world, state, action, key)
        note = self.residual.features(state, after, action), self.residual.applies(state, after), state.entities.yaw
        return after.replace(variables=after.variables | {_NOTE: note})  # type: ignore[operator]


class ResidualModel:
    Settings = ResidualSettings
    presets: ClassVar = {
        "small": {"width": 64, "depth": 2, "examples": 500_000},
        "full": {"width": 512, "depth": 4, "examples": 20_000_000},
    }

    def __init__(self, settings: ResidualSettings, data: Data) -> None:
        self.settings, self._data = settings, data
        data.require(["action", "state/entities"], repeat=1)
        world = self._world(data, 0)
        name = match_name(settings.stage, world.stages, "stage", f"{data.where}: {world.name}")
        fields = _choose_fields(settings, world, name, data)
        kinds = dict.fromkeys(kind for index in range(len(data.paths)) for kind in self._world(data, index).kinds.names)
        partly = {field for one in data.recordings for field in one.about.get("observed_for_the_player_only", ())}
        if partly.intersection(map(_recorded_name, fields)):
            kinds = {
                kind: None
                for kind, pool in zip(world.kinds.names, world.kinds.pools, strict=True)
                if pool == Pool.PLAYERS
            }
        attributes = tuple(field.removeprefix(ATTRIBUTE) for field in fields if field.startswith(ATTRIBUTE))
        none, binding = jnp.zeros(0), Binding(tuple(kinds), attributes)
        self._residual = Residual({}, none, none, none, name, fields, settings.width, settings.depth, binding)
        self._examples = features, errors = self._read(data)
        spread = features.std(axis=0)
        self._residual = self._residual.replace(
            centre=jnp.asarray(features.mean(axis=0)),
            spread=jnp.asarray(np.where(spread > _LEAST_SPREAD, spread, 1)),
            scale=jnp.asarray(np.abs(errors).mean(axis=0)),
        )

    def examples(self, data: Data, batch: int, seed: int, start: int) -> Iterator[Examples]:
        return drawn_from(self._examples if data is self._data else self._read(data), batch, seed, start)

    def init(self, key: PRNGKeyArray) -> Any:
        network = ResidualNetwork(self.settings.width, self.settings.depth, len(self._residual.scale))
        return network.init(key, self._residual.centre[None])["params"]

    def loss(self, weights: Any, batch: Examples, key: PRNGKeyArray) -> tuple[Float[Array, ""], Figures]:
        (features, errors), scale = batch, self._residual.scale[None]
        predicted = self.product(weights).predict(features)
        loss = optax.huber_loss(predicted, errors / jnp.where(scale > 0, scale, 1), delta=_HUBER) / _HUBER
        return loss.mean(), {"error": jnp.abs(predicted * scale - errors).mean(), "rule_error": jnp.abs(errors).mean()}

    def product(self, weights: Any) -> Residual:
        return self._residual.replace(weights=weights)

    def _world(self, data: Data, index: int) -> World:
        return data.world(index).with_params(self.settings.params)

    def _read(self, data: Data) -> Examples:
        """The world follows each episode a tick at a time, so that what was not recorded is as the rules keep it."""
        data.require(["action", *map(_recorded_name, self._residual.fields)], repeat=1)
        parts: list[Examples] = []
        for index, recording in enumerate(data.recordings):
            world, wanted = self._world(data, index), -(-self.settings.examples // len(data.recordings))
            noting = _Noting(self._residual.bind(world))
            noted, names = world.with_stage(self._residual.replaces, noting), ["action", *followed_fields(recording)]
            for number in np.random.default_rng(index).permutation(len(recording)).tolist():
                if wanted > 0:
                    found = list(_episode_examples(noted, noting, recording.episode(number, names)))
                    parts, wanted = parts + found, wanted - sum(len(features) for features, _ in found)
        if not sum(len(features) for features, _ in parts):
            raise JaxworldValueError(f"{data.where}: {self._residual.replaces!r} acts on no entity of these recordings")
        features, errors = map(np.concatenate, zip(*parts, strict=True))
        return features, errors


def _recorded_name(field: str) -> str:
    return field if field == "reward" else "state/" + field.replace(".", "/")


def _choose_fields(settings: ResidualSettings, world: World, name: str, data: Data) -> tuple[str, ...]:
    floats = [field for field, leaf in named_leaves(state_shapes(world)).items() if is_float(leaf)]
    written = [field for field in floats if is_under(field, tuple(world.stages[name].writes))]
    possible = [field for field in written if field in CORRECTABLE or field.startswith(ATTRIBUTE)]
    if settings.fields:
        where = f"a residual on {name!r}"
        return tuple(dict.fromkeys(match_name(field, possible, "field", where) for field in settings.fields))
    if not (seen := tuple(field for field in possible if _recorded_name(field) in data.recordings[0].observed)):
        writes = listing(world.stages[name].writes)
        raise JaxworldValueError(
            f"{data.where}: {name!r} writes no recorded float of an entity, nor the reward, but {writes}"
        )
    return seen


def _episode_examples(world: World, noting: _Noting, episode: Fields) -> Iterator[Examples]:
    ticks, state = len(next(iter(episode.values()))) - 1, world.reset(jax.random.key(0))
    for start in range(0, ticks, _ROWS):
        picks = np.minimum(np.arange(start, start + _ROWS + 1), ticks)
        state, found = _follow(world, noting, state, {name: field[picks] for name, field in episode.items()})
        features, errors, applies = (part[: ticks - start] for part in jax.device_get(found))
        yield features[applies], errors[applies]


@jax.jit
def _follow(world: World, noting: _Noting, state: State, rows: Fields) -> tuple[State, tuple[Array, Array, Array]]:
    residual, action = noting.residual, Action().for_players(world.seats)
    blank = residual.features(state, state, action), residual.applies(state, state) & False, state.entities.yaw

    def tick(state: State, pair: tuple[Fields, Fields]) -> tuple[State, tuple[Array, Array, Bool[Array, " rows"]]]:
        before = held_to(state, pair[0])
        after = world.step(before.replace(variables=before.variables | {_NOTE: blank}), actions_of(pair[0]))  # type: ignore[operator]
        features, applies, yaw = after.variables[_NOTE]
        after = after.replace(variables={name: after.variables[name] for name in before.variables})
        truth, frame = held_to(after, pair[1]), before.replace(entities=before.entities.replace(yaw=yaw))
        return after, (features, residual.change(frame, after, truth), applies & residual.applies(before, truth))

    pairs = tuple({name: field[part] for name, field in rows.items()} for part in (slice(-1), slice(1, None)))
    return jax.lax.scan(tick, state, pairs)  # type: ignore[arg-type]
