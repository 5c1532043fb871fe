"""Builds a world's renderer: opens its assets, and packs its textures and sprites into an atlas."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import UInt32

from jaxworld.config.tables import KeyPath
from jaxworld.core.kinds import Activity
from jaxworld.errors import JaxworldError
from jaxworld.ops.trees import from_numpy
from jaxworld.render.atlas import AtlasBuilder
from jaxworld.render.camera import DOOM_ASPECT_RATIO
from jaxworld.render.crosshair import HEALTH_COLOURS, DoomCrosshair
from jaxworld.render.depth_buffer import ADDITIVE, OPAQUE, SHADOW, TRANSLUCENT
from jaxworld.render.flashes import FLASH_COLOURS
from jaxworld.render.hud import HUD_HEIGHT, HUD_WIDTH, WEAPON_ORIGIN, WeaponSprites, build_status_bar
from jaxworld.render.pictures import Palette, Picture
from jaxworld.render.renderer import BaseRenderer
from jaxworld.render.smooth.mipmaps import build_mipmaps
from jaxworld.render.sprites import SpriteFrame, build_sprites
from jaxworld.stages.clips import Clip
from jaxworld.stages.player import weapons
from jaxworld.worlds.art.assets import INVISIBLE_SPRITE, Assets
from jaxworld.worlds.art.palette import to_greyscale
from jaxworld.worlds.art.status_bar import border_flat, doom_widgets
from jaxworld.worlds.build.kind_table import KindTable
from jaxworld.worlds.build.terrain import TerrainBuilder
from jaxworld.worlds.formats.wad.container import Wad
from jaxworld.worlds.formats.wad.graphics import WadGraphics
from jaxworld.worlds.library import resolve_actors
from jaxworld.worlds.wads import open_iwad

_BLEND_MODES = {"opaque": OPAQUE, "half": TRANSLUCENT, "additive": ADDITIVE, "shadow": SHADOW}

# A held weapon that has no sprite is drawn as this shape. Sizes are in HUD pixels.
_WEAPON_SHAPE = "cone"
_WEAPON_WIDTH = 44.0
_WEAPON_HEIGHT = 90.0
_WEAPON_VISIBLE_HEIGHT = 60.0  # the rest is below the screen


def open_assets(kind_table: KindTable, wads: Sequence[Wad]) -> Assets:
    """Opens the sources of a world's pictures, given the WADs of its levels.

    The IWAD is opened only if something needs it, so a world with only generated art needs no extra to be installed.
    """
    if wads:
        needs_iwad = [not wad.is_game or _sets_iwad(kind_table) for wad in wads]
        iwads = [open_iwad(kind_table.source)] if any(needs_iwad) else []
        stacks = [[wad, *iwads] if is_needed else [wad] for wad, is_needed in zip(wads, needs_iwad, strict=True)]
        return Assets([WadGraphics(stack) for stack in stacks], prefer_generated=False)
    hud_needs_wads = _has_sprites(_held_weapon_clips(kind_table)) or kind_table.source.spec.view.status_bar
    if not hud_needs_wads and not needs_wads(kind_table):
        return Assets([], prefer_generated=True)
    return Assets([WadGraphics([open_iwad(kind_table.source)])], prefer_generated=True)


def needs_wads(kind_table: KindTable) -> bool:
    """Returns whether the terrain or the entities take pictures from WADs. What the HUD needs does not count."""
    return bool(kind_table.source.spec.terrain.wad) or _sets_iwad(kind_table) or _has_sprites(kind_table.clips)


def build_renderer(
    kind_table: KindTable,
    terrain_builder: TerrainBuilder,
    assets: Assets,
    resolution: tuple[int, int],
    has_flashes: bool,
    places: UInt32[np.ndarray, " levels"],
) -> BaseRenderer:
    """Builds the renderer that suits a world's terrain."""
    spec = kind_table.source.spec
    palette = assets.palette
    if spec.view.greyscale:
        palette = Palette(to_greyscale(palette.colours).astype(np.uint8))
    atlas = AtlasBuilder(kind_table.source.name, palette)
    make_renderer = terrain_builder.renderer(assets, atlas)
    actors = resolve_actors(kind_table.source)
    sprites = build_sprites(_entity_frames(kind_table, assets, actors.kinds.wad_index), atlas)
    weapon_frames = _held_weapon_frames(kind_table, assets, actors.weapons.wad_index)
    weapon_sprites = WeaponSprites(build_sprites(weapon_frames, atlas)) if weapon_frames else None
    mipmaps = build_mipmaps(atlas.pictures, palette.colours[0], spec.gradients.float_textures)
    flash_colours = to_greyscale(FLASH_COLOURS) if spec.view.greyscale else FLASH_COLOURS
    widening = spec.view.aspect_ratio / DOOM_ASPECT_RATIO
    screen = None if spec.view.screen is None else (spec.view.screen[0], spec.view.screen[1])
    status_bar = None
    if spec.view.status_bar:
        ammo = [weapon.ammo for weapon in kind_table.weapons.values()]
        border = assets.texture(border_flat(spec.terrain.iwad), True) if widening > 1 else None
        status_bar = build_status_bar(doom_widgets(assets.graphic), assets.graphic, palette.colours[0], ammo, border)
        status_bar = status_bar.replace(screen=screen)
    doom_crosshair = None
    if spec.view.crosshair and screen is not None:
        colours = to_greyscale(HEALTH_COLOURS) if spec.view.greyscale else HEALTH_COLOURS
        doom_crosshair = from_numpy(DoomCrosshair)(colours.astype(float), screen)
    return make_renderer(
        atlas=atlas.build(),
        pyramids=mipmaps,
        sprites=sprites,
        hands=weapon_sprites,
        status_bar=status_bar,
        eye_height=np.float64(spec.movement.eye_height),
        extra_light=np.float64(0),
        textures=mipmaps.textures,
        resolution=resolution,
        blends=bool(sprites.blend.any()),
        crosshair=spec.view.crosshair,
        doom_crosshair=doom_crosshair,
        flash_colours=flash_colours.astype(float) if has_flashes else None,
        splashes=spec.view.splashes,
        widening=widening,
        places=places,
    )


