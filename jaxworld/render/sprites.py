"""Draws entities as billboards: sprites that always face the camera."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.attributes import RENDER_STYLE, SCALE_X, SCALE_Y, Attribute
from jaxworld.core.frame import FAR
from jaxworld.core.kinds import Kinds, clip_index
from jaxworld.core.state import State
from jaxworld.ops.angles import vector_angle
from jaxworld.ops.bits import nth_true
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import any_in_batch, tree_where
from jaxworld.ops.numerics import clip, floor_to_int, safe_divide
from jaxworld.ops.trees import from_numpy
from jaxworld.render.atlas import FULLBRIGHT, Atlas, AtlasBuilder, shade_at_depth
from jaxworld.render.camera import Camera
from jaxworld.render.depth_buffer import BLEND_SHIFT, EMPTY, OPAQUE, TRANSLUCENT, DepthBuffer, Strips, rasterise
from jaxworld.render.pictures import Picture
from jaxworld.render.styles import Blends, relative_scale

VIEWS = 8  # directions from which a sprite is pictured, which Doom calls rotations
_NEAR_PLANE = 4.0  # world units; a nearer sprite is not drawn
_GROUP_SIZE = 8  # sprites that a column draws in one iteration
_CULLING_BANDS = 8  # the frame is split into this many bands of columns, against which entities are culled
_INVISIBLE_VIEW = (0, 0, 1, 0.0, 0.0, 1.0, 1.0)  # the fields of `Sprites` from `start` to `scale_v`

# The number of sprites that each column has drawn, the fragments, and their owners.
_DrawCarry = tuple[Int[Array, ""], Int[Array, "height width"], Int[Array, "height width"]]


class SpriteFrame(NamedTuple):
    """One frame of a sprite's animation: how an entity looks during one tick."""

    views: tuple[Picture, ...] = ()  # none if invisible, one for all directions, or VIEWS starting from the front
    scale: float = 1.0
    bright: bool = False  # whether it is fullbright, and so ignores the light
    blend: int = OPAQUE  # the blend mode


class Sprites(struct.PyTreeNode):
    """The table of sprite frames, and of the VIEWS pictures that each frame has."""

    pose: Int[Array, " clip_rows"]  # the frame that each row of the animation clips shows
    bright: Bool[Array, " frames"]  # whether it is fullbright
    blend: Int[Array, " frames"]  # the blend mode
    start: Int[Array, " frames*VIEWS"]  # the atlas address
    width: Int[Array, " frames*VIEWS"]  # texels; 0 for an invisible frame
    height: Int[Array, " frames*VIEWS"]  # texels
    left: Float[Array, " frames*VIEWS"]  # world units from the entity's feet to the picture's left edge
    above: Float[Array, " frames*VIEWS"]  # world units from the entity's feet to the picture's top edge
    scale_u: Float[Array, " frames*VIEWS"]  # texels per world unit, horizontally
    scale_v: Float[Array, " frames*VIEWS"]  # and vertically
    widest: Float[Array, ""]  # the farthest that any picture extends sideways from its feet, in world units


class Billboards(NamedTuple):
    """Sprites projected to the screen."""

    left: Float[Array, " items"]  # the fractional column of the left edge
    texels_per_column: Float[Array, " items"]
    width: Int[Array, " items"]  # texels; 0 if the sprite is not drawn
    light: Float[Array, " items"]  # the light level
    strips: Strips  # for each item, the strip of its picture's first column

    @property
    def right(self) -> Float[Array, " items"]:
        """The fractional column of the right edge."""
        return jnp.where(self.width > 0, self.left + safe_divide(self.width, self.texels_per_column), self.left)

    def strips_at(self, columns: Int[Array, "*n"]) -> Strips:
        """Returns the strips that the billboards have in some screen columns."""
        u = (columns.astype(float) - self.left) * self.texels_per_column
        start = self.strips.start + floor_to_int(clip(u, 0, FAR)) * self.strips.length
        return self.strips._replace(start=start).masked((u >= 0) & (u < self.width))

    def unoccluded_strips(self, columns: Int[Array, "*n"], max_depth: Float[Array, "*n"]) -> Strips:
        """Like `strips_at`, but drops strips beyond a column's `max_depth`. The held weapon is never dropped."""
        strips = self.strips_at(columns)
        return strips.masked((strips.depth < max_depth) | (strips.owner < 0))


class VisibleSprites(NamedTuple):
    """The sprites that survive culling. The items are the entities by slot, and then the held weapon's sprites."""

    mask: Bool[Array, " items"]  # whether each item may be visible
    # Projects some items, given their numbers and whether each exists.
    project: Callable[[Int[Array, " group"], Bool[Array, " group"]], Billboards]


