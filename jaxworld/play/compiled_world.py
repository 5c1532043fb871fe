"""A world's functions, compiled ahead of time so that no tick ever waits for the compiler."""

import copy
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.action import Action
from jaxworld.core.checks import validate_state
from jaxworld.core.frame import Frame
from jaxworld.core.state import State
from jaxworld.core.step import find_footing
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.trees import first_difference
from jaxworld.play.controls import no_op, stack_actions

_adopt = jax.jit(World.adopt)


class CompiledWorld:
    """The compiled reset, step, render and place of one world.

    Its states have an empty fingerprint. The fingerprint is static, so otherwise a changed number in the world file
    would compile everything again. `export_state` and `import_state` add and remove it.

    Attributes:
        world: The world itself.
        stageless_world: The world without its stages. Everything but the step is compiled for this one, so that only
            the step is compiled again when the stages change.
        example_state: A state of `stageless_world`.
        living_reward: The reward for each tick, which the page does not announce.
    """

    def __init__(self, world: World) -> None:
        self.stageless_world = world.replace(origin="", variant_of="", stage_table={}, stage_order=(), restaged=False)
        self._reset = _compile(World.reset, self.stageless_world, jax.random.key(0))
        self.example_state: State = self._reset(self.stageless_world, jax.random.key(0))
        self._render = self.compile(World.render, np.int32(0))
        self._place = self.compile(_try_place, np.int32(0), np.zeros(4, np.float32))
        self._compile_step(world)

    def with_stages(self, world: World) -> "CompiledWorld":
        """Returns a copy for `world`, which may differ from this one only in its stages."""
        compiled = copy.copy(self)
        compiled._compile_step(world)
        return compiled

    def compile(self, function: Callable[..., Any], *example_arguments: Any) -> Callable[..., Any]:
        """Compiles `function(world, state, *arguments)`. The result is called without the world."""
        world = self.stageless_world
        executable = _compile(function, world, self.example_state, *example_arguments)
        return lambda state, *arguments: executable(world, state.replace(memory={}), *arguments)

    def reset(self, seed: int) -> State:
        """Returns the first state of an episode."""
        return self.adopt(self._reset(self.stageless_world, jax.random.key(seed)))

    def step(self, state: State, action: Action) -> State:
        """Simulates one tick."""
        return self._step(self._step_world, state, action)

    def render(self, state: State, player: int) -> Frame:
        """Renders a player's view."""
        return self._render(state, np.int32(player))

    def adopt(self, state: State) -> State:
        """Gives a state the memory that this world's stages need, as `World.adopt` does."""
        return _adopt(self._step_world, state) if first_difference(self._example_memory, state.memory) else state

    def place(self, state: State, slot: int, x: float, y: float, z: float | None, yaw: float) -> State | None:
        """Moves an entity as `World.place` does, but returns None if there is no room for it."""
        pose = np.array([x, y, np.nan if z is None else z, yaw], np.float32)
        moved, fits = self._place(state, np.int32(slot), pose)
        return moved.replace(memory=state.memory) if fits else None

    def export_state(self, state: State) -> State:
        """Returns the state with the world's fingerprint, ready to save."""
        return state.replace(fingerprint=self.world.origin)

    def import_state(self, saved: Any) -> State:
        """Checks that a loaded value is a state of this world, and returns it ready to step."""
        state = validate_state(self.world, saved, memory=False).replace(fingerprint="")
        if difference := first_difference(self.example_state, state.replace(memory={})):
            raise JaxworldValueError(f"this state does not fit {self.world.name}: {difference}")
        return self.adopt(state)

    def _compile_step(self, world: World) -> None:
        self.world = world
        self.living_reward = np.asarray(world.params.get("outcome/living_reward", 0.0))
        self._step_world = world.replace(origin="", variant_of="")
        state = _adopt(self._step_world, self.example_state)
        self._example_memory = state.memory
        self._step = _compile(World.step, self._step_world, state, stack_actions([no_op()] * world.players))


@standard_promotion()
def _compile(function: Callable[..., Any], *example_arguments: Any) -> Callable[..., Any]:
    return jax.jit(function).lower(*example_arguments).compile()


def _try_place(
    world: World, state: State, slot: Int[Array, ""], pose: Float[Array, "4"]
) -> tuple[State, Bool[Array, ""]]:
    """Places an entity at x, y, z and yaw, on the floor if z is NaN. Also returns whether it fits there."""
    x, y, z, yaw = pose
    on_floor = world.place(state, x=x, y=y, yaw=yaw, entity=slot)
    position = on_floor.entities.position[slot]
    body = find_footing(world, on_floor, on_floor.entities.kind[slot], position)
    point = world.terrain.footing_at(on_floor.terrain, position)
    # Only a player's whole body must fit, since maps put items closer to walls than their boxes allow.
    fits = point.clear & (point.ceiling > point.floor) & (body.clear | (slot >= world.seats))
    height = jnp.where(jnp.isnan(z), position[2], z)
    return world.place(on_floor, x=x, y=y, z=height, yaw=yaw, entity=slot), fits
