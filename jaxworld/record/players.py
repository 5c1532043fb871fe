"""The built-in players of a recording: random keys and mouse, the bot, and the scripted player."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import BUTTONS, DELTA_BUTTONS, MOUSE_STEP, PLAIN_BUTTONS, Action, action_from_buttons
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.record.config import MOUSE_DELTAS, RecordingConfig
from jaxworld.rollouts.policies import map_players
from jaxworld.rollouts.scripted import column_features, has_status_bar, scripted_player
from jaxworld.stages.player.bot import Bot
from jaxworld.vizdoom.process import RESOLUTION

BUILT_IN_PLAYERS = ("random", "bot", "scripted")

_MAX_HOLD_TICKS = 35
_MIN_YAW_RATE = np.radians(0.2)  # of the mouse, in a tick
_MAX_YAW_RATE = np.radians(8.0)
_MAX_PITCH = np.radians(25.0)
_MAX_MOVE_DELTA = 2  # as a multiple of walking

# A player's input in each step: each button's value, and then the mouse's yaw and pitch in radians a tick.
Inputs = Float[np.ndarray, "*steps buttons+2"]


def random_inputs(config: RecordingConfig, rng: np.random.Generator) -> Inputs:
    """Samples an episode's inputs. Each control holds a uniformly chosen value for a random time of its own.

    So no input says anything about another input or about the scene, as it would in a person's play.
    """
    if config.hold > 1:
        decisions = -(-config.steps // config.hold)
        slower = dataclasses.replace(config, steps=decisions, repeat=config.repeat * config.hold, hold=1)
        return random_inputs(slower, rng).repeat(config.hold, axis=0)[: config.steps]

    inputs = np.zeros((config.steps, len(config.buttons) + 2))
    for control in dict.fromkeys(BUTTONS[button][0] for button in config.buttons):
        columns = [column for column, button in enumerate(config.buttons) if BUTTONS[button][0] == control]
        choices = rng.integers(len(columns) + 1, size=config.steps)  # one of the control's buttons, or none
        hold_of_step, _ = _sample_holds(config, rng)
        inputs[:, columns] = choices[hold_of_step, None] == np.arange(len(columns))
    for column, button in enumerate(config.buttons):
        if button in DELTA_BUTTONS:
            hold_of_step, _ = _sample_holds(config, rng)
            limit = round(_MAX_MOVE_DELTA * DELTA_BUTTONS[button])
            inputs[:, column] *= rng.integers(-limit, limit + 1, config.steps)[hold_of_step]
    if config.mouse:
        inputs[:, -2] = _random_yaw_rates(config, rng)
        inputs[:, -1] = _random_pitch_rates(config, rng)
        inputs[:, -2:] = np.round(inputs[:, -2:] / MOUSE_STEP) * MOUSE_STEP
    return inputs


def inputs_to_action(buttons: tuple[str, ...], inputs: Any) -> Action:
    """Converts `Inputs`, with any leading axes, to an action."""
    action = _recorded_action(buttons, inputs[..., :-2])
    key_pitch = 0 if action.pitch is None else action.pitch
    return action.replace(yaw=inputs[..., -2], pitch=inputs[..., -1] + key_pitch)


def bot_inputs(
    world: World, state: State, buttons: tuple[str, ...], key: PRNGKeyArray
) -> Float[Array, "players buttons+2"]:
    """Returns the bot's inputs for each player. It has no mouse, and what needs any other button is left undone."""
    action = Bot()(world, state, jnp.arange(world.players, dtype=jnp.int32), key).for_players(world.players)
    never = jnp.zeros(world.players, bool)
    pressed = []
    for button in buttons:
        field, amount = BUTTONS[button]
        value = getattr(action, field)
        pressed.append(never if value is None or button in DELTA_BUTTONS else value == amount)
    return jnp.stack([*pressed, never, never], axis=1).astype(float)


@dataclasses.dataclass(frozen=True)
class BotPolicy:
    """The bot as a policy for every player, limited to some buttons."""

    buttons: tuple[str, ...]

    def __call__(self, world: World, state: State, key: PRNGKeyArray) -> Action:
        return inputs_to_action(self.buttons, bot_inputs(world, state, self.buttons, key))


@dataclasses.dataclass(frozen=True)
class ScriptedPolicy:
    """The scripted player as a policy for every player. It looks at frames of ViZDoom's size."""

    buttons: tuple[str, ...]

    def __call__(self, world: World, state: State, key: PRNGKeyArray) -> Action:
        def player_buttons(player: Any) -> Any:
            frame = world.with_resolution(RESOLUTION).render(state, player)
            uniform = jax.random.uniform(jax.random.fold_in(key, player))
            columns = column_features(jnp, frame.semantic, frame.depth, has_status_bar(world))
            return scripted_player(jnp, self.buttons, uniform, columns)

        return _recorded_action(self.buttons, map_players(world, player_buttons))


def _recorded_action(buttons: tuple[str, ...], values: Any) -> Action:
    """Leaves out `Action.keys` unless a button needs it, since a recording without that field could not be resumed."""
    action = action_from_buttons(buttons, values)
    needs_keys = any(button not in PLAIN_BUTTONS and button not in MOUSE_DELTAS for button in buttons)
    return action if needs_keys else action.replace(keys=None)


def _sample_holds(
    config: RecordingConfig, rng: np.random.Generator
) -> tuple[Int[np.ndarray, " steps"], Int[np.ndarray, " holds"]]:
    """Cuts an episode into holds of random length. Returns the hold that each step is in, and each hold's steps."""
    max_length = max(round(_MAX_HOLD_TICKS / config.repeat), 1)
    lengths = rng.integers(1, max_length + 1, config.steps)
    return np.searchsorted(np.cumsum(lengths), np.arange(config.steps), side="right"), lengths


def _flip_coins(count: int, rng: np.random.Generator) -> Bool[np.ndarray, " count"]:
    return rng.random(count) < 0.5


def _random_yaw_rates(config: RecordingConfig, rng: np.random.Generator) -> Float[np.ndarray, " steps"]:
    """In half of the holds the mouse turns, to either side, at a log-uniform rate."""
    speeds = np.exp(rng.uniform(np.log(_MIN_YAW_RATE), np.log(_MAX_YAW_RATE), config.steps))
    signs = np.where(_flip_coins(config.steps, rng), 1, -1)
    moves = _flip_coins(config.steps, rng)
    hold_of_step, _ = _sample_holds(config, rng)
    return (speeds * signs * moves)[hold_of_step]


def _random_pitch_rates(config: RecordingConfig, rng: np.random.Generator) -> Float[np.ndarray, " steps"]:
    """In half of the holds the mouse moves to a new random pitch. Random rates would soon pin the view at a limit."""
    hold_of_step, lengths = _sample_holds(config, rng)
    last_moving_hold = np.maximum.accumulate(_flip_coins(config.steps, rng) * np.arange(1, config.steps + 1))
    targets = np.append(0, rng.uniform(-_MAX_PITCH, _MAX_PITCH, config.steps))[last_moving_hold]
    return (np.diff(targets, prepend=0) / (lengths * config.repeat))[hold_of_step]
