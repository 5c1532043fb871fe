"""A world: everything that stays the same over an episode, and the pure functions of a state."""

import hashlib
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Int, PRNGKeyArray, UInt8

from jaxworld.backend.jit_cache import jit_for
from jaxworld.backend.promotion import standard_promotion
from jaxworld.core import step
from jaxworld.core.action import Action
from jaxworld.core.checks import as_key, check_action, check_index, check_modes, check_new_stage, checked_state
from jaxworld.core.frame import Frame
from jaxworld.core.kinds import Kinds, Pool
from jaxworld.core.neighbourhood import Neighbourhood, sample_neighbourhood
from jaxworld.core.params import read_params, write_params
from jaxworld.core.protocols import Bots, Renderer, Spawner, Stage, Terrain
from jaxworld.core.registry import stored_name
from jaxworld.core.state import EYE_ATTRIBUTES, State
from jaxworld.core.traced_errors import is_outside, nan_where, refuse_where, spoiled_where
from jaxworld.errors import JaxworldValueError, listing, match_name
from jaxworld.ops.surrogates import Softness
from jaxworld.ops.trees import LABEL, first_difference, is_float, strong_array
from jaxworld.validation import as_resolution

# Raise it when a golden trajectory changes. No fingerprint holds it, so that what was stored goes on.
BEHAVIOUR_VERSION = 2

_PARTS = ("terrain", "kinds", "renderer", "spawner", "numbers", "softness", "bots")


