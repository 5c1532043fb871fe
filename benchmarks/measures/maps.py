"""Loads maps so that both simulators can play them, and samples poses in them."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array

from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError
from jaxworld.record.random_starts import player_fits
from jaxworld.vizdoom.env import START_TICK, Pose
from jaxworld.vizdoom.process import RESOLUTION, wad_path
from jaxworld.worlds.build.assemble import assemble
from jaxworld.worlds.formats.wad.container import Wad
from jaxworld.worlds.formats.wad.maps import DoomMap, read_map
from jaxworld.worlds.sources import open_source

_CANDIDATES_PER_ROUND = 512
_MAX_ROUNDS = 200


@dataclasses.dataclass(frozen=True)
class LoadedMap:
    """One map: its file for ViZDoom, its geometry, and its world in jaxworld."""

    wad: Path
    map: DoomMap
    world: World  # without monsters, combat or a weapon in view
    start: State  # the first state on this map


def load_maps(wad: str | Path, names: Sequence[str] | None = None) -> list[LoadedMap]:
    """Loads maps of one file, by default all. They are the levels of one world, so they share a compilation."""
    file = Wad.open(wad_path(wad))
    maps = [read_map(file, name) for name in names or file.maps or [file.find_map(None)[0]]]
    overrides = {
        "terrain": {"map": [doom_map.name for doom_map in maps], "monsters": False},
        "episode": {"combat": False, "start_tick": START_TICK},
        "view": {"weapon": False},
        "ignore_scripts": True,
    }
    world = assemble(open_source(str(file.path), overrides), RESOLUTION).world
    return [
        LoadedMap(file.path, doom_map, world, world.reset(jax.random.key(0), level))
        for doom_map, level in zip(maps, world.levels, strict=True)
    ]


def sample_poses(loaded: LoadedMap, count: int, rng: np.random.Generator) -> list[Pose]:
    """Samples poses uniformly from the whole-numbered points where the player fits, reachable or not."""
    vertices = loaded.map.layout.lines.ends.reshape(-1, 2)
    poses: list[Pose] = []
    for _ in range(_MAX_ROUNDS):
        candidates = np.round(rng.uniform(vertices.min(axis=0), vertices.max(axis=0), (_CANDIDATES_PER_ROUND, 2)))
        accepted = candidates[np.asarray(player_fits(loaded.world, loaded.start, candidates))]
        poses += [Pose(x, y, rng.uniform(-np.pi, np.pi)) for x, y in accepted.tolist()]
        if len(poses) >= count:
            return poses[:count]
    raise JaxworldError(f"{loaded.map.layout.name}: found only {len(poses)} of {count} places where the player fits.")


def state_at(loaded: LoadedMap, pose: Pose, vizdoom_tick: float = START_TICK) -> State:
    """Returns a state with the player at a pose, and with the clock set to match ViZDoom's."""
    state = loaded.world.place(loaded.start, x=float(pose.x), y=float(pose.y), yaw=float(pose.yaw))
    return _set_pitch_and_tick(state, np.float32(pose.pitch), np.int32(vizdoom_tick - START_TICK))


@jax.jit
def _set_pitch_and_tick(state: State, pitch: Array, tick: Array) -> State:
    return state.replace(entities=state.entities.with_slot(0, pitch=pitch), tick=tick)
