"""The actions of test clips."""

import math

import numpy as np
from jaxtyping import Float, Int

from jaxworld.core.action import BUTTONS
from jaxworld.storage.recordings.states import ACTION_FIELDS

Script = dict[str, np.ndarray]  # every field of an Action, with the steps last

# Each set's slowest and fastest turn of the mouse, in degrees a tick, and the share of spells in which it moves.
MOVES = {"play": (0.2, 8.0, 0.5), "keys": None, "small_mouse": (0.2, 1.0, 1.0), "large_mouse": (3.0, 8.0, 1.0)}
LOOK = 4  # frames that are judged once the view is back

_LONGEST_SPELL = 35  # ticks
_AWAY, _AWAY_RATE = 108.0, 6.0  # degrees, which is more than the view is wide; and degrees a tick


def at_rest(*shape: int) -> Script:
    return {name: np.zeros(shape, np.int32 if name == "weapon" else np.float32) for name in ACTION_FIELDS}


def random_script(moves: str, buttons: tuple[str, ...], steps: int, repeat: int, random: np.random.Generator) -> Script:
    """Each control keeps a setting for a spell of its own, as with the random player of a recording."""

    def held(settings: Float[np.ndarray, " steps"]) -> Float[np.ndarray, " steps"]:
        return np.repeat(settings, random.integers(1, max(round(_LONGEST_SPELL / repeat), 1) + 1, steps))[:steps]

    script = at_rest(steps)
    keys = [BUTTONS[name] for name in buttons if moves == "play" or (moves == "keys" and name.startswith("move_"))]
    for control in dict.fromkeys(control for control, _ in keys):
        script[control][:] = held(random.choice([0, *(amount for name, amount in keys if name == control)], steps))
    if mouse := MOVES[moves]:
        slowest, fastest = np.log(np.radians(mouse[:2]))
        rates = np.exp(random.uniform(slowest, fastest, steps)) * random.choice([-1, 1], steps)
        script["yaw"][:] = held(rates * (random.random(steps) < mouse[2]))
    return script


def turning_frames(repeat: int) -> int:
    return math.ceil(_AWAY / (_AWAY_RATE * repeat))


def look_away_script(clips: int, frames: int, repeat: int) -> tuple[Script, Int[np.ndarray, " clips"]]:
    """Stands, turns away, waits and turns back; with the first frame that is back. The waits fill the clips evenly."""
    turn, frame = turning_frames(repeat), np.arange(frames)[None]
    back = np.linspace(2 * turn, frames - LOOK + 1, clips).round().astype(int)[:, None]
    sides = np.where(np.arange(clips) % 2, -1, 1)[:, None]
    script = at_rest(clips, frames)
    way = (frame < turn).astype(int) - ((frame >= back - turn) & (frame < back))
    script["yaw"][:] = np.radians(_AWAY) / (turn * repeat) * sides * way
    return script, back[:, 0] - 1
