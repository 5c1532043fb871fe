"""A batch of worlds that Python steps one call at a time."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool, Float, Int, UInt32

from jaxworld.core.action import press
from jaxworld.core.arrays import if_anywhere, select
from jaxworld.core.compiling import Program
from jaxworld.core.lanes import in_lanes
from jaxworld.core.memory import require_memory, tree_bytes
from jaxworld.core.policies import each_player
from jaxworld.core.rollout import hold_action
from jaxworld.core.spreading import cores, worlds_in_chunk
from jaxworld.core.state import State
from jaxworld.core.trees import is_key
from jaxworld.core.world import World
from jaxworld.envs.game_variables import read_variables

_FRAME_COPIES = 4  # on the device, joined, and the caller's last two


class Orders(NamedTuple):
    """Each world steps, restarts or rests."""

    steps: Bool[np.ndarray, " worlds"]
    held: Bool[np.ndarray, "worlds players buttons"]
    restarts: Bool[np.ndarray, " worlds"]
    seed: UInt32[np.ndarray, " worlds"]
    level: Int[np.ndarray, " worlds"]


class Report(NamedTuple):
    """The first two have a row for each player, with one world's players side by side."""

    observation: dict[str, np.ndarray]  # undefined for a world that rested
    reward: Float[np.ndarray, " rows"]
    terminated: Bool[np.ndarray, " worlds"]
    truncated: Bool[np.ndarray, " worlds"]
    level: Int[np.ndarray, " worlds"]


class Fleet:
    """Each core keeps its own part of the states from call to call, where `spread` would cut and join them anew."""

    def __init__(self, world: World, size: int, repeat: int, variables: tuple[str, ...]) -> None:
        on_cpu, pixels = jax.default_backend() == "cpu", world.players * world.resolution[0] * world.resolution[1]
        parts = min(cores(), size) if on_cpu else 1
        like = jax.eval_shape(World.reset, world, jax.random.key(0))
        chunks = -(-size // (parts * worlds_in_chunk(tree_bytes(like), pixels)))
        self._size, self._shape = size, (parts, chunks, -(-size // (parts * chunks)))
        require_memory(
            size * (2 * tree_bytes(like) + _FRAME_COPIES * 3 * pixels),
            f"a batch of {size:,} worlds",
            "Use fewer, or a lower resolution.",
        )
        self._states = [_blank(like, self._shape[1:])] * parts
        self._world, self._settings = world, {"repeat": repeat, "variables": variables}
        self._advance: Any = None
        self._pool = ThreadPoolExecutor(max(parts - 1, 1))

    def run(self, orders: Orders) -> Report:
        cut = [self._cut(field) for field in orders]
        if first := self._advance is None:
            example = self._world, self._states[0], Orders(*(field[0] for field in cut))
            self._advance = functools.partial(
                _program.prepare(*example, **self._settings)[0], self._world, **self._settings
            )

        def run_part(part: int) -> Report:
            self._states[part], report = self._advance(self._states[part], Orders(*(field[part] for field in cut)))
            return jax.tree.map(np.asarray, report)

        others = range(1, len(self._states))
        # The first time they go in turn, or each thread would compile the same program.
        later = map(run_part, others) if first else self._pool.map(run_part, others)
        reports = [run_part(0), *later]
        report = jax.tree.map(lambda *fields: np.concatenate(fields)[: self._size], *reports)
        rows = {name: field.reshape(-1, *field.shape[2:]) for name, field in report.observation.items()}
        return report._replace(observation=rows, reward=report.reward.ravel())

    def close(self) -> None:
        self._pool.shutdown()

    def _cut(self, field: np.ndarray) -> np.ndarray:
        """The worlds that fill up the last chunk always rest."""
        padded = np.zeros((*self._shape, *field.shape[1:]), field.dtype)
        padded.reshape(np.prod(self._shape), *field.shape[1:])[: self._size] = field
        return padded


def _blank(like: State, lead: tuple[int, ...]) -> State:
    def zeros(leaf: Any) -> Any:
        if is_key(leaf):
            return jax.random.split(jax.random.key(0), lead)
        return jax.device_put(np.zeros((*lead, *leaf.shape), leaf.dtype))

    return jax.tree.map(zeros, like)


def _advance(world: World, states: State, orders: Orders, *, repeat: int, variables: tuple[str, ...]) -> Any:
    """One program for steps and resets, so the renderer compiles once. A chunk skips what none of its worlds needs."""

    def one(state: State, order: Any) -> tuple[State, Report]:
        def step(state: State) -> State:
            return select(order.steps, hold_action(world, state, press(world.buttons, order.held), repeat), state)

        def restart(state: State) -> State:
            return select(order.restarts, world.reset(jax.random.key(order.seed), order.level), state)

        def draw(_: Any) -> Any:
            return each_player(world, lambda player: world.render(state, player).rgb)

        state = if_anywhere(order.restarts, restart, if_anywhere(order.steps, step, state))
        black = jnp.zeros((world.players, *world.resolution, 3), jnp.uint8)
        seen: Any = {"screen": if_anywhere(order.steps | order.restarts, draw, black)}
        if variables:
            seen["gamevariables"] = each_player(world, lambda player: read_variables(world, state, player, variables))
        facts: Any = state.reward, state.terminated, state.truncated, state.level
        return state, Report(seen, *facts)

    states, reports = lax.map(lambda chunk: in_lanes(jax.vmap(one), orders.steps.shape[1])(*chunk), (states, orders))
    return states, jax.tree.map(lambda field: lax.collapse(field, 0, 2), reports)


_program = Program(_advance, static_argnames=("repeat", "variables"))
