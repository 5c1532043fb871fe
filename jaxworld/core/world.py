"""`World`: everything that stays the same over an episode, and the pure functions of a state."""

import functools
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
from jaxworld.core.checks import as_key, check_action, check_index, check_runtime, validate_state
from jaxworld.core.frame import Frame
from jaxworld.core.kinds import Kinds, Pool
from jaxworld.core.levels import LevelNumbers, has_level
from jaxworld.core.neighbourhood import Neighbourhood, sample_neighbourhood
from jaxworld.core.params import read_params, write_params
from jaxworld.core.protocols import Bots, Renderer, Spawner, Terrain
from jaxworld.core.registry import stored_name
from jaxworld.core.stage import (
    RULE_BASED,
    Stage,
    check_declarations,
    declared_attributes,
    declared_events,
    describe_dynamics,
)
from jaxworld.core.state import EYE_ATTRIBUTES, State
from jaxworld.core.traced_errors import is_out_of_range, nan_state_where, nan_where, raise_if
from jaxworld.core.variants import differ_only_in_stages
from jaxworld.errors import JaxworldValueError, join_names, match_name
from jaxworld.ops.indexing import take
from jaxworld.ops.surrogates import Softness
from jaxworld.ops.trees import LABEL, first_difference, is_float, strong_array
from jaxworld.validation import as_resolution

# Raise this when a golden trajectory changes. It is in no fingerprint, so that stored states and runs stay usable.
BEHAVIOUR_VERSION = 3

# The fields of a World, besides its stages, that can hold parameters.
_COMPONENTS = ("terrain", "kinds", "renderer", "spawner", "numbers", "softness", "bots")


