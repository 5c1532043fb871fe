"""Plays a recording's episodes in ViZDoom, and converts them to jaxworld's states."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxworld.core.action import MOUSE_STEP
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, join_names, warn
from jaxworld.evaluate import agents
from jaxworld.record.config import MOUSE_DELTAS, RecordingConfig
from jaxworld.record.players import Inputs, bot_inputs, inputs_to_action, random_inputs
from jaxworld.record.random_starts import sample_start
from jaxworld.rollouts.scripted import column_features, has_status_bar, scripted_player
from jaxworld.storage.recordings.fields import Fields
from jaxworld.vizdoom import buffers
from jaxworld.vizdoom.buttons import action_to_buttons
from jaxworld.vizdoom.conversion import StateConverter, replace_leaves
from jaxworld.vizdoom.env import (
    SensorConfig,
    TimeStep,
    VizdoomEnv,
    has_moving_planes,
    open_env,
    screen_sizes,
)
from jaxworld.vizdoom.process import RESOLUTION
from jaxworld.worlds.spec import Source

_MIN_DEPTH_SCREEN = (480, 640)  # the smallest screen whose depth buffer tells the sky from a wall across a room

Controller = Callable[[list[TimeStep]], Inputs]  # from the episode so far to the next step's inputs


class VizdoomCollector:
    """Plays episodes in one ViZDoom process. Each depends only on the recording's seed and its own number."""

    def __init__(
        self, source: Source, world: World, config: RecordingConfig, env: VizdoomEnv, converter: StateConverter
    ) -> None:
        self._source = source
        self._world = world
        self._config = config
        self._env = env
        self._converter = converter
        self._timeout = source.spec.episode.timeout or np.inf
        self._warned_names: set[str] = set()

    def observed_fields(self) -> tuple[list[str], list[str]]:
        """Returns the fields that are observed and not inferred, and those of them observed for the player alone."""
        state_leaves: list[str] = []
        player_only: list[str] = []
        if "state" in self._config.channels:
            leaves = self._converter.convert([self._env.reset(0)], np.zeros(1))
            state_leaves, player_only = self._converter.observed([*leaves, "entities/cell", "entities/floor"])
        observed = ["action", "reward", "is_terminal"]
        observed += [f"state/{name}" for name in state_leaves]
        observed += [name for name in self._config.channels if name not in ("state", "caption")]
        return observed, [f"state/{name}" for name in player_only]

    def play_episode(self, number: int, max_steps: int) -> Fields:
        """Plays up to `max_steps` of an episode. Returns its actions, rewards, states and ViZDoom's own frames."""
        config = self._config
        seed, rng = config.episode_randomness(number)
        pose = sample_start(self._world, self._converter.template, rng) if config.random_starts else None
        time_steps = [self._env.reset(seed, pose)]
        controller = self._make_controller(seed, rng)
        frames: list[Fields] = []
        inputs = np.zeros((config.steps + 1, len(config.buttons) + 2))
        for step in range(config.steps + 1):
            last = time_steps[-1]
            if config.frame_channels:
                # ViZDoom draws nothing once the episode has ended, so the last frame is repeated.
                frames.append(frames[-1] if last.ended and frames else self._read_frame())
            if last.ended or step == max_steps or last.tick >= self._timeout:
                break
            inputs[step] = inputs[step - 1] if step % config.hold else controller(time_steps)
            *pressed, yaw, pitch = inputs[step].tolist()
            ticks = int(min(config.repeat, self._timeout - last.tick))
            time_steps.append(self._env.step(pressed, yaw, pitch, ticks, last))
        self._warn_of_unknown_objects()
        images = {name: np.stack([frame[name] for frame in frames]) for name in config.frame_channels}
        return self._to_fields(time_steps, inputs) | images

    def _to_fields(self, time_steps: list[TimeStep], inputs: Inputs) -> Fields:
        # The inputs have the same padded shape in every episode, so this compiles once.
        action = inputs_to_action(self._config.buttons, inputs).for_players(len(inputs))
        given = {name: np.asarray(values) for name, values in vars(action).items() if values is not None}
        actions = {name: values[: len(time_steps), None] for name, values in given.items()}
        leaves = self._converter.convert(time_steps, actions["turn"][:, 0])
        leaves |= self._converter.find_floors(leaves)
        leaves["truncated"] = (leaves["tick"] >= self._timeout) & ~leaves["terminated"]
        fields = {"reward": leaves["reward"], "is_terminal": leaves["terminated"]}
        fields |= {f"action/{name}": values for name, values in actions.items()}
        fields |= {f"state/{name}": values for name, values in leaves.items()}
        return fields

    def _warn_of_unknown_objects(self) -> None:
        if names := self._env.tracker.unknown_names - self._warned_names:
            self._warned_names |= names
            warn(
                f"{self._world.name} has no kind for ViZDoom's {join_names(sorted(names))}, so the "
                "states leave that out."
            )

    def _read_frame(self) -> Fields:
        """Returns the recording's image channels of the current step, at the world's resolution."""
        game_state = self._env.game_state
        resolution = self._world.resolution
        frame = {"rgb": buffers.resample(buffers.read_rgb(game_state), resolution)}
        if self._config.frame_channels != ("rgb",):
            class_by_kind = np.asarray(self._world.kinds.semantic)
            entities = {
                object_id: (class_by_kind[entity.kind], entity.id)
                for object_id, entity in self._env.tracker.tracked.items()
            }
            frame |= buffers.read_annotations(game_state, resolution, entities, self._env.pitch)
        return {name: frame[name] for name in self._config.frame_channels}

    def _make_controller(self, seed: int, rng: np.random.Generator) -> Controller:
        """Returns the recording's player for one episode."""
        if self._config.player_is("random"):
            inputs = random_inputs(self._config, rng)
            return lambda time_steps: inputs[len(time_steps) - 1]
        if self._config.player_is("scripted"):
            return lambda _: self._scripted_inputs(rng)
        if self._config.player_is("bot"):
            return self._bot_controller(jax.random.key(seed))
        return self._agent_controller(jax.random.key(seed))

    def _scripted_inputs(self, rng: np.random.Generator) -> Inputs:
        game_state = self._env.game_state
        semantic = buffers.resample(buffers.read_semantic(game_state, self._world.kinds), RESOLUTION)
        depth = buffers.decode_depth(buffers.resample(game_state.depth_buffer, RESOLUTION))
        columns = column_features(np, semantic, depth, has_status_bar(self._world))
        values = scripted_player(np, self._config.buttons_with_mouse, np.float64(rng.random()), columns)
        return _buttons_to_inputs(values if self._config.mouse else np.append(values, [0, 0]))

    def _bot_controller(self, key: PRNGKeyArray) -> Controller:
        """The bot reads a jaxworld state, so each time step is converted as it comes."""
        state = self._converter.template.replace(key=key)

        def control(time_steps: list[TimeStep]) -> Inputs:
            nonlocal state
            leaves = self._converter.convert(time_steps[-1:], np.zeros(1))
            row = {name: values[0] for name, values in leaves.items()}
            state, inputs = _bot_step(self._world, state, row, self._config.buttons)
            return np.asarray(inputs)

        return control

    def _agent_controller(self, key: PRNGKeyArray) -> Controller:
        carry = self._config.player.start()
        buttons = self._config.buttons + MOUSE_DELTAS

        def control(time_steps: list[TimeStep]) -> Inputs:
            nonlocal carry
            decision = (len(time_steps) - 1) // self._config.hold
            action, carry = self._act(buffers.read_rgb(self._env.game_state), carry, key, decision)
            return _buttons_to_inputs(action_to_buttons(buttons, action, self._source.name))

        return control

    @functools.cached_property
    def _act(self) -> agents.Actor:
        agent = self._config.player
        shape = buffers.read_rgb(self._env.game_state).shape
        return agents.make_actor(agent, agents.is_traceable(agent, lambda: jnp.zeros(shape, jnp.uint8)))