class World(struct.PyTreeNode):
    """An immutable pytree, made by `jw.make`. Pass it to `jit` as an argument, so new numbers never compile again."""

    terrain: Terrain
    kinds: Kinds
    renderer: Renderer
    spawner: Spawner
    numbers: dict[str, Array]  # those of the world file's rules and spawns
    stage_table: dict[str, Stage]
    stage_order: tuple[str, ...] = struct.field(pytree_node=False)
    name: str = struct.field(pytree_node=False, metadata=LABEL)
    players: int = struct.field(pytree_node=False)  # those that actions steer and rewards go to
    levels: tuple[int, ...] = struct.field(pytree_node=False)  # the numbers that `state.level` can hold
    buttons: tuple[str, ...] = struct.field(pytree_node=False)  # the task's action set
    origin: str = struct.field(pytree_node=False, metadata=LABEL)  # the fingerprint before any change of stages
    restaged: bool = struct.field(pytree_node=False, default=False)
    options: str = struct.field(pytree_node=False, default="{}", metadata=LABEL)  # those of `jw.make`, as JSON
    softness: Softness | None = None  # with it, discrete events have surrogate gradients
    bots: Bots | None = None  # plays the seats after the players'

    def __repr__(self) -> str:
        return f"World({self.name!r}, levels={len(self.levels)}, resolution={self.resolution}, {self.stage_order})"

    @property
    def resolution(self) -> tuple[int, int]:
        return self.renderer.resolution

    @property
    def seats(self) -> int:
        """The players and the bots, who take the first entity slots in that order."""
        return self.kinds.pool_ends[Pool.PLAYERS]

    @property
    def stages(self) -> dict[str, Stage]:
        """By name, in the order in which they run."""
        return {name: self.stage_table[name] for name in self.stage_order}

    @property
    def fingerprint(self) -> str:
        """A hash of the rules and the assets; not of the resolution or `with_params`."""
        if not self.restaged:
            return self.origin
        stages = repr([(name, _class_name(stage)) for name, stage in self.stages.items()])
        return f"{self.origin}+{hashlib.sha256(stages.encode()).hexdigest()[:8]}"

    def reset(self, key: PRNGKeyArray, level: Int[Array, ""] | int | None = None) -> State:
        """The first state of an episode on one of `levels`, by default a random one."""
        check_modes(self)
        if isinstance(level, jax.core.Tracer):
            refuse_where(
                _lacks_level(self, level),
                lambda: f"the batch has a level that {self.name} lacks. Its levels are {listing(self.levels)}.",
            )
        elif level is not None:
            if np.ndim(level) or np.asarray(level).item() not in self.levels:
                raise JaxworldValueError(f"{self.name} has no level {level}. Its levels are {listing(self.levels)}.")
            level = int(level)
        return jit_for(self.origin, _reset)(self, as_key(key), level)

    def step(self, state: State, action: Action) -> State:
        """One tick. A state that has ended stays as it is, with zero reward."""
        state = checked_state(self, state)
        return jit_for(self.origin, _step)(self, state, check_action(action))

    def render(self, state: State, player: Int[Array, ""] | int = 0, smooth: bool = False) -> Frame:
        """What a player sees. With `smooth`, `rgb` is filtered, lies from 0 to 1 and has gradients."""
        state = checked_state(self, state, memory=False)
        check_index(player, self.seats, "player")
        if not isinstance(smooth, bool | np.bool_):
            raise JaxworldValueError(f"smooth must be True or False, and static under jit, not {smooth!r:.60}")
        if isinstance(player, jax.core.Tracer):
            return jit_for(self.origin, _render_traced, 3)(self, state, player, bool(smooth))
        return jit_for(self.origin, _render, 3)(self, state, player, bool(smooth))

    @standard_promotion()
    def top_down(self, state: State, resolution: tuple[int, int] = (256, 256)) -> UInt8[Array, "height width 3"]:
        """The whole level and its entities from above, with north up."""
        state = checked_state(self, state, memory=False)
        return _top_down(self, state, as_resolution(resolution))

    @standard_promotion()
    def place(self, state: State, *, x: Any, y: Any, yaw: Any, z: Any = None, entity: Any = 0) -> State:
        """Puts the entity in a slot at a pose, at rest; on the floor unless `z` is given."""
        state = checked_state(self, state, memory=False)
        check_index(entity, len(state.entities.id), "entity slot")
        for name, value in {"x": x, "y": y, "yaw": yaw, "z": z}.items():
            if value is not None and np.ndim(value):
                raise JaxworldValueError(f"place takes one number as {name}, not shape {np.shape(value)}; use jax.vmap")
        return _place(self, state, x, y, z, yaw, entity)

    @standard_promotion()
    def neighbourhood(self, state: State, entity: Int[Array, ""] | int = 0) -> Neighbourhood:
        """Samples of the terrain round the entity in a slot, in its own frame."""
        state = checked_state(self, state, memory=False)
        check_index(entity, len(state.entities.id), "entity slot")
        return _neighbourhood(self, state, entity)

    @property
    def params(self) -> dict[str, Array]:
        """The tunables, under names such as "movement/friction"."""
        return read_params(self._parts())

    @standard_promotion()
    def with_params(self, some: Mapping[str, Any]) -> "World":
        parts = write_params(self._parts(), some)
        return self.replace(**{name: parts.pop(name) for name in _PARTS}, stage_table=parts)

    def _parts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _PARTS} | self.stages

    @standard_promotion()
    def with_stage(self, name: str, stage: Stage, after: str | None = None) -> "World":
        """Replaces the stage of that name, or adds it: `after` another, or else last."""
        if name in _PARTS:
            raise JaxworldValueError(f"a stage cannot be called {name!r}: that name is taken in world.params")
        stage = stage.bind(self) if hasattr(stage, "bind") else stage
        check_new_stage(name, stage)
        name = next((known for known in self.stage_order if known.casefold() == name.casefold()), name)
        order = list(self.stage_order)
        if after is not None:
            order = [known for known in order if known != name]
            order.insert(order.index(match_name(after, order, "stage")) + 1, name)
        elif name not in order:
            order.append(name)
        return self.replace(stage_table=self.stage_table | {name: stage}, stage_order=tuple(order), restaged=True)

    def without_stage(self, name: str) -> "World":
        stages = self.stages
        del stages[match_name(name, stages, "stage")]
        return self.replace(stage_table=stages, stage_order=tuple(stages), restaged=True)

    @standard_promotion()
    def adopt(self, state: State) -> State:
        """Fits a state from the same world with other stages: keeps the memory that still fits, and starts the rest."""
        state = checked_state(self, state, memory=False)
        memory = {}
        for name, stage in self.stages.items():
            if hasattr(stage, "init"):
                fresh = stage.init(self, state)
                if isinstance(fresh, State):
                    raise JaxworldValueError(f"stage {name!r}: init must return the stage's memory, not a State")
                fresh = jax.tree.map(strong_array, fresh)
                fits = name in state.memory and first_difference(fresh, state.memory[name]) is None
                memory[name] = state.memory[name] if fits else fresh
        return state.replace(memory=memory)