class World(struct.PyTreeNode):
    """A simulator: the levels, the kinds of entity, the stages of a step and the renderer. `jw.make` creates one.

    A world is an immutable pytree. Its methods are pure functions of one state, and work under `jit`, `vmap` and
    `grad`. Pass the world to `jit` as an argument, as in `jax.jit(jw.World.step)(world, state, action)`, so that new
    parameter values do not compile again.

    Attributes:
        terrain: The geometry of all levels.
        kinds: The kinds of entity. `kinds.names` lists them, and `kinds.index(name)` gives one's number.
        renderer: Draws the frames.
        spawner: Makes the initial state of an episode.
        numbers: The constants of the world file's rules and spawns. `params` lists them under "rules/".
        stage_table: The stages by name, in no particular order. `stages` has them in running order.
        stage_order: The names of the stages, in running order.
        name: The name or the file that the world was made from.
        players: The number of players that actions control and that receive rewards.
        levels: The level numbers that `reset` accepts and that `state.level` can hold: a tuple, or a range if there
            are more than 4,096.
        buttons: The names of the buttons in the task's action set.
        origin: The fingerprint before any change of stages. Every state carries it.
        restaged: Whether `with_stage` or `without_stage` has changed the stages.
        options: The options that `jw.make` was given, as JSON.
        softness: If set, discrete events such as hits and pickups have surrogate gradients.
        bots: The policy of the bots, if there are any.
        variant_of: If a world file's `[stages]` table changed the stages, the fingerprint without that table.
    """

    terrain: Terrain
    kinds: Kinds
    renderer: Renderer
    spawner: Spawner
    numbers: dict[str, Array]
    stage_table: dict[str, Stage]
    stage_order: tuple[str, ...] = struct.field(pytree_node=False)
    name: str = struct.field(pytree_node=False, metadata=LABEL)
    players: int = struct.field(pytree_node=False)
    levels: LevelNumbers = struct.field(pytree_node=False)
    buttons: tuple[str, ...] = struct.field(pytree_node=False)
    origin: str = struct.field(pytree_node=False, metadata=LABEL)
    restaged: bool = struct.field(pytree_node=False, default=False)
    options: str = struct.field(pytree_node=False, default="{}", metadata=LABEL)
    softness: Softness | None = None
    bots: Bots | None = None
    variant_of: str = struct.field(pytree_node=False, default="", metadata=LABEL)

    def __repr__(self) -> str:
        sizes = f"levels={len(self.levels)}, resolution={self.resolution}"
        return f"World({self.name!r}, {self.dynamics}, {sizes}, {self.stage_order})"

    @property
    def dynamics(self) -> str:
        """What runs a step: "rule-based", "learned", "partly learned", or "custom" for rules that are a user's own.

        A stage counts as learned if it is one of jaxworld's networks, or has a field called `weights`.
        """
        return describe_dynamics(self.stages)

    @property
    def label(self) -> str:
        """The name for messages and reports. Unless the world is rule-based, `dynamics` follows in brackets."""
        return self.name if self.dynamics == RULE_BASED else f"{self.name} ({self.dynamics})"

    @property
    def resolution(self) -> tuple[int, int]:
        """The height and the width of a frame, in pixels."""
        return self.renderer.resolution

    @property
    def seats(self) -> int:
        """The number of players plus bots. They take the first entity slots, players first."""
        return self.kinds.pool_ends[Pool.PLAYERS]

    @property
    def stages(self) -> dict[str, Stage]:
        """The stages by name, in running order."""
        return {name: self.stage_table[name] for name in self.stage_order}

    @property
    def params(self) -> dict[str, Array]:
        """The tunable parameters, under names such as "movement/friction".

        A parameter that differs by kind has one entry for each of `kinds.names`.
        """
        return read_params(self._components())

    @property
    def fingerprint(self) -> str:
        """A hash that identifies the world's rules and assets.

        The resolution and `with_params` do not change it. A change of stages adds a suffix.
        """
        if not self.restaged:
            return self.origin
        stages = repr([(name, _class_name(stage)) for name, stage in self.stages.items()])
        return f"{self.origin}+{hashlib.sha256(stages.encode()).hexdigest()[:8]}"

    def reset(self, key: PRNGKeyArray, level: Int[Array, ""] | int | None = None) -> State:
        """Starts an episode.

        Args:
            key: One random key. For a batch, use `jax.vmap(world.reset)`.
            level: One of `levels`. By default, the key chooses one. Generated levels go by their own numbers, and
                maps by their index in the list of maps.

        Returns:
            The initial state. Under `jit`, a level that does not exist gives NaN positions and a `level` of -1.

        Raises:
            JaxworldValueError: If `key` is not one key, or the world has no such level.
        """
        check_runtime(self)
        if isinstance(level, jax.core.Tracer):
            raise_if(
                _lacks_level(self, level),
                lambda: f"the batch has a level that {self.label} lacks. Its levels are {join_names(self.levels)}.",
            )
        elif level is not None:
            if np.ndim(level) or np.asarray(level).item() not in self.levels:
                raise JaxworldValueError(
                    f"{self.label} has no level {level}. Its levels are {join_names(self.levels)}."
                )
            level = int(level)
        return jit_for(self.origin, _reset)(self, as_key(key), level)

    def step(self, state: State, action: Action) -> State:
        """Advances a state by one tick, which is 1/35 of a second.

        Args:
            state: One state of this world. For a batch, use `jax.vmap` or `jw.rollout`.
            action: The players' input.

        Returns:
            The next state, with this tick's `reward` and `events`. A state that has ended stays as it is, with zero
            reward.

        Raises:
            JaxworldValueError: If the state is from another world, needs `adopt` or is a batch, or if the action has
                the wrong type or shape.
        """
        state = validate_state(self, state)
        return jit_for(self.origin, _step)(self, state, check_action(action))

    def render(self, state: State, player: Int[Array, ""] | int = 0, smooth: bool = False) -> Frame:
        """Draws a player's first-person view.

        Args:
            state: One state of this world.
            player: The slot of a player or a bot, from 0 to `seats - 1`.
            smooth: Whether to draw a differentiable frame, whose `rgb` is filtered and lies from 0 to 1. It must be
                static under `jit`.

        Returns:
            The frame. Under `jit`, a player that does not exist sees black at a depth of NaN.

        Raises:
            JaxworldValueError: If the state is not one state of this world, or there is no such player.
        """
        state = validate_state(self, state, memory=False)
        check_index(player, self.seats, "player")
        if not isinstance(smooth, bool | np.bool_):
            raise JaxworldValueError(f"smooth must be True or False, and static under jit, not {smooth!r:.60}")
        render = _render_traced_player if isinstance(player, jax.core.Tracer) else _render
        return jit_for(self.origin, render, 3)(self, state, player, bool(smooth))

    @standard_promotion()
    def top_down(self, state: State, resolution: tuple[int, int] = (256, 256)) -> UInt8[Array, "height width 3"]:
        """Draws a map of the whole level and its entities, with north up.

        Args:
            state: One state of this world.
            resolution: The height and the width of the image, in pixels.

        Returns:
            An RGB image, uint8 `[height, width, 3]`.

        Raises:
            JaxworldValueError: If the state is not one state of this world, or the resolution is invalid.
        """
        state = validate_state(self, state, memory=False)
        return _top_down(self, state, as_resolution(resolution))

    @standard_promotion()
    def place(self, state: State, *, x: Any, y: Any, yaw: Any, z: Any = None, entity: Any = 0) -> State:
        """Puts an entity at a pose, at rest. It does not check that the place is free.

        Args:
            state: One state of this world.
            x: The position to the east, in world units.
            y: The position to the north, in world units.
            yaw: The direction to face, in radians counter-clockwise from +x.
            z: The height of the feet. By default, the entity stands on the floor.
            entity: The entity's slot. The first player has slot 0.

        Returns:
            The state with the entity moved. Under `jit`, a slot that does not exist gives NaN positions.

        Raises:
            JaxworldValueError: If the state is not one state of this world, there is no such slot, or a coordinate is
                not a scalar.
        """
        state = validate_state(self, state, memory=False)
        check_index(entity, len(state.entities.id), "entity slot")
        for name, value in {"x": x, "y": y, "yaw": yaw, "z": z}.items():
            if value is not None and np.ndim(value):
                raise JaxworldValueError(f"place takes one number as {name}, not shape {np.shape(value)}; use jax.vmap")
        return _place(self, state, x, y, z, yaw, entity)

    @standard_promotion()
    def neighbourhood(self, state: State, entity: Int[Array, ""] | int = 0) -> Neighbourhood:
        """Measures the terrain around an entity, like a lidar.

        Args:
            state: One state of this world.
            entity: The entity's slot.

        Returns:
            `distance`, float `[3, 32]`: how far it is to whatever blocks a player, up to 256 units, at 1, 25 and 55
            units above the feet and counter-clockwise from straight ahead. Also `floor` and `ceiling`, relative to the
            feet. Under `jit`, a slot that does not exist gives NaN.

        Raises:
            JaxworldValueError: If the state is not one state of this world, or there is no such slot.
        """
        state = validate_state(self, state, memory=False)
        check_index(entity, len(state.entities.id), "entity slot")
        return _neighbourhood(self, state, entity)

    @standard_promotion()
    def with_params(self, some: Mapping[str, Any]) -> "World":
        """Changes some parameters. Call it under `vmap` for domain randomisation, or under `grad` to fit them.

        Args:
            some: New values by the names in `params`. A scalar is broadcast to the parameter's shape.

        Returns:
            A world that accepts the same states and reuses the same compiled programs.

        Raises:
            JaxworldValueError: If a name is unknown, or a value has the wrong shape or is NaN.
        """
        components = write_params(self._components(), some)
        fields = {name: components[name] for name in _COMPONENTS}
        return self.replace(**fields, stage_table={name: components[name] for name in self.stage_order})

    def with_resolution(self, resolution: tuple[int, int]) -> "World":
        """Changes the size of the frames, as `jw.make(..., resolution=)` does. The field of view stays.

        Args:
            resolution: The height and the width of a frame, in pixels.

        Returns:
            A world with the same fingerprint, which accepts the same states.

        Raises:
            JaxworldValueError: If the resolution is not two whole numbers from 1 to 2,048.
        """
        renderer: Any = self.renderer
        size = resolution.tolist() if isinstance(resolution, np.ndarray | jax.Array) else resolution
        return self.replace(renderer=renderer.replace(resolution=as_resolution(size)))

    @standard_promotion()
    def with_stage(self, name: str, stage: Stage, after: str | None = None, *, before: str | None = None) -> "World":
        """Adds a stage to the step, or replaces the one with the same name.

        If the stage declares `attributes` or `events`, every entity gets them. Pass existing states through `adopt`
        before stepping them in the new world.

        Args:
            name: The stage's name. It also seeds the stage's random numbers and prefixes its parameters.
            stage: A callable pytree that follows the `Stage` protocol.
            after: The stage that it runs after. By default, a new stage runs last and a replacement keeps its place.
            before: The stage that it runs before, in place of `after`.

        Returns:
            The new world.

        Raises:
            JaxworldValueError: If the name is reserved, `after` or `before` is unknown, the stage's declarations are
                malformed, or it adds an attribute or an event that the world was made with.
        """
        if after is not None and before is not None:
            raise JaxworldValueError(f"stage {name!r} takes either `after` or `before`, not both")
        if name in _COMPONENTS:
            raise JaxworldValueError(f"a stage cannot be called {name!r}: that name is taken in world.params")
        if hasattr(stage, "bind"):
            stage = stage.bind(self)
        check_declarations(self, name, stage)

        name = next((existing for existing in self.stage_order if existing.casefold() == name.casefold()), name)
        order = list(self.stage_order)
        if after is not None:
            order = [existing for existing in order if existing != name]
            order.insert(order.index(match_name(after, order, "stage")) + 1, name)
        elif before is not None:
            order = [existing for existing in order if existing != name]
            order.insert(order.index(match_name(before, order, "stage")), name)
        elif name not in order:
            order.append(name)
        table = self.stage_table | {name: stage}
        return self._with_stages({name: table[name] for name in order})

    def without_stage(self, name: str) -> "World":
        """Removes a stage from the step.

        The attributes and events that the stage declared go with it. Those that the world was made with stay.

        Args:
            name: One of `stages`.

        Returns:
            The new world.

        Raises:
            JaxworldValueError: If there is no such stage.
        """
        stages = self.stages
        del stages[match_name(name, stages, "stage")]
        return self._with_stages(stages)

    @standard_promotion()
    def adopt(self, state: State) -> State:
        """Fits a state to this world after a change of stages.

        Attributes, events and stage memory that still fit are kept, those that are missing get their initial values,
        and those that no stage needs any more are dropped.

        Args:
            state: A state, or a batch, of a world that differs from this one only in its stages: by `with_stage`,
                `without_stage` or a world file's `[stages]` table. The learned and the rule-based "doom/take_cover"
                are such a pair.

        Returns:
            A state that `step` accepts.

        Raises:
            JaxworldValueError: If the state is from another world, or a stage's `init` fails or returns a `State`.
        """
        if isinstance(state, State):
            if jnp.ndim(state.tick):
                return jax.vmap(self.adopt)(state)
            if differ_only_in_stages(state.fingerprint, self.origin):
                state = state.replace(fingerprint=self.origin)
        state = validate_state(self, state, memory=False)
        return self._fit_memory(self._fit_events(self._fit_attributes(state)))

    def _components(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _COMPONENTS} | self.stages

    def _with_stages(self, stages: dict[str, Stage]) -> "World":
        """Replaces all stages, and the initial values of the attributes that they declare."""
        outdated = declared_attributes(self.stages)
        initial_values = {name: values for name, values in self.kinds.attributes.items() if name not in outdated}
        for name, initial in declared_attributes(stages).items():
            initial_values[name] = jnp.full(len(self.kinds.names), initial, self.kinds.radius.dtype)
        kinds = self.kinds.replace(attributes=initial_values)
        return self.replace(kinds=kinds, stage_table=stages, stage_order=tuple(stages), restaged=True)

    def _fit_attributes(self, state: State) -> State:
        entities = state.entities
        attributes = {name: values for name, values in entities.attributes.items() if name in self.kinds.attributes}
        for name in declared_attributes(self.stages):
            if name not in attributes:
                attributes[name] = take(self.kinds.attributes[name], entities.kind)
        return state.replace(entities=entities.replace(attributes=attributes))

    def _fit_events(self, state: State) -> State:
        built_in = [name for name, _, _ in self.spawner.events]
        events = {name: values for name, values in state.events.items() if name in built_in}
        for name, dtype in declared_events(self.stages).items():
            fits = name in state.events and state.events[name].dtype == dtype
            events[name] = state.events[name] if fits else jnp.zeros(len(state.entities.id), dtype)
        return state.replace(events=events)

    def _fit_memory(self, state: State) -> State:
        memory = {}
        for name, stage in self.stages.items():
            if not hasattr(stage, "init"):
                continue
            with step.report_stage_errors(name, "fails in `init`"):
                initial = stage.init(self, state)
            if isinstance(initial, State):
                raise JaxworldValueError(f"stage {name!r}: init must return the stage's memory, not a State")
            initial = jax.tree.map(strong_array, initial)
            fits = name in state.memory and first_difference(initial, state.memory[name]) is None
            memory[name] = state.memory[name] if fits else initial
        return state.replace(memory=memory)


