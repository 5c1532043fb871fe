"""The same keys from the same place, here and in the engine."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import shapely
from jaxtyping import Array, Bool, Float

from jaxworld.core.action import press
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.vizdoom.maps import KEYS, Pose, Trajectory, Walker, open_walker
from measures.sites import Site, stand

SOON, LATE = 35, 350  # ticks
MOST_ERROR = {SOON: 0.5, LATE: 5.0}  # units, for the median
_LONGEST_SPELL = 35  # ticks
# The chances that a spell holds the first key of a pair, or the second.
_PAIRS = {
    ("move_forward", "move_backward"): (0.6, 0.15),
    ("move_left", "move_right"): (0.2, 0.2),
    ("turn_left", "turn_right"): (0.25, 0.25),
}


class Walk(NamedTuple):
    ours: Trajectory
    engine: Trajectory

    @property
    def error(self) -> Float[np.ndarray, " ticks"]:
        """The distance between the two players, in three dimensions."""
        return np.linalg.norm(self.ours.position - self.engine.position, axis=-1)


class WalkScore(NamedTuple):
    soon: float
    late: float
    crossed_special: bool  # in the engine, the player crossed a line that may work a door, a lift or a teleport


def random_keys(
    random: np.random.Generator, ticks: int, *, running: bool, jump: float = 0.0, crouch: float = 0.0
) -> Bool[np.ndarray, "ticks keys"]:
    """KEYS, held for random spells. `jump` and `crouch` are their chances in a spell."""
    held = np.zeros((ticks, len(KEYS)), bool)
    for (first, second), (first_chance, second_chance) in _PAIRS.items():
        draw = random.random(ticks)
        held[:, KEYS.index(first)], held[:, KEYS.index(second)] = draw < first_chance, draw >= 1 - second_chance
    held[:, KEYS.index("speed")] = running
    for key, chance in (("jump", jump), ("crouch", crouch)):
        held[:, KEYS.index(key)] = random.random(ticks) < chance
    ends = np.cumsum(random.integers(1, _LONGEST_SPELL + 1, ticks))
    return held[np.searchsorted(ends, np.arange(ticks), side="right")]


def walk(
    site: Site,
    walker: Walker,
    pose: Pose,
    held: Bool[np.ndarray, "ticks keys"],
    mouse: Float[np.ndarray, "ticks 2"] | None = None,
) -> Walk | None:
    """None if the engine does not let the player stand at the pose."""
    mouse = np.zeros((len(held), 2)) if mouse is None else mouse
    walker.restart()
    stands = walker.place(pose)
    if not np.array_equal(stands.position[:2], np.round(pose[:2])):
        return None
    start = stand(site, stands.pose, float(stands.tick))
    return Walk(jax.device_get(_play(site.world, start, held, mouse)), walker.play(held, mouse))


def score_walks(site: Site, poses: Sequence[Pose], random: np.random.Generator) -> list[WalkScore]:
    """Walks and runs in turn. One that crosses a special is marked, and counts like any other."""
    specials = shapely.multilinestrings(site.map.layout.lines.ends[site.map.line_special != 0])
    scores = []
    with open_walker(site.wad, site.map.name) as walker:
        for number, pose in enumerate(poses):
            if both := walk(site, walker, pose, random_keys(random, LATE, running=number % 2 == 1)):
                crossed = shapely.intersects(shapely.linestrings(both.engine.position[:, :2]), specials)
                scores.append(WalkScore(float(both.error[SOON]), float(both.error[LATE]), bool(crossed)))
    return scores


@jax.jit
def _play(world: World, start: State, held: Bool[Array, "ticks keys"], mouse: Float[Array, "ticks 2"]) -> Trajectory:
    def read(state: State) -> tuple[Array, ...]:
        player = jax.tree.map(lambda field: field[0], state.entities)
        eye = player.position[2] + world.params["renderer/eye_height"] + player.attributes["eye_offset"]
        return player.position, player.velocity, player.yaw, player.pitch, eye, state.tick

    def tick(state: State, inputs: tuple[Array, Array]) -> tuple[State, tuple[Array, ...]]:
        keys, (left, up) = inputs
        state = world.step(state, press(KEYS, keys).replace(yaw=left, pitch=up))
        return state, read(state)

    rows = jax.lax.scan(tick, start, (held, mouse))[1]
    return Trajectory(*jax.tree.map(lambda first, rest: jnp.concatenate([first[None], rest]), read(start), rows))
