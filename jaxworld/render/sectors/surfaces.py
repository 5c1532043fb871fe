"""The table of surfaces: the texture, its alignment and the light level on each part of each face of the mesh."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Shaped, UInt8, UInt32

from jaxworld.ops.indexing import take
from jaxworld.ops.random import hash32
from jaxworld.ops.trees import from_numpy
from jaxworld.render.atlas import MAX_LIGHT, AtlasBuilder
from jaxworld.render.pictures import Picture
from jaxworld.render.sectors.animation import Effects, FrameLookup, SurfaceChanges, build_effects, unpack_effect
from jaxworld.terrain.sectors.combined_mesh import CombinedMesh
from jaxworld.terrain.sectors.layout import LOWER, MIDDLE, SKY, UPPER
from jaxworld.terrain.sectors.terrain import SectorTerrain

# The parts of a face, each of which is a surface. The floor and the ceiling are those of its near sector.
PARTS = 5
CEILING, UPPER_WALL, LOWER_WALL, FLOOR, MID_TEXTURE = range(PARTS)
_WALL_PARTS = [UPPER_WALL, LOWER_WALL, MID_TEXTURE]

# The flags of a face.
OPEN_SKY = 1  # both sectors have sky for a ceiling, so nothing clips the view from above
HAS_MID_TEXTURE = 2

ANCHOR_SHIFT = 9
SKY_BIT = 256
_WORDS_PER_SURFACE = 4
SIZE_BITS = 13  # of a texture's width or height
_EFFECT_SHIFT = 26
OFFSET_STEPS = 16  # per texel: offsets are stored in fixed point
_BLANK_TEXTURE = Picture(np.zeros((1, 1), np.uint8), np.zeros((1, 1), bool))


class SurfaceTexture(NamedTuple):
    """The texture and light of a surface, unpacked. On a wall, `v = (anchor's height - z) * scale_v + offset_v`."""

    # An index into the terrain's flattened heights: the plane that a wall's texture is pegged to, or a flat's own.
    anchor: Int[Array, "*n"]
    light: Int[Array, "*n"]  # the light level
    is_sky: Bool[Array, "*n"]
    start: Int[Array, "*n"]  # the atlas address
    width: Int[Array, "*n"]  # texels
    height: Int[Array, "*n"]
    offset_u: Float[Array, "*n"]  # texels
    offset_v: Float[Array, "*n"]
    scale_u: Float[Array, "*n"] | float  # texels per world unit
    scale_v: Float[Array, "*n"] | float
    change: Int[Array, "*n"] | int = 0  # the part of `light` that a light effect adds


class TextureChanges(NamedTuple):
    """The textures that scripts and rules may change. An entry is an index into `ChangeState.textures`, or 0."""

    flat_entry: Int[np.ndarray, "sectors 2"]  # of the floor and the ceiling
    wall_entry: Int[np.ndarray, "lines 2 3"]  # by side and part
    flats: Sequence[Sequence[str]]  # for each level, the names to choose from
    wall_textures: Sequence[Sequence[str]]


class Surfaces(struct.PyTreeNode):
    """The surfaces of every face. Surface `face * PARTS + part` is packed into four words:

    0. `effect >> 6 << 26 | anchor << 9 | is_sky << 8 | light`
    1. the atlas address of its texture
    2. `(effect & 63) << 26 | width << 13 | height`
    3. `offset_u << 16 | offset_v`

    After the mesh's faces come their variants: a face whose textures may change is there again for each new texture.
    """

    words: UInt32[Array, " faces*PARTS*4"]
    scales: Float[Array, " faces*PARTS*2"] | None  # texels per world unit in u and v; None if all are 1
    # Of each mid texture: the world units by which it is raised, and 1 if it stands on the floor. None if none exists.
    screens: Float[Array, " faces*2"] | None
    traits: Int[Array, " faces"]  # the flags OPEN_SKY and HAS_MID_TEXTURE
    # For domain randomisation: the address and packed size of each texture that an episode may draw as a replacement.
    pool: UInt32[Array, " pictures*2"] | None
    sector: Int[Array, " faces"]  # the near sector
    contrast: Float[Array, " faces"]  # what the face's walls add to that sector's light level: Doom's fake contrast
    ends: Float[Array, " faces*4"]  # the world x and y of its left end, and then of its right
    effects: Effects | None
    now: Int[Array, " effects"] | None = None  # the effects, evaluated for the frame that is being drawn
    # Of each of the mesh's surfaces: its index in `chosen`, and its first variant. None if no texture can be replaced.
    variants: Int[Array, " faces*PARTS*2"] | None = None
    chosen: UInt8[Array, " entries"] | None = None  # the state's `ChangeState.textures`, while a frame is being drawn

    def on_terrain(self, terrain: SectorTerrain) -> "Surfaces":
        """Returns the surfaces of a terrain that has been given a state. Here they are the same in every state."""
        return self

    def flags(self, face: Int[Array, "*n"]) -> Int[Array, "*n"]:
        """Returns the flags OPEN_SKY and HAS_MID_TEXTURE of some faces."""
        return take(self.traits, face)

    def near_sector(self, face: Int[Array, "*n"]) -> Int[Array, "*n"]:
        """Returns the sector in front of some faces."""
        return take(self.sector, face)

    def with_light(self, light: Float[Array, " sectors"]) -> "Surfaces":
        """Returns the surfaces under new sector light levels."""
        words = self.words.reshape(-1, PARTS, _WORDS_PER_SURFACE)
        face_light = take(lax.stop_gradient(light), self.sector)
        levels = _light_levels(jnp, face_light, self.contrast).astype(jnp.uint32)
        return self.replace(words=words.at[..., 0].set(words[..., 0] >> 8 << 8 | levels).ravel())

    def read_words(self, surface: Int[Array, "*n"]) -> tuple[UInt32[Array, "*n"], ...]:
        """Returns the four words of some surfaces."""
        return tuple(take(self.words, _WORDS_PER_SURFACE * surface + word) for word in range(_WORDS_PER_SURFACE))

    def look_up(self, surface: Int[Array, "*n"], texture_seed: UInt32[Array, ""] | None = None) -> SurfaceTexture:
        """Unpacks surfaces and applies their effects.

        Args:
            surface: `face * PARTS + part`.
            texture_seed: The episode's seed. If given, textures from the pool replace all but the sky.
        """
        if self.variants is not None and self.chosen is not None:
            choice = take(self.chosen, take(self.variants, 2 * surface)).astype(jnp.int32)
            surface = jnp.where(choice > 0, take(self.variants, 2 * surface + 1) + (choice - 1) * PARTS, surface)
        header, start, size, offset = self.read_words(surface)
        is_sky = header & SKY_BIT != 0
        light_offset: Any = 0
        if self.now is not None:
            effect = (header >> _EFFECT_SHIFT << 6 | size >> _EFFECT_SHIFT).astype(jnp.int32)
            light_offset, frame, scroll = unpack_effect(take(self.now, effect))
        if self.effects is not None:
            header = header % 2**_EFFECT_SHIFT
            size = size % 2**_EFFECT_SHIFT
        if self.pool is not None and texture_seed is not None:
            choice = (hash32(start ^ texture_seed) % (len(self.pool) // 2)).astype(jnp.int32)
            start = jnp.where(is_sky, start, take(self.pool, 2 * choice))
            size = jnp.where(is_sky, size, take(self.pool, 2 * choice + 1))
        scale_u, scale_v = (1.0 if self.scales is None else take(self.scales, 2 * surface + axis) for axis in range(2))

        anchor = (header >> ANCHOR_SHIFT).astype(jnp.int32)
        light = (header & 255).astype(jnp.int32)
        start = start.astype(jnp.int32)
        width = (size >> SIZE_BITS).astype(jnp.int32)
        height = (size % 2**SIZE_BITS).astype(jnp.int32)
        offset_u = (offset >> 16).astype(jnp.int32) / OFFSET_STEPS
        offset_v = (offset & 0xFFFF).astype(jnp.int32) / OFFSET_STEPS
        if self.now is not None:
            has_frames = self.pool is None  # the pool's textures are not animated
            start = start + has_frames * frame * width * height
            offset_u = offset_u + scroll
        return SurfaceTexture(
            anchor=anchor,
            light=light + light_offset,
            is_sky=is_sky,
            start=start,
            width=width,
            height=height,
            offset_u=offset_u,
            offset_v=offset_v,
            scale_u=scale_u,
            scale_v=scale_v,
            change=light_offset,
        )


def _light_levels(xp: Any, light: Float[Any, " faces"], contrast: Float[Any, " faces"]) -> Float[Any, "faces PARTS"]:
    """Returns the light level of each surface. `xp` is NumPy or `jax.numpy`."""
    is_wall = np.isin(np.arange(PARTS), _WALL_PARTS)
    return xp.clip(light[:, None] + contrast[:, None] * is_wall[None], 0, MAX_LIGHT)


class _Faces:
    """What the plan says about each face. Every array has one row per face."""

    def __init__(self, plan: CombinedMesh, edges: Int[np.ndarray, " faces"]) -> None:
        self.edges = edges
        self.level = plan.level[edges]
        self.near_sector = plan.near[edges]
        self.far_sector = plan.far[edges]
        self.left_end = plan.start[edges]
        self.right_end = plan.end[edges]
        self.has_line = plan.line[edges] >= 0
        self.line = np.maximum(plan.line[edges], 0)
        self.side = plan.side[edges]
        self.is_one_sided = self.far_sector == 0
        self.is_lower_unpegged = plan.lines("lower_from_bottom")[self.line]
        self.is_upper_unpegged = plan.lines("upper_from_top")[self.line]
        ceilings = plan.sectors("texture", "")[:, 1]
        self.has_open_sky = (ceilings[self.near_sector] == SKY) & (ceilings[self.far_sector] == SKY)

        # The index, into the lines' tables, of each of _WALL_PARTS. A one-sided face is all upper wall, and shows the
        # sidedef's middle texture.
        upper = np.where(self.is_one_sided, MIDDLE, UPPER)
        lower = np.where(self.is_one_sided, MIDDLE, LOWER)
        sidedef_parts = np.stack([upper, lower, np.full(len(edges), MIDDLE)], axis=1)
        self.wall_index = (self.line[:, None], self.side[:, None], sidedef_parts)


class _Variants:
    """The copies of the faces whose textures may change.

    Attributes:
        original: The face that each variant copies.
        table: `Surfaces.variants`, by face and part.
    """

    def __init__(self, faces: _Faces, changes: TextureChanges) -> None:
        entry = np.zeros((len(faces.edges), PARTS), int)
        entry[:, [FLOOR, CEILING]] = changes.flat_entry[faces.near_sector]
        entry[:, _WALL_PARTS] = changes.wall_entry[faces.wall_index] * faces.has_line[:, None]
        can_change = entry.any(axis=1)
        count = max(map(len, [*changes.flats, *changes.wall_textures]))
        first_variant = len(entry) + (np.cumsum(can_change) - 1) * count
        self.original = np.flatnonzero(can_change).repeat(count)
        self.table = np.stack([entry, first_variant[:, None] * PARTS + np.arange(PARTS)], axis=-1)
        self._changes = changes
        self._count = count
        self._entry = entry[self.original]
        self._level = faces.level[self.original]

    def rename(self, flats: Shaped[np.ndarray, "variants 2"], walls: Shaped[np.ndarray, "variants 3"]) -> None:
        """Writes each variant's new textures over those of its original."""
        choice = np.arange(len(self.original)) % self._count
        for names, parts, choices in (
            (flats, [FLOOR, CEILING], self._changes.flats),
            (walls, _WALL_PARTS, self._changes.wall_textures),
        ):
            padded = np.array([[*level, *[""] * (self._count - len(level))] for level in choices], object)
            names[:] = np.where(self._entry[:, parts] > 0, padded[self._level, choice][:, None], names)


