"""Plays the same keys from the same pose in jaxworld and in ViZDoom, and measures how far the players drift apart."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import shapely
from jaxtyping import Array, Bool, Float

from jaxworld.core.action import action_from_buttons
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.vizdoom.env import Pose
from measures.maps import LoadedMap, state_at
from measures.vizdoom_maps import KEYS, Trajectory, Walker, open_walker

SHORT_HORIZON = 35  # ticks
LONG_HORIZON = 350
MAX_MEDIAN_ERROR = {SHORT_HORIZON: 0.5, LONG_HORIZON: 5.0}  # map units

_MAX_HOLD_TICKS = 35
# Opposite keys, and the probability of each in a hold.
_KEY_PAIRS = {
    ("move_forward", "move_backward"): (0.6, 0.15),
    ("move_left", "move_right"): (0.2, 0.2),
    ("turn_left", "turn_right"): (0.25, 0.25),
}


class Walk(NamedTuple):
    """The player's trajectory in jaxworld and in ViZDoom."""

    ours: Trajectory
    reference: Trajectory

    @property
    def error(self) -> Float[np.ndarray, " ticks"]:
        """The distance between the two players, in three dimensions."""
        return np.linalg.norm(self.ours.position - self.reference.position, axis=-1)


class WalkScore(NamedTuple):
    """One walk's errors at the two horizons, in map units."""

    short_error: float
    long_error: float
    crossed_special: bool  # in ViZDoom, the player crossed a line that may trigger a door, a lift or a teleport


def random_keys(
    rng: np.random.Generator, ticks: int, *, running: bool, jump: float = 0.0, crouch: float = 0.0
) -> Bool[np.ndarray, "ticks keys"]:
    """Samples KEYS, in holds of random length. `jump` and `crouch` are those keys' probabilities in a hold."""
    holds = np.zeros((ticks, len(KEYS)), bool)
    for (first, second), (first_probability, second_probability) in _KEY_PAIRS.items():
        uniform = rng.random(ticks)
        holds[:, KEYS.index(first)] = uniform < first_probability
        holds[:, KEYS.index(second)] = uniform >= 1 - second_probability
    holds[:, KEYS.index("speed")] = running
    holds[:, KEYS.index("jump")] = rng.random(ticks) < jump
    holds[:, KEYS.index("crouch")] = rng.random(ticks) < crouch
    hold_ends = np.cumsum(rng.integers(1, _MAX_HOLD_TICKS + 1, ticks))
    return holds[np.searchsorted(hold_ends, np.arange(ticks), side="right")]


def compare_walk(
    loaded: LoadedMap,
    walker: Walker,
    pose: Pose,
    pressed: Bool[np.ndarray, "ticks keys"],
    mouse: Float[np.ndarray, "ticks 2"] | None = None,
) -> Walk | None:
    """Plays one walk in both simulators, or returns None if ViZDoom does not let the player stand at the pose."""
    if mouse is None:
        mouse = np.zeros((len(pressed), 2))
    walker.restart()
    actual = walker.place(pose)
    if not np.array_equal(actual.position[:2], np.round(pose[:2])):
        return None
    start = state_at(loaded, actual.pose, float(actual.tick))
    return Walk(jax.device_get(_play_jaxworld(loaded.world, start, pressed, mouse)), walker.play(pressed, mouse))


def score_walks(loaded: LoadedMap, poses: Sequence[Pose], rng: np.random.Generator) -> list[WalkScore]:
    """Scores a random walk from each pose, every other one at a run. One that crosses a special counts like any."""
    special_lines = shapely.multilinestrings(loaded.map.layout.lines.ends[loaded.map.line_special != 0])
    scores = []
    with open_walker(loaded.wad, loaded.map.name) as walker:
        for number, pose in enumerate(poses):
            pressed = random_keys(rng, LONG_HORIZON, running=number % 2 == 1)
            if walk := compare_walk(loaded, walker, pose, pressed):
                crossed = shapely.intersects(shapely.linestrings(walk.reference.position[:, :2]), special_lines)
                error = walk.error
                scores.append(WalkScore(float(error[SHORT_HORIZON]), float(error[LONG_HORIZON]), bool(crossed)))
    return scores


@jax.jit
def _play_jaxworld(
    world: World, start: State, pressed: Bool[Array, "ticks keys"], mouse: Float[Array, "ticks 2"]
) -> Trajectory:
    def read_player(state: State) -> tuple[Array, ...]:
        player = jax.tree.map(lambda leaf: leaf[0], state.entities)
        eye = player.position[2] + world.params["renderer/eye_height"] + player.attributes["eye_offset"]
        return player.position, player.velocity, player.yaw, player.pitch, eye, state.tick

    def tick(state: State, inputs: tuple[Array, Array]) -> tuple[State, tuple[Array, ...]]:
        keys, (yaw, pitch) = inputs
        state = world.step(state, action_from_buttons(KEYS, keys).replace(yaw=yaw, pitch=pitch))
        return state, read_player(state)

    _, rows = jax.lax.scan(tick, start, (pressed, mouse))
    return Trajectory(*jax.tree.map(lambda first, rest: jnp.concatenate([first[None], rest]), read_player(start), rows))