@contextlib.contextmanager
def open_collector(
    source: Source, world: World, config_file: Path | None, config: RecordingConfig
) -> Iterator[VizdoomCollector]:
    """Starts a ViZDoom process that reports just what the recording needs.

    Args:
        source: The world's source.
        world: The world that was built from it.
        config_file: The .cfg that the source extends, if any.
        config: The recording's settings.
    """
    has_frames = bool(config.frame_channels)
    has_annotations = bool(set(config.frame_channels) - {"rgb"})
    sensors = SensorConfig(
        screen=_choose_screen(world, world.resolution if has_frames else RESOLUTION, has_annotations),
        # Where nothing but the player can move, asking for the objects would take most of the time.
        objects=source.spec.episode.combat or has_moving_planes(world) or has_frames,
        labels=has_annotations or config.player_is("scripted"),
    )
    template = world.reset(jax.random.key(0))
    with open_env(source, world, jax.device_get(template.entities), config_file, config.buttons, sensors) as env:
        yield VizdoomCollector(source, world, config, env, StateConverter(world, template, sensors.objects))


def _buttons_to_inputs(values: Float[np.ndarray, " buttons+2"]) -> Inputs:
    """The last two values are the mouse's deltas, in degrees to the right and up. `Inputs` has radians to the left."""
    mouse = np.round(np.radians(values[-2:] * [-1, 1]) / MOUSE_STEP) * MOUSE_STEP
    return np.append(values[:-2], mouse)


def _choose_screen(world: World, resolution: tuple[int, int], needs_depth: bool) -> tuple[int, int]:
    """Returns the smallest of ViZDoom's screens from which frames of this resolution can be sampled."""
    min_height, min_width = np.maximum(resolution, _MIN_DEPTH_SCREEN) if needs_depth else resolution
    for height, width in screen_sizes(world):
        if height >= min_height and width >= min_width:
            return height, width
    raise JaxworldValueError(
        "ViZDoom draws frames of at most {}x{}. Choose a lower resolution.".format(*screen_sizes(world)[-1])
    )


@jax.jit(static_argnums=3)
def _bot_step(world: World, previous: State, row: dict[str, Any], buttons: tuple[str, ...]) -> tuple[State, Array]:
    state = replace_leaves(world, previous, row)
    return state, bot_inputs(world, state, buttons, state.key)[0]