def build_surfaces(
    plan: CombinedMesh,
    find_texture: Callable[[str, bool], Picture],
    pool: Sequence[Picture],
    atlas: AtlasBuilder,
    changes: SurfaceChanges,
    frame_lookup: FrameLookup,
    texture_changes: TextureChanges | None = None,
) -> Surfaces:
    """Builds the table of surfaces, and adds their textures to the atlas.

    Args:
        find_texture: Returns a texture, given its name and whether it is a flat.
        pool: The textures for domain randomisation, or none.
    """
    faces = _Faces(plan, plan.order[: plan.faces])
    variants = None if texture_changes is None else _Variants(faces, texture_changes)
    if variants:
        faces = _Faces(plan, np.concatenate([faces.edges, faces.edges[variants.original]]))
    flats = plan.sectors("texture", "").astype(object)[faces.near_sector]
    walls = np.where(faces.has_line[:, None], plan.lines("texture")[faces.wall_index], "").astype(object)
    if variants:
        variants.rename(flats[plan.faces :], walls[plan.faces :])
    names, is_flat = _texture_names(faces, flats, walls)
    is_sky = names == SKY
    sky_names = np.array([layout.sky for layout in plan.layouts], object)[faces.level]
    names_with_sky = np.where(is_sky, sky_names[:, None], names)
    start, size, scale = _add_textures(names_with_sky, is_flat & ~is_sky, find_texture, atlas)

    is_floor = np.arange(PARTS) == FLOOR
    effects, effect, start = build_effects(
        plan, faces.edges, changes, frame_lookup, np.where(is_sky, "", names), is_flat, is_floor, start, atlas
    )

    scale[:, _WALL_PARTS] *= plan.lines("scale")[faces.wall_index]
    offset = _texture_offsets(plan, faces, scale)
    mid_texture_raise = offset[:, MID_TEXTURE, 1] / scale[:, MID_TEXTURE, 1]
    mid_textures = np.stack([mid_texture_raise, faces.is_lower_unpegged], axis=1)
    has_mid_texture = names[:, MID_TEXTURE] != ""
    if variants:
        np.logical_or.at(has_mid_texture, variants.original, has_mid_texture[plan.faces :].copy())

    contrast = plan.lines("light")[faces.line, faces.side].astype(float)
    light = _light_levels(np, plan.sectors("light", 0.0)[faces.near_sector], contrast).astype(int)
    fixed_offset = np.round(offset % size * OFFSET_STEPS).astype(np.int64) % (size * OFFSET_STEPS)
    words = [
        effect >> 6 << _EFFECT_SHIFT | _anchors(faces) << ANCHOR_SHIFT | is_sky * SKY_BIT | light,
        start,
        (effect & 63) << _EFFECT_SHIFT | size[..., 0] << SIZE_BITS | size[..., 1],
        fixed_offset[..., 0] << 16 | fixed_offset[..., 1],
    ]

    return from_numpy(Surfaces)(
        words=np.stack(words, axis=-1).astype(np.uint32).ravel(),
        scales=None if (scale == 1).all() else scale.ravel(),
        screens=mid_textures.ravel() if has_mid_texture.any() else None,
        traits=OPEN_SKY * faces.has_open_sky + HAS_MID_TEXTURE * has_mid_texture,
        pool=pack_pictures(pool, atlas) if pool else None,
        sector=faces.near_sector,
        contrast=contrast,
        ends=np.column_stack([faces.left_end, faces.right_end]).ravel(),
        effects=effects,
        variants=variants.table.ravel() if variants else None,
    )


