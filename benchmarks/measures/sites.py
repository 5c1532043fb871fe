"""A map as both simulators load it, and random places to stand in it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array

from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError
from jaxworld.record.players import fits_at
from jaxworld.vizdoom.maps import START_TICK, Pose
from jaxworld.vizdoom.process import RESOLUTION, wad_path
from jaxworld.worlds.build.assemble import assemble
from jaxworld.worlds.formats.wad.container import Wad
from jaxworld.worlds.formats.wad.maps import DoomMap, read_map
from jaxworld.worlds.sources import open_source

_DRAWS, _MOST_ROUNDS = 512, 200


@dataclasses.dataclass(frozen=True)
class Site:
    wad: Path
    map: DoomMap
    world: World  # without monsters, combat or a weapon in view
    start: State


def load_sites(wad: str | Path, maps: Sequence[str] | None = None) -> list[Site]:
    """Maps of one file, by default all. They share a world, and so one compilation."""
    file = Wad.open(wad_path(wad))
    found = [read_map(file, name) for name in maps or file.maps or [file.find_map(None)[0]]]
    overrides = {
        "terrain": {"map": [one.name for one in found], "monsters": False},
        "episode": {"combat": False, "start_tick": START_TICK},
        "view": {"weapon": False},
        "ignore_scripts": True,
    }
    world = assemble(open_source(str(file.path), overrides), RESOLUTION).world
    return [
        Site(file.path, one, world, world.reset(jax.random.key(0), level))
        for one, level in zip(found, world.levels, strict=True)
    ]


def standing_poses(site: Site, count: int, random: np.random.Generator) -> list[Pose]:
    """Uniform over the whole-numbered places where the player fits, reachable or not."""
    corners = site.map.layout.lines.ends.reshape(-1, 2)
    poses: list[Pose] = []
    for _ in range(_MOST_ROUNDS):
        places = np.round(random.uniform(corners.min(axis=0), corners.max(axis=0), (_DRAWS, 2)))
        fitting = places[np.asarray(fits_at(site.world, site.start, places))]
        poses += [Pose(x, y, random.uniform(-np.pi, np.pi)) for x, y in fitting.tolist()]
        if len(poses) >= count:
            return poses[:count]
    raise JaxworldError(f"{site.map.layout.name}: found only {len(poses)} of {count} places where the player fits.")


def stand(site: Site, pose: Pose, engine_tick: float = START_TICK) -> State:
    """Our state at a pose, with its clock at the engine's."""
    state = site.world.place(site.start, x=float(pose.x), y=float(pose.y), yaw=float(pose.yaw))
    return _set_pitch_and_tick(state, np.float32(pose.pitch), np.int32(engine_tick - START_TICK))


@jax.jit
def _set_pitch_and_tick(state: State, pitch: Array, tick: Array) -> State:
    return state.replace(entities=state.entities.with_slot(0, pitch=pitch), tick=tick)
