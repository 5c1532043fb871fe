"""A batch of worlds that Python steps one call at a time."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import PyTreeDef
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8, UInt32

from jaxworld.backend import kernel
from jaxworld.backend.forking import require_threads
from jaxworld.backend.packing import Packing
from jaxworld.backend.resources import require_device_memory
from jaxworld.core.action import press
from jaxworld.core.state import State
from jaxworld.core.traced_errors import require_room
from jaxworld.core.world import World
from jaxworld.envs.game_variables import read_variables
from jaxworld.rollouts.policies import each_player
from jaxworld.rollouts.transition import AutoReset, transition

_FRAME_COPIES = 3  # on the device, and the caller's last two
_FACTS = 4  # terminated, truncated, level and overflow


class Orders(NamedTuple):
    """All worlds step, if there are buttons, and then some restart."""

    held: Bool[np.ndarray, "worlds players buttons"] | None
    restarts: Bool[np.ndarray, " worlds"]
    seed: UInt32[np.ndarray, " worlds"]
    level: Int[np.ndarray, " worlds"]


class Report(NamedTuple):
    """The first two have a row for each player, with one world's players side by side."""

    observation: dict[str, np.ndarray]
    reward: Float[np.ndarray, " rows"]
    terminated: Bool[np.ndarray, " worlds"]
    truncated: Bool[np.ndarray, " worlds"]
    level: Int[np.ndarray, " worlds"]


class _Plan(NamedTuple):
    """What decides a fleet's program, besides the shapes of its arrays."""

    world: PyTreeDef
    packing: Packing  # of a state
    repeat: int
    variables: tuple[str, ...]


class Fleet:
    """Most of a call's cost is in its arguments, so states stay packed, the world is flat and orders are one array."""

    def __init__(self, world: World, size: int, repeat: int, variables: tuple[str, ...]) -> None:
        packing = Packing.of(world.reset(jax.random.key(0)))
        pixels = world.players * world.resolution[0] * world.resolution[1]
        require_device_memory(
            size * (2 * packing.size + _FRAME_COPIES * 3 * pixels),
            f"a batch of {size:,} worlds",
            "Use fewer, or a lower resolution.",
        )
        self._name = world.name
        self._tables, structure = jax.tree.flatten(world)
        self._plan = _Plan(structure, packing, repeat, variables)
        self._states = jnp.zeros((size, packing.size), jnp.uint8)
        self._programs: dict[bool, Any] = {}  # by whether the worlds step

    def __getstate__(self) -> dict[str, Any]:
        """A copy compiles for itself. It needs its own states too, since each call gives them up."""
        world = self._plan.world.unflatten(self._tables)
        settings = world, len(self._states), self._plan.repeat, self._plan.variables
        return {"settings": settings, "states": np.array(self._states)}

    def __setstate__(self, copied: dict[str, Any]) -> None:
        Fleet.__init__(self, *copied["settings"])
        self._states = jnp.asarray(copied["states"])

    def run(self, orders: Orders) -> Report:
        require_threads()
        steps = orders.held is not None
        held = () if orders.held is None else (orders.held.reshape(len(orders.held), -1),)
        flat = np.column_stack([orders.restarts, orders.seed.view(np.int32), orders.level, *held])
        if steps not in self._programs:
            self._programs[steps] = _advance.lower(
                self._tables, self._states, flat, plan=self._plan, steps=steps
            ).compile()
        self._states, screens, numbers = self._programs[steps](self._tables, self._states, flat)
        screens, numbers = np.asarray(screens), np.asarray(numbers)
        if numbers[:, 3].any():
            require_room(self._name, numbers[:, 3])

        seen = {"screen": screens.reshape(-1, *screens.shape[2:])}
        rows = numbers[:, _FACTS:].view(np.float32).reshape(len(seen["screen"]), -1)
        if self._plan.variables:
            seen["gamevariables"] = rows[:, 1:]
        return Report(seen, rows[:, 0], numbers[:, 0] != 0, numbers[:, 1] != 0, numbers[:, 2])


def _seeded_key(_: State, seed: UInt32[Array, ""]) -> PRNGKeyArray:
    return jax.random.key(seed)


@functools.partial(kernel, static=("plan", "steps"))
def _advance_one(
    world: World, packed: UInt8[Array, " bytes"], orders: Int[Array, " orders"], *, plan: _Plan, steps: bool
) -> tuple[UInt8[Array, " bytes"], UInt8[Array, "players height width 3"], Int[Array, " numbers"]]:
    """The numbers are the _FACTS, and then the bits of each player's reward and game variables."""
    restarts, seed, level = orders[:3]
    action = press(world.buttons, orders[3:].reshape(world.players, -1)) if steps else None
    auto_reset = AutoReset(_seeded_key, seed.view(jnp.uint32), restarts != 0, level)
    state = transition(world, plan.packing.unpack(packed), action, plan.repeat, auto_reset).state
    screens = jnp.stack([world.render(state, player).rgb for player in range(world.players)])
    rows = state.reward[:, None]
    if plan.variables:
        variables = each_player(world, lambda player: read_variables(world, state, player, plan.variables))
        rows = jnp.column_stack([rows, variables])
    facts = jnp.array([state.terminated, state.truncated, state.level, state.overflow], jnp.int32)
    return plan.packing.pack(state), screens, jnp.append(facts, rows.astype(jnp.float32).view(jnp.int32))


@jax.jit(static_argnames=("plan", "steps"), donate_argnames="states")
def _advance(
    tables: list[Array], states: Array, orders: Array, *, plan: _Plan, steps: bool
) -> tuple[Array, Array, Array]:
    return jax.vmap(functools.partial(_advance_one, plan.world.unflatten(tables), plan=plan, steps=steps))(
        states, orders
    )