def pack_pictures(pictures: Sequence[Picture], atlas: AtlasBuilder) -> UInt32[np.ndarray, " pictures*2"]:
    """Adds pictures to the atlas, and returns each one's address and packed size: a surface's words 1 and 2."""
    words = []
    for picture in pictures:
        height, width = picture.indices.shape
        words += [atlas.add(picture), width << SIZE_BITS | height]
    return np.array(words, np.uint32)


def _texture_names(
    faces: _Faces, flats: Shaped[np.ndarray, "faces 2"], walls: Shaped[np.ndarray, "faces 3"]
) -> tuple[Shaped[np.ndarray, "faces PARTS"], Bool[np.ndarray, "faces PARTS"]]:
    """Returns the name of each surface's texture, which is "" for none, and whether it names a flat."""
    floor, ceiling = flats.T
    upper, lower, middle = walls.T
    names = np.stack([ceiling, upper, lower, floor, np.where(faces.is_one_sided, "", middle)], axis=1)
    # A missing upper or lower texture shows the flat beside it, much as in Doom.
    is_flat = np.isin(np.arange(PARTS), (CEILING, FLOOR)) | (names == "")
    names[:, UPPER_WALL] = np.where((upper == "") | faces.has_open_sky, ceiling, upper)
    names[:, LOWER_WALL] = np.where(lower == "", floor, lower)
    return names, is_flat