def build_sprites(clip_rows: Sequence[SpriteFrame], atlas: AtlasBuilder) -> Sprites:
    """Builds the sprite table from the frame of each clip row. Rows that hold the same object share an entry."""
    frames = {id(frame): frame for frame in clip_rows}
    frame_numbers = {identity: number for number, identity in enumerate(frames)}
    views = [_add_view(frame, view, atlas) for frame in frames.values() for view in range(VIEWS)]
    start, width, height, left, above, scale_u, scale_v = (np.array(column) for column in zip(*views, strict=True))
    return from_numpy(Sprites)(
        pose=np.array([frame_numbers[id(frame)] for frame in clip_rows]),
        bright=np.array([frame.bright for frame in frames.values()]),
        blend=np.array([frame.blend for frame in frames.values()]),
        start=start,
        width=width,
        height=height,
        left=left,
        above=above,
        scale_u=scale_u,
        scale_v=scale_v,
        widest=np.maximum(left, width / scale_u - left).max(),
    )


def _add_view(frame: SpriteFrame, view: int, atlas: AtlasBuilder) -> tuple[float, ...]:
    """Adds one view of a frame to the atlas, and returns its fields of `Sprites` from `start` to `scale_v`."""
    if not frame.views:
        return _INVISIBLE_VIEW
    picture = frame.views[view % len(frame.views)]
    height, width = picture.indices.shape
    scale = np.array(picture.scale) / frame.scale
    left, above = picture.origin / scale
    return atlas.add(picture), width, height, left, above, *scale


def hide_player(state: State, player: Int[Array, ""] | int) -> State:
    """Deactivates a player's entity, so that the player's own view does not show it."""
    active = state.entities.active
    return state.replace(entities=state.entities.replace(active=active & (jnp.arange(len(active)) != player)))


def choose_pictures(
    sprites: Sprites, kinds: Kinds, state: State, camera: Camera, slots: Int[Array, " items"]
) -> tuple[Int[Array, " items"], Int[Array, " items"]]:
    """Returns each entity's sprite frame, by its animation, and that frame's view, by the direction of the camera."""
    entities = state.entities
    x, y = (take(entities.position, (slots, axis)) for axis in range(2))
    animation = clip_index(take(entities.kind, slots), take(entities.activity, slots))
    frame = take(sprites.pose, kinds.clips.row(animation, state.tick - 1 - take(entities.since, slots)))
    bearing = vector_angle(*lax.stop_gradient((x - camera.x, y - camera.y)))
    turns = (bearing - take(entities.yaw, slots)) / (2 * jnp.pi)
    return frame, frame * VIEWS + jnp.floor(turns * VIEWS + (VIEWS + 1) / 2).astype(jnp.int32) % VIEWS


def project_entities(
    sprites: Sprites,
    kinds: Kinds,
    state: State,
    cell_light: Callable[[Array], Array],
    camera: Camera,
    slots: Int[Array, " items"],
    exists: Bool[Array, " items"],
    rounded: bool,
) -> Billboards:
    """Projects the entities in some slots to the screen. The owner of each strip is the entity's slot.

    Args:
        cell_light: Returns the light level in terrain cells.
        exists: Whether to draw each entity.
        rounded: Whether to put the left and right edges on whole pixels, as Doom does.
    """
    entities = state.entities
    x, y, z = (take(entities.position, (slots, axis)) for axis in range(3))
    position = jnp.stack([x, y, z]).T
    depth, right, feet_z = camera.locate_billboard(position, take(kinds.height, take(entities.kind, slots)))
    exists = exists & (depth >= _NEAR_PLANE)
    depth = jnp.maximum(depth, _NEAR_PLANE)

    frame, view = choose_pictures(sprites, kinds, state, camera, slots)

    def measure(
        offsets: Float[Array, " views"], densities: Float[Array, " views"], scale: Attribute
    ) -> tuple[Float[Array, " items"], Float[Array, " items"]]:
        """Returns, along one axis, the distance from the feet to the picture's edge, and the texels per unit."""
        if not scale.is_in(entities):
            return take(offsets, view), take(densities, view)
        factor = relative_scale(scale, kinds, entities, slots)
        return take(offsets, view) * factor, take(densities, view) / factor

    above, scale_v = measure(sprites.above, sprites.scale_v, SCALE_Y)
    top = camera.project_row(feet_z + above, depth)
    texels_per_row = depth * scale_v / camera.focal_y
    height = take(sprites.height, view)

    is_fullbright = take(sprites.bright, frame)
    light = jnp.where(is_fullbright, FULLBRIGHT, cell_light(take(entities.cell, slots)) + camera.extra_light)
    blend_mode = take(sprites.blend, frame)
    if RENDER_STYLE.is_in(entities):  # the mode then only says whether to look up the entity's own blend
        blends = Blends.of(entities, slots)
        blend_mode = jnp.where(blends.is_opaque, OPAQUE, TRANSLUCENT)
        exists &= blends.is_visible
    style = blend_mode << BLEND_SHIFT | shade_at_depth(light, depth)

    width = take(sprites.width, view)
    left, scale_u = measure(sprites.left, sprites.scale_u, SCALE_X)
    left_edge = right - left
    right_edge = left_edge + width / scale_u
    left_column = camera.project_column(left_edge, depth, rounded)
    right_column = camera.project_column(right_edge, depth, rounded)
    return Billboards(
        left=left_column,
        texels_per_column=safe_divide(width, right_column - left_column),
        width=jnp.where(exists & (right_column > left_column), width, 0),
        light=light,
        strips=Strips(
            depth=depth,
            top=top,
            bottom=top + height / texels_per_row,
            origin=top,
            texels_per_row=texels_per_row,
            start=take(sprites.start, view),
            length=height,
            style=style,
            owner=slots,
        ),
    )


