"""A stateful batch of worlds that Python steps one compiled call at a time, with NumPy arrays in and out.

Most of the cost of such a call is in passing its arguments and results. So each state stays packed into bytes, the
world stays flattened, the inputs travel as one integer array, and all results but the images as another.
"""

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
from jaxworld.core.action import action_from_buttons
from jaxworld.core.state import State
from jaxworld.core.traced_errors import check_overflow
from jaxworld.core.world import World
from jaxworld.envs.game_variables import read_variables
from jaxworld.envs.observations import ObservationSpec, draw_images
from jaxworld.render.sectors.visibility import mark_seen, nothing_seen
from jaxworld.rollouts.policies import map_players
from jaxworld.rollouts.transition import AutoReset, transition

_FRAME_COPIES = 3  # in memory at once: one on the device, and the caller's last two

# A world's packed input is three integers (the reset flag, the seed and the level), and then the float32 bits of each
# player's buttons.
_INPUT_HEADER_SIZE = 3
# Its packed output is these four integers, and then the float32 bits of each player's reward and game variables.
_TERMINATED, _TRUNCATED, _LEVEL, _OVERFLOW = range(4)
_OUTPUT_HEADER_SIZE = 4


class BatchInput(NamedTuple):
    """What one call does: every world takes a step, and then those in `reset_mask` are reset."""

    buttons: Float[np.ndarray, "worlds players buttons"] | None  # with None, no world takes a step
    reset_mask: Bool[np.ndarray, " worlds"]
    seed: UInt32[np.ndarray, " worlds"]  # of the next episode, for the worlds that are reset
    level: Int[np.ndarray, " worlds"]  # likewise


class BatchOutput(NamedTuple):
    """The result of one call. The `rows` axis has length worlds * players, and one world's players are adjacent."""

    observation: dict[str, np.ndarray]  # images [rows, height, width, channels], and "gamevariables" [rows, variables]
    reward: Float[np.ndarray, " rows"]
    terminated: Bool[np.ndarray, " worlds"]
    truncated: Bool[np.ndarray, " worlds"]
    level: Int[np.ndarray, " worlds"]


class _StaticConfig(NamedTuple):
    """What decides the compiled program, apart from the shapes of its arrays."""

    world_treedef: PyTreeDef
    state_packing: Packing  # of a state, and of what each player's automap has seen
    repeat: int
    observations: ObservationSpec


