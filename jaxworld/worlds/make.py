"""`jw.make`."""

import os
from collections.abc import Iterable
from typing import Any

from jaxworld.core.world import World
from jaxworld.worlds.build.assemble import assemble
from jaxworld.worlds.options import USUAL_RESOLUTION, open_with_options


def make(
    source: str | os.PathLike[str],
    *,
    map: str | Iterable[str] | None = None,
    levels: int | Iterable[int] | None = None,
    resolution: tuple[int, int] = USUAL_RESOLUTION,
    monsters: bool | None = None,
    players: int | None = None,
    bots: int | None = None,
    skill: int | None = None,
    specials: bool | None = None,
    voxels: bool | float | None = None,
    biomes: str | Iterable[str] | None = None,
    textures: bool | Iterable[str | int] | None = None,
    iwad: str | os.PathLike[str] | None = None,
    weapon: bool | None = None,
    crosshair: bool | None = None,
    greyscale: bool | None = None,
    status_bar: bool | None = None,
    combat: bool | None = None,
    slots: int | None = None,
    softness: float | None = None,
    float_textures: bool | None = None,
    ignore_scripts: bool = False,
    **misspelt: Any,
) -> World:
    """Makes a world. An option left as None keeps the world's own setting.

    Args:
        source: a built-in name such as "maze", "freedoom2/MAP01" or "doom/basic", or a .wad, .cfg, .vox or .toml file.
        map: one map of a WAD, or several, which become levels 0, 1 and so on.
        levels: the numbers of generated levels. A single number means that many, from 0.
        resolution: (height, width). It changes the sampling, not the view.
        monsters: whether a map's own monsters are placed. Without them, a bare map has no combat.
        players: how many share the world, each with an action, a view and a reward.
        bots: how many more are played by the built-in bot.
        specials: False for a map whose doors, lifts, teleports, exits, lights and textures stay as they start.
        voxels: True to turn a sector map into voxels, or the size of a voxel in units.
        biomes: those that a landscape of blocks may have, such as "desert".
        skill: from 1 to 5.
        textures: True to redraw the textures at each reset, or the names and generated-texture numbers to draw from.
        iwad: "freedoom1", "freedoom2" or a path: where to find the pictures that a WAD lacks.
        weapon: whether the weapon in hand is drawn.
        crosshair: whether a crosshair is drawn.
        greyscale: whether the three colour channels are equal.
        status_bar: whether the game's status bar is drawn.
        combat: False for a world in which nothing acts or is hurt, and only keys are picked up.
        slots: the room for each kind that rules spawn and for each delayed rule, in place of the estimate.
        softness: the width, in units, of surrogate gradients for pickups, hits and rules' conditions; 0 for none.
        float_textures: whether the colours of all pictures are in `world.params`, for smooth frames.
        ignore_scripts: load a task without its scripts, and all else in it that is not simulated.
        misspelt: refused, with the nearest valid option.
    """
    options: dict[str, Any] = {"map": map, "levels": levels, "monsters": monsters, "textures": textures, "iwad": iwad}
    options |= {"players": players, "skill": skill, "combat": combat, "ignore_scripts": ignore_scripts}
    options |= {"resolution": resolution, "weapon": weapon, "crosshair": crosshair, "greyscale": greyscale}
    options |= {"bots": bots, "specials": specials, "voxels": voxels, "biomes": biomes, "status_bar": status_bar}
    options |= {"slots": slots, "softness": softness, "float_textures": float_textures}
    return assemble(*open_with_options(source, options | misspelt)).world