def cull_sprites(
    sprites: Sprites,
    kinds: Kinds,
    state: State,
    cell_light: Callable[[Array], Array],
    camera: Camera,
    max_depth: Float[Array, " width"],
    weapon: Billboards | None,
) -> VisibleSprites:
    """Keeps the held `weapon`, and each entity that may be in the view and nearer than a column's `max_depth`."""
    entities = state.entities
    depth, right, _ = camera.locate_billboard(entities.position, take(kinds.height, entities.kind))
    band_width = -(-camera.width // _CULLING_BANDS)
    padded_max_depth = jnp.pad(max_depth, (0, band_width * _CULLING_BANDS - camera.width))
    band_max_depth = padded_max_depth.reshape(_CULLING_BANDS, band_width).max(1)
    widest = sprites.widest
    if SCALE_X.is_in(entities):
        widest *= relative_scale(SCALE_X, kinds, entities, slice(None))
    mask = jnp.zeros(depth.shape, bool)
    for band in range(_CULLING_BANDS):
        left_slope = (band * band_width - camera.centre) / camera.focal_x
        right_slope = ((band + 1) * band_width - camera.centre) / camera.focal_x
        mask |= (
            (depth < band_max_depth[band])
            & (right + widest > left_slope * depth)
            & (right - widest < right_slope * depth)
        )
    mask &= entities.active & (depth >= _NEAR_PLANE)
    slot_count = len(mask)
    if weapon is not None:
        mask = jnp.append(mask, weapon.width > 0)

    def project(items: Int[Array, " group"], exists: Bool[Array, " group"]) -> Billboards:
        slots = jnp.minimum(items, slot_count - 1)
        billboards = project_entities(sprites, kinds, state, cell_light, camera, slots, exists, rounded=True)
        if weapon is None:
            return billboards
        is_weapon = items >= slot_count
        weapon_billboards = jax.tree.map(lambda field: take(field, jnp.maximum(items - slot_count, 0)), weapon)
        return tree_where(is_weapon, weapon_billboards, billboards)

    return VisibleSprites(mask, project)


def draw_sprites(
    camera: Camera, atlas: Atlas, visible: VisibleSprites, max_depth: Float[Array, " width"], buffer: DepthBuffer
) -> tuple[DepthBuffer, Int[Array, "height width"]]:
    """Draws sprites for the array renderer. Each column draws the sprites that cover it, a group at a time.

    Returns:
        The depth buffer, and the owner of each pixel.
    """
    item_count = len(visible.mask)
    billboards = visible.project(jnp.arange(item_count, dtype=jnp.int32), visible.mask)
    columns = jnp.arange(camera.width, dtype=jnp.int32)
    coverage = jax.vmap(billboards.unoccluded_strips)(columns, max_depth).start >= 0  # [width, items]
    group = jnp.arange(min(_GROUP_SIZE, item_count), dtype=jnp.int32)

    def draw_group(carry: _DrawCarry) -> _DrawCarry:
        drawn, fragments, owners = carry
        items, exists = jax.vmap(nth_true, (0, None), 1)(coverage, drawn + group)  # [group, width]
        strips = jax.tree.map(lambda field: take(field, items), billboards).strips_at(columns[None]).masked(exists)
        candidates = rasterise(atlas, Strips(*(field[:, None] for field in strips)), camera.rows[None])
        nearest = jnp.min(candidates, axis=0)
        owner = take(strips.owner, (jnp.argmin(candidates, axis=0), columns[None]))
        return drawn + len(group), jnp.minimum(fragments, nearest), jnp.where(nearest < fragments, owner, owners)

    counts = jnp.sum(coverage, axis=1, dtype=jnp.int32)
    initial = (jnp.int32(0), buffer.fragments, jnp.full_like(buffer.fragments, EMPTY))
    _, fragments, owners = lax.while_loop(lambda carry: any_in_batch(carry[0] < counts), draw_group, initial)
    return DepthBuffer(fragments), owners