def _class_name(stage: Stage) -> str:
    """Returns the stored name if there is one, so that renaming a class does not change fingerprints."""
    return stored_name(type(stage)) or type(stage).__qualname__


def _lacks_level(world: World, level: Any) -> Bool[Array, ""]:
    return ~has_level(world.levels, level)


# The compiled parts of World's methods. Their arguments have been validated.


def _reset(world: World, key: PRNGKeyArray, level: Int[Array, ""] | None) -> State:
    level_number = jnp.asarray(0 if level is None else level).astype(jnp.int32)
    state = step.reset(step.without_unused_renderer(world), key, level_number, jnp.array(level is None))
    state = state.replace(fingerprint=world.origin)
    if level is None:
        return state
    is_bad = _lacks_level(world, level)
    return nan_state_where(is_bad, state).replace(level=jnp.where(is_bad, -1, state.level))


def _step(world: World, state: State, action: Action) -> State:
    return step.step(world, state, action.for_players(world.players))


def _render(world: World, state: State, player: Int[Array, ""], smooth: bool) -> Frame:
    return world.renderer.render(world, state, jnp.asarray(player).astype(jnp.int32), smooth)


def _render_traced_player(world: World, state: State, player: Int[Array, ""], smooth: bool) -> Frame:
    """Like `_render`, but a player that does not exist sees black at a depth of NaN."""
    is_bad = is_out_of_range(player, world.seats)
    frame = _render(world, state, jnp.clip(player, 0, world.seats - 1), smooth)
    blanked = jax.tree.map(lambda channel: jnp.where(is_bad, 0, channel), frame)
    return blanked if frame.depth is None else blanked.replace(depth=nan_where(is_bad, frame.depth))