def _sets_iwad(kind_table: KindTable) -> bool:
    return "iwad" in kind_table.source.spec.terrain.model_fields_set


def _has_sprites(clips: Sequence[Clip]) -> bool:
    """Returns whether any of the animation clips shows a WAD's sprite."""
    return any(row.sprite not in ("", INVISIBLE_SPRITE) for clip in clips for row in clip.rows)


def _held_weapon_clips(kind_table: KindTable) -> list[Clip]:
    return kind_table.weapon_clips if kind_table.source.spec.view.weapon else []


def _generate_sprite(
    kind_table: KindTable, assets: Assets, key: KeyPath, shape: str, colour: str, width: float, height: float
) -> tuple[Picture, ...]:
    """Generates the views of a shape. An error names its place in the world file, under `key`."""
    try:
        return assets.shape(shape, colour, width, height)
    except JaxworldError as error:
        field = "shape" if "unknown shape" in str(error) else "colour"
        kind_table.source.fail((*key, field), str(error))


def _entity_frames(kind_table: KindTable, assets: Assets, wad_index: Mapping[str, int]) -> list[SpriteFrame]:
    """Returns the sprite frame of each row of the entities' animation clips."""

    @functools.cache  # so that equal rows share one frame
    def make_frame(kind_name: str, sprite: str, frame: str, bright: bool) -> SpriteFrame:
        kind = kind_table.kinds[kind_name]
        if sprite:
            views = assets.sprite(sprite, frame, wad_index.get(kind_name, 0))
        else:
            key = ("kinds", kind_name)
            views = _generate_sprite(kind_table, assets, key, kind.shape, kind.colour, 2 * kind.radius, kind.height)
        return SpriteFrame(views, kind.scale, kind.bright or bright, _BLEND_MODES[kind.blend])

    clip_kinds = np.repeat(list(kind_table.kinds), len(Activity)).tolist()
    frames = []
    for kind_name, clip in zip(clip_kinds, kind_table.clips, strict=True):
        frames += [make_frame(kind_name, row.sprite, row.frame, row.bright) for row in clip.rows]
    return frames


def _held_weapon_frames(kind_table: KindTable, assets: Assets, wad_index: Mapping[str, int]) -> list[SpriteFrame]:
    """Returns the sprite frame of each row of the weapons' animation clips, or none if the view hides the weapon."""

    @functools.cache  # so that equal rows share one frame
    def make_frame(weapon_name: str, sprite: str, frame: str, bright: bool) -> SpriteFrame:
        if sprite:
            return SpriteFrame(assets.sprite(sprite, frame, wad_index.get(weapon_name, 0)), bright=bright)
        key = ("weapons", weapon_name)
        colour = kind_table.weapons[weapon_name].colour
        (picture,) = _generate_sprite(kind_table, assets, key, _WEAPON_SHAPE, colour, _WEAPON_WIDTH, _WEAPON_HEIGHT)
        # This origin centres the shape on the bottom edge of the screen.
        origin_x = WEAPON_ORIGIN[0] - (HUD_WIDTH - _WEAPON_WIDTH) / 2
        origin_y = WEAPON_ORIGIN[1] - HUD_HEIGHT + _WEAPON_VISIBLE_HEIGHT
        origin = np.array([origin_x, origin_y]) * picture.scale
        return SpriteFrame((dataclasses.replace(picture, origin=tuple(origin)),), bright=bright)

    clip_weapons = np.repeat(list(kind_table.weapons), len(weapons.CLIPS)).tolist()
    frames = []
    for weapon_name, clip in zip(clip_weapons, _held_weapon_clips(kind_table), strict=False):
        frames += [make_frame(weapon_name, row.sprite, row.frame, row.bright) for row in clip.rows]
    return frames