def _class_name(stage: Stage) -> str:
    """The stored name where there is one, so that renaming a class does not change fingerprints."""
    return stored_name(type(stage)) or type(stage).__qualname__


def _reset(world: World, key: PRNGKeyArray, level: Int[Array, ""] | None) -> State:
    chosen = jnp.asarray(0 if level is None else level).astype(jnp.int32)
    state = step.reset(world, key, chosen, jnp.array(level is None)).replace(fingerprint=world.origin)
    if level is None:
        return state
    is_bad = _lacks_level(world, level)
    return spoiled_where(is_bad, state).replace(level=jnp.where(is_bad, -1, state.level))


def _lacks_level(world: World, level: Any) -> Bool[Array, ""]:
    return ~jnp.any(np.array(world.levels).astype(jnp.result_type(level)) == level)


def _step(world: World, state: State, action: Action) -> State:
    return step.step(world, state, action.for_players(world.players))


def _render(world: World, state: State, player: Int[Array, ""], smooth: bool) -> Frame:
    return world.renderer.render(world, state, jnp.asarray(player).astype(jnp.int32), smooth)


def _render_traced(world: World, state: State, player: Int[Array, ""], smooth: bool) -> Frame:
    """A player who does not exist sees black, at a depth of NaN."""
    is_bad, frame = is_outside(player, world.seats), _render(world, state, jnp.clip(player, 0, world.seats - 1), smooth)
    blank = jax.tree.map(lambda channel: jnp.where(is_bad, 0, channel), frame)
    return blank.replace(depth=nan_where(is_bad, frame.depth))


@jax.jit
def _place(world: World, state: State, x: Array, y: Array, z: Array | None, yaw: Array, slot: Array) -> State:
    entities = state.entities
    xy = jnp.array([x, y], entities.position.dtype)
    position = jnp.append(xy, world.terrain.surface(state.terrain, xy) if z is None else jnp.asarray(z, xy.dtype))
    footing = step.footing_of(world, state, entities.kind[slot], position)
    position = position.at[2].set(footing.floor) if z is None else position
    rest = dict.fromkeys(("velocity", *EYE_ATTRIBUTES), 0.0)
    entities = entities.with_slot(slot, position=position, yaw=yaw, cell=footing.cell, floor=footing.floor, **rest)
    return spoiled_where(is_outside(slot, len(entities.id)), state.replace(entities=entities))


@jax.jit
def _neighbourhood(world: World, state: State, slot: Int[Array, ""]) -> Neighbourhood:
    is_bad, samples = is_outside(slot, len(state.entities.id)), sample_neighbourhood(world, state, slot)
    return jax.tree.map(lambda field: nan_where(is_bad, field) if is_float(field) else field, samples)


_top_down = jax.jit(lambda world, state, size: world.renderer.top_down(world, state, size), static_argnums=2)


def at_resolution(world: World, resolution: tuple[int, int]) -> World:
    renderer: Any = world.renderer
    return world.replace(renderer=renderer.replace(resolution=resolution))