class WorldBatch:
    """The states of `size` copies of a world. A state is valid only once it has been reset."""

    def __init__(self, world: World, size: int, repeat: int, observations: ObservationSpec) -> None:
        seen = [nothing_seen(world) if observations.needs_seen_edges else None] * world.players
        packing = Packing.from_example((world.reset(jax.random.key(0)), seen))
        height, width = world.resolution
        frame_bytes = world.players * height * width * sum(observations.image_channels.values())
        require_device_memory(
            size * (2 * packing.size + _FRAME_COPIES * frame_bytes),
            f"a batch of {size:,} worlds",
            "Use fewer, or a lower resolution.",
        )
        self._world_name = world.name
        self._world_leaves, world_treedef = jax.tree.flatten(world)
        self._config = _StaticConfig(world_treedef, packing, repeat, observations)
        self._states = jnp.zeros((size, packing.size), jnp.uint8)
        self._programs: dict[bool, Any] = {}  # compiled on first use, by whether the worlds take a step

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the compiled programs, and copies the states, because each call donates their buffer."""
        world = self._config.world_treedef.unflatten(self._world_leaves)
        init_args = world, len(self._states), self._config.repeat, self._config.observations
        return {"settings": init_args, "states": np.array(self._states)}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        WorldBatch.__init__(self, *pickled["settings"])
        self._states = jnp.asarray(pickled["states"])

    def advance(self, inputs: BatchInput) -> BatchOutput:
        """Steps and resets the worlds as `inputs` says, and then observes them all."""
        require_threads()
        takes_step = inputs.buttons is not None
        args = self._world_leaves, self._states, _pack_inputs(inputs)
        if takes_step not in self._programs:
            self._programs[takes_step] = _advance.lower(*args, config=self._config, takes_step=takes_step).compile()
        self._states, images, packed_outputs = self._programs[takes_step](*args)
        return self._unpack_outputs(images, np.asarray(packed_outputs))

    def _unpack_outputs(
        self,
        images: dict[str, UInt8[Array, "worlds players height width channels"]],
        packed: Int[np.ndarray, "worlds outputs"],
    ) -> BatchOutput:
        if packed[:, _OVERFLOW].any():
            check_overflow(self._world_name, packed[:, _OVERFLOW])
        observation = {name: np.asarray(image).reshape(-1, *image.shape[2:]) for name, image in images.items()}
        player_values = packed[:, _OUTPUT_HEADER_SIZE:].view(np.float32).reshape(len(observation["screen"]), -1)
        if self._config.observations.game_variables:
            observation["gamevariables"] = player_values[:, 1:]
        return BatchOutput(
            observation=observation,
            reward=player_values[:, 0],
            terminated=packed[:, _TERMINATED] != 0,
            truncated=packed[:, _TRUNCATED] != 0,
            level=packed[:, _LEVEL],
        )


def _pack_inputs(inputs: BatchInput) -> Int[np.ndarray, "worlds inputs"]:
    columns = [inputs.reset_mask, inputs.seed.view(np.int32), inputs.level]
    if inputs.buttons is not None:
        columns.append(inputs.buttons.reshape(len(inputs.buttons), -1).view(np.int32))
    return np.column_stack(columns)


@jax.jit(static_argnames=("config", "takes_step"), donate_argnames="states")
def _advance(
    world_leaves: list[Array],
    states: UInt8[Array, "worlds bytes"],
    inputs: Int[Array, "worlds inputs"],
    *,
    config: _StaticConfig,
    takes_step: bool,
) -> tuple[Array, dict[str, Array], Array]:
    world = config.world_treedef.unflatten(world_leaves)
    return jax.vmap(functools.partial(_advance_one, world, config=config, takes_step=takes_step))(states, inputs)


@functools.partial(kernel, static=("config", "takes_step"))
def _advance_one(
    world: World,
    packed_state: UInt8[Array, " bytes"],
    inputs: Int[Array, " inputs"],
    *,
    config: _StaticConfig,
    takes_step: bool,
) -> tuple[UInt8[Array, " bytes"], dict[str, UInt8[Array, "players height width channels"]], Int[Array, " outputs"]]:
    """Advances one world, and returns its packed state, its players' images and its packed output."""
    reset_flag, seed, level = inputs[:_INPUT_HEADER_SIZE]
    buttons = inputs[_INPUT_HEADER_SIZE:].view(jnp.float32).reshape(world.players, -1)
    action = action_from_buttons(world.buttons, buttons) if takes_step else None
    auto_reset = AutoReset(_key_from_seed, seed.view(jnp.uint32), when=reset_flag != 0, level=level)
    state, seen = config.state_packing.unpack(packed_state)
    state = transition(world, state, action, config.repeat, auto_reset).state

    spec = config.observations
    players = range(world.players)
    if spec.needs_seen_edges:
        seen = [mark_seen(world, state, player, seen[player] & (reset_flag == 0)) for player in players]
    views = [draw_images(world, state, player, seen[player], spec) for player in players]
    images = {name: jnp.stack([view[name] for view in views]) for name in spec.image_channels}

    player_values = state.reward[:, None]
    if spec.game_variables:
        variables = map_players(world, lambda player: read_variables(world, state, player, spec.game_variables))
        player_values = jnp.column_stack([player_values, variables])
    header = jnp.array([state.terminated, state.truncated, state.level, state.overflow], jnp.int32)
    packed_state = config.state_packing.pack((state, seen))
    return packed_state, images, jnp.append(header, player_values.astype(jnp.float32).view(jnp.int32))


def _key_from_seed(_: State, seed: UInt32[Array, ""]) -> PRNGKeyArray:
    return jax.random.key(seed)
