"""The action sequences that test clips play: random ones, and one that looks away and back."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxworld.core.action import PLAIN_BUTTONS
from jaxworld.storage.recordings.states import ACTION_FIELDS

ActionScript = dict[str, np.ndarray]  # every field of an Action, with the steps on the last axis


class MouseMotion(NamedTuple):
    """The distribution of random mouse turns. The rate is log-uniform between its limits."""

    min_rate: float  # degrees a tick
    max_rate: float  # degrees a tick
    probability: float  # that the mouse moves during a hold


# The sets of moves that users choose from, and the mouse of each.
MOVES = {
    "play": MouseMotion(0.2, 8.0, 0.5),
    "keys": None,
    "small_mouse": MouseMotion(0.2, 1.0, 1.0),
    "large_mouse": MouseMotion(3.0, 8.0, 1.0),
}
LOOK_BACK_FRAMES = 4  # frames that are evaluated once the view has turned back

_MAX_HOLD_TICKS = 35
_LOOK_AWAY_DEGREES = 108.0  # more than the field of view
_LOOK_AWAY_RATE = 6.0  # degrees a tick


def idle_script(*shape: int) -> ActionScript:
    """Returns a script of this shape in which nothing is pressed."""
    return {name: np.zeros(shape, np.int32 if name == "weapon" else np.float32) for name in ACTION_FIELDS}


def random_script(
    moves: str, buttons: tuple[str, ...], steps: int, repeat: int, rng: np.random.Generator
) -> ActionScript:
    """Samples one clip's actions. As for a recording's random player, each control holds a value for a random time.

    Args:
        moves: A key of MOVES.
        buttons: The world's buttons.
        steps: The length of the script.
        repeat: The ticks in a step.
        rng: The source of randomness.
    """
    max_hold_steps = max(round(_MAX_HOLD_TICKS / repeat), 1)

    def hold(values: Float[np.ndarray, " steps"]) -> Float[np.ndarray, " steps"]:
        return np.repeat(values, rng.integers(1, max_hold_steps + 1, steps))[:steps]

    script = idle_script(steps)
    names = [name for name in buttons if moves == "play" or (moves == "keys" and name.startswith("move_"))]
    keys = [PLAIN_BUTTONS[name] for name in names if name in PLAIN_BUTTONS]
    for control in dict.fromkeys(control for control, _ in keys):
        choices = [0, *(amount for name, amount in keys if name == control)]
        script[control][:] = hold(rng.choice(choices, steps))
    if mouse := MOVES[moves]:
        log_min, log_max = np.log(np.radians([mouse.min_rate, mouse.max_rate]))
        rates = np.exp(rng.uniform(log_min, log_max, steps)) * rng.choice([-1, 1], steps)
        script["yaw"][:] = hold(rates * (rng.random(steps) < mouse.probability))
    return script


def turning_frames(repeat: int) -> int:
    """Returns the number of frames that it takes to turn away, or to turn back."""
    return math.ceil(_LOOK_AWAY_DEGREES / (_LOOK_AWAY_RATE * repeat))


def look_away_script(clips: int, frames: int, repeat: int) -> tuple[ActionScript, Int[np.ndarray, " clips"]]:
    """Returns scripts that stand still, turn away, wait and turn back, and the first frame of each that is back.

    The waits are spread evenly, from none to the longest that fits. Clips turn left and right alternately.
    """
    turn = turning_frames(repeat)
    frame = np.arange(frames)[None]
    end_of_return = np.linspace(2 * turn, frames - LOOK_BACK_FRAMES + 1, clips).round().astype(int)[:, None]
    side = np.where(np.arange(clips) % 2, -1, 1)[:, None]
    turns_away = frame < turn
    turns_back = (frame >= end_of_return - turn) & (frame < end_of_return)
    script = idle_script(clips, frames)
    script["yaw"][:] = np.radians(_LOOK_AWAY_DEGREES) / (turn * repeat) * side * (turns_away.astype(int) - turns_back)
    return script, end_of_return[:, 0] - 1