def _add_textures(
    names: Shaped[np.ndarray, "*n"],
    is_flat: Bool[np.ndarray, "*n"],
    find_texture: Callable[[str, bool], Picture],
    atlas: AtlasBuilder,
) -> tuple[Int[np.ndarray, "*n"], Int[np.ndarray, "*n 2"], Float[np.ndarray, "*n 2"]]:
    """Adds textures to the atlas. Returns each surface's atlas address, its width and height, and its scale."""
    unique: dict[tuple[str, bool], int] = {}
    keys = zip(names.ravel().tolist(), is_flat.ravel().tolist(), strict=True)
    index = np.array([unique.setdefault(key, len(unique)) for key in keys]).reshape(names.shape)
    pictures = [find_texture(name, flat) if name else _BLANK_TEXTURE for name, flat in unique]
    starts = np.array([atlas.add(picture) for picture in pictures])
    sizes = np.array([picture.indices.shape[::-1] for picture in pictures])
    scales = np.array([picture.scale for picture in pictures], float)
    return starts[index], sizes[index], scales[index]


def _texture_offsets(
    plan: CombinedMesh, faces: _Faces, scale: Float[np.ndarray, "faces PARTS 2"]
) -> Float[np.ndarray, "faces PARTS 2"]:
    """Returns each surface's u and v offsets, in texels."""
    offset = np.zeros(scale.shape)
    offset[:, [FLOOR, CEILING]] = plan.sectors("offset", 0.0)[faces.near_sector]
    offset[:, _WALL_PARTS] = plan.lines("offset")[faces.wall_index]
    # The renderer measures u along the wall from the world's origin, but a texture starts at its line's left end.
    direction = faces.right_end - faces.left_end
    line_start = np.sum(direction * plan.lines("ends")[faces.line, faces.side], axis=1) / np.hypot(*direction.T)
    offset[:, _WALL_PARTS, 0] -= line_start[:, None] * scale[:, _WALL_PARTS, 0]
    return offset


def _anchors(faces: _Faces) -> Int[np.ndarray, "faces PARTS"]:
    """Returns the plane that each surface's texture is pegged to, by Doom's rules, as an index into the heights."""
    near_floor = 2 * faces.near_sector
    near_ceiling = near_floor + 1
    far_floor = 2 * faces.far_sector
    far_ceiling = far_floor + 1
    one_sided = np.where(faces.is_lower_unpegged, near_floor, near_ceiling)
    upper = np.where(faces.is_upper_unpegged, near_ceiling, far_ceiling)
    lower = np.where(faces.is_lower_unpegged, np.where(faces.has_open_sky, far_ceiling, near_ceiling), far_floor)
    upper = np.where(faces.is_one_sided, one_sided, upper)
    lower = np.where(faces.is_one_sided, one_sided, lower)
    return np.stack([near_ceiling, upper, lower, near_floor, near_floor], axis=1)
