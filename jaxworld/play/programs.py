"""All that a game calls, compiled ahead of time, so that no tick ever waits for the compiler."""

import copy
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.action import Action
from jaxworld.core.checks import checked_state
from jaxworld.core.frame import Frame
from jaxworld.core.state import State
from jaxworld.core.step import footing_of
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.trees import first_difference
from jaxworld.play.controls import Controls, action_of
from jaxworld.render.top_down import framing


class Programs:
    """The states here have no fingerprint. It is static, so a file's changed number would compile everything again."""

    def __init__(self, world: World) -> None:
        # Only the step sees the stages and their memory, so only it is compiled again when they change.
        self.scenery = world.replace(origin="", stage_table={}, stage_order=(), restaged=False)
        self._reset = compiled(World.reset, self.scenery, jax.random.key(0))
        self.like: State = self._reset(self.scenery, jax.random.key(0))
        self._render = self.of_state(World.render, np.int32(0))
        self._move = self.of_state(_moved, np.int32(0), np.zeros(4, np.float32))
        self._compile_step(world)

    def restaged(self, world: World) -> "Programs":
        programs = copy.copy(self)
        programs._compile_step(world)
        return programs

    def _compile_step(self, world: World) -> None:
        self.world, self._staged = world, world.replace(origin="")
        self.living_reward = np.asarray(world.params.get("outcome/living_reward", 0.0))
        self._first = _adopt(self._staged, self.like)
        self._step = compiled(World.step, self._staged, self._first, action_of([Controls().take()] * world.players))

    def of_state(self, function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
        """Compiles `function(world, state, *rest)`, to be called without the world."""
        scenery = self.scenery
        program = compiled(function, scenery, self.like, *examples)
        return lambda state, *rest: program(scenery, state.replace(memory={}), *rest)

    def reset(self, seed: int) -> State:
        return self.adopt(self._reset(self.scenery, jax.random.key(seed)))

    def step(self, state: State, action: Action) -> State:
        return self._step(self._staged, state, action)

    def render(self, state: State, player: int) -> Frame:
        return self._render(state, np.int32(player))

    def adopt(self, state: State) -> State:
        return _adopt(self._staged, state) if first_difference(self._first.memory, state.memory) else state

    def move(self, state: State, slot: int, x: float, y: float, z: float | None, yaw: float) -> State | None:
        """As `World.place`, or None where there is no room."""
        moved, fits = self._move(state, np.int32(slot), np.array([x, y, np.nan if z is None else z, yaw], np.float32))
        return moved.replace(memory=state.memory) if fits else None

    def to_save(self, state: State) -> State:
        return state.replace(fingerprint=self.world.origin)

    def from_save(self, saved: Any) -> State:
        state = checked_state(self.world, saved, memory=False).replace(fingerprint="")
        if difference := first_difference(self.like, state.replace(memory={})):
            raise JaxworldValueError(f"this state does not fit {self.world.name}: {difference}")
        return self.adopt(state)


@standard_promotion()
def compiled(function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
    return jax.jit(function).lower(*examples).compile()


def draw_map(world: World, state: State) -> tuple[UInt8[Array, "height width 3"], Float[Array, "slots 3"]]:
    """The terrain alone, and each entity's column, row and radius in it, for the page to draw."""
    entities, (height, width) = state.entities, world.resolution
    empty = state.replace(entities=entities.replace(active=jnp.zeros_like(entities.active)))
    centre, pixel = framing(world, state, world.resolution)
    x, y = ((entities.position[:, :2] - centre[None]) / pixel).T
    places = jnp.stack([width / 2 + x, height / 2 - y, world.kinds.radius[entities.kind] / pixel], axis=1)
    return world.top_down(empty, world.resolution), places


def _moved(world: World, state: State, slot: Int[Array, ""], pose: Float[Array, "4"]) -> tuple[State, Bool[Array, ""]]:
    x, y, z, yaw = pose
    state = world.place(state, x=x, y=y, yaw=yaw, entity=slot)
    kind, position = state.entities.kind[slot], state.entities.position[slot]
    body, point = footing_of(world, state, kind, position), world.terrain.footing_at(state.terrain, position)
    # Maps put items closer to walls than their boxes allow.
    fits = point.clear & (point.ceiling > point.floor) & (body.clear | (slot >= world.seats))
    raised = world.place(state, x=x, y=y, z=jnp.where(jnp.isnan(z), position[2], z), yaw=yaw, entity=slot)
    return raised, fits


_adopt = jax.jit(World.adopt)