@functools.partial(jax.jit, static_argnums=2)
def _top_down(world: World, state: State, resolution: tuple[int, int]) -> UInt8[Array, "height width 3"]:
    return world.renderer.top_down(world, state, resolution)


@jax.jit
def _place(world: World, state: State, x: Array, y: Array, z: Array | None, yaw: Array, slot: Array) -> State:
    entities = state.entities
    xy = jnp.array([x, y], entities.position.dtype)
    position = jnp.append(xy, world.terrain.surface(state.terrain, xy) if z is None else jnp.asarray(z, xy.dtype))
    footing = step.find_footing(world, state, entities.kind[slot], position)
    if z is None:
        position = position.at[2].set(footing.floor)
    at_rest = dict.fromkeys(("velocity", *EYE_ATTRIBUTES), 0.0)
    entities = entities.with_slot(slot, position=position, yaw=yaw, cell=footing.cell, floor=footing.floor, **at_rest)
    return nan_state_where(is_out_of_range(slot, len(entities.id)), state.replace(entities=entities))


@jax.jit
def _neighbourhood(world: World, state: State, slot: Int[Array, ""]) -> Neighbourhood:
    is_bad = is_out_of_range(slot, len(state.entities.id))
    samples = sample_neighbourhood(world, state, slot)
    return jax.tree.map(lambda field: nan_where(is_bad, field) if is_float(field) else field, samples)
