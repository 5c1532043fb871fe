"""Builds a world's renderer."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxworld.core.kinds import Activity
from jaxworld.errors import JaxworldError
from jaxworld.render import overlay
from jaxworld.render.atlas import AtlasBuilder
from jaxworld.render.hud import REST, SCREEN, Hands, build_status_bar
from jaxworld.render.pictures import Palette, Picture
from jaxworld.render.renderer import PictureRenderer
from jaxworld.render.smooth.filtering import build_pyramids
from jaxworld.render.sprites import Pose, build_sprites
from jaxworld.stages.player import weapons
from jaxworld.worlds.art.assets import INVISIBLE, Gallery
from jaxworld.worlds.art.palette import greyed
from jaxworld.worlds.art.status_bar import gauges
from jaxworld.worlds.build.clips import Clip
from jaxworld.worlds.build.combat_stages import weapon_clips
from jaxworld.worlds.build.kind_table import Cast
from jaxworld.worlds.build.levels import open_wad
from jaxworld.worlds.build.terrain import Land
from jaxworld.worlds.formats.wad.container import Wad
from jaxworld.worlds.formats.wad.graphics import Art
from jaxworld.worlds.spec import Key

_BLENDS = {"opaque": overlay.OPAQUE, "half": overlay.HALF, "additive": overlay.ADDITIVE, "shadow": overlay.SHADOW}
_HELD_SHAPE, _HELD_SHOWN = ("cone", 44.0, 90.0), 60.0  # a weapon with no sprite, and how much of it is on the screen


def open_gallery(cast: Cast, wad: Wad | None) -> Gallery:
    """The IWAD is opened only if something needs it, so a world of our own pictures needs no extra."""
    chosen = "iwad" in cast.source.spec.terrain.model_fields_set
    if wad and wad.is_game and not chosen:
        return Gallery(Art([wad]), own_first=False)
    for_view = _has_sprites(_held_clips(cast)) or cast.source.spec.view.status_bar
    art = Art([*filter(None, [wad]), open_wad(cast.source, "iwad")]) if for_view or needs_wads(cast, wad) else None
    return Gallery(art, own_first=wad is None)


def needs_wads(cast: Cast, wad: Wad | None) -> bool:
    """Whatever its view shows."""
    return bool(wad) or "iwad" in cast.source.spec.terrain.model_fields_set or _has_sprites(cast.clips)


def _has_sprites(clips: Sequence[Any]) -> bool:
    return any(row.sprite not in ("", INVISIBLE) for clip in clips for row in clip.rows)


def build_renderer(cast: Cast, land: Land, gallery: Gallery, resolution: tuple[int, int]) -> PictureRenderer:
    spec, palette = cast.source.spec, gallery.palette
    if spec.view.greyscale:
        palette = Palette(greyed(palette.colours).astype(np.uint8))
    atlas = AtlasBuilder(cast.source.name, palette)
    renderer = land.renderer(gallery, atlas)
    sprites = build_sprites(_entity_poses(cast, gallery), atlas)
    hands = Hands(build_sprites(held, atlas)) if (held := _held_poses(cast, gallery)) else None
    pyramids = build_pyramids(atlas.pictures, palette.colours[0], spec.gradients.float_textures)
    ammo = [weapon.ammo for weapon in cast.weapons.values()]
    return renderer(
        atlas=atlas.build(),
        pyramids=pyramids,
        sprites=sprites,
        hands=hands,
        status_bar=build_status_bar(gauges(), gallery.graphic, palette.colours[0], ammo)
        if spec.view.status_bar
        else None,
        eye_height=np.float64(spec.movement.eye_height),
        extra_light=np.float64(0),
        textures=pyramids.textures,
        resolution=resolution,
        blends=bool(sprites.blend.any()),
        crosshair=spec.view.crosshair,
    )


def _held_clips(cast: Cast) -> list[Clip]:
    return weapon_clips(cast) if cast.source.spec.view.weapon else []


def _shape(cast: Cast, gallery: Gallery, key: Key, shape: str, colour: str, *size: float) -> tuple[Picture, ...]:
    try:
        return gallery.shape(shape, colour, *size)
    except JaxworldError as error:
        cast.source.refuse((*key, "shape" if "unknown shape" in str(error) else "colour"), str(error))


def _entity_poses(cast: Cast, gallery: Gallery) -> list[Pose]:
    """One for each row of the clips."""

    @functools.cache
    def pose(name: str, sprite: str, frame: str, bright: bool) -> Pose:
        kind = cast.kinds[name]
        if sprite:
            views = gallery.sprite(sprite, frame)
        else:
            views = _shape(cast, gallery, ("kinds", name), kind.shape, kind.colour, 2 * kind.radius, kind.height)
        return Pose(views, kind.scale, kind.bright or bright, _BLENDS[kind.blend])

    names = np.repeat(list(cast.kinds), len(Activity)).tolist()
    return [pose(name, *row[:3]) for name, clip in zip(names, cast.clips, strict=True) for row in clip.rows]


def _held_poses(cast: Cast, gallery: Gallery) -> list[Pose]:
    @functools.cache
    def pose(name: str, sprite: str, frame: str, bright: bool) -> Pose:
        if sprite:
            return Pose(gallery.sprite(sprite, frame), bright=bright)
        shape, width, height = _HELD_SHAPE
        (picture,) = _shape(cast, gallery, ("weapons", name), shape, cast.weapons[name].colour, width, height)
        origin = np.array([REST[0] - (SCREEN[1] - width) / 2, REST[1] - SCREEN[0] + _HELD_SHOWN]) * picture.scale
        return Pose((dataclasses.replace(picture, origin=tuple(origin)),), bright=bright)

    names = np.repeat(list(cast.weapons), len(weapons.CLIPS)).tolist()
    return [pose(name, *row[:3]) for name, clip in zip(names, _held_clips(cast), strict=False) for row in clip.rows]
