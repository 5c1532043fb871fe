"""Entities as pictures that face the viewer."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.frame import FAR
from jaxworld.core.kinds import Kinds, clip_of
from jaxworld.core.state import State
from jaxworld.ops.angles import bearing_of
from jaxworld.ops.bits import nth_true
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import any_in_batch, tree_where
from jaxworld.ops.numerics import clip, floor_to_int, safe_divide
from jaxworld.ops.trees import from_numpy
from jaxworld.render.atlas import Atlas, AtlasBuilder, shade_of
from jaxworld.render.camera import Camera
from jaxworld.render.overlay import NOBODY, OPAQUE, Overlay, Strips, look_up
from jaxworld.render.pictures import Picture

# How many sprites of each column are done, the nearest texels' ranks, and their owners
_Drawing = tuple[Int[Array, ""], Int[Array, "height width"], Int[Array, "height width"]]

VIEWS = 8
GLOWING = 1000.0  # a light that no distance dims
_NEAREST = 4.0  # units; a nearer sprite is not drawn
_GROUP = 8  # sprites that a column draws at a time
_BANDS = 8  # of columns, against which all entities are culled first


class Pose(NamedTuple):
    """How an entity looks for one tick."""

    views: tuple[Picture, ...] = ()  # none, one, or VIEWS starting from the front
    scale: float = 1.0
    bright: bool = False  # it ignores the light
    blend: int = OPAQUE


class Sprites(struct.PyTreeNode):
    pose: Int[Array, " rows"]  # for each row of the clips
    bright: Bool[Array, " poses"]
    blend: Int[Array, " poses"]
    start: Int[Array, " poses*VIEWS"]  # in the atlas
    width: Int[Array, " poses*VIEWS"]  # in texels; 0 for an invisible pose
    height: Int[Array, " poses*VIEWS"]
    left: Float[Array, " poses*VIEWS"]  # world units from the entity's feet to the picture's sides
    above: Float[Array, " poses*VIEWS"]
    scale_u: Float[Array, " poses*VIEWS"]  # texels a world unit
    scale_v: Float[Array, " poses*VIEWS"]
    widest: Float[Array, ""]  # the farthest that any picture reaches sideways


def build_sprites(rows: Sequence[Pose], atlas: AtlasBuilder) -> Sprites:
    poses = {id(pose): pose for pose in rows}
    numbers = {identity: number for number, identity in enumerate(poses)}
    table: list[tuple[float, ...]] = []
    for pose in poses.values():
        for view in range(VIEWS):
            if not pose.views:
                table.append((0, 0, 1, 0.0, 0.0, 1.0, 1.0))
                continue
            picture = pose.views[view % len(pose.views)]
            scale = np.array(picture.scale) / pose.scale
            table.append((atlas.add(picture), *picture.indices.shape[::-1], *(picture.origin / scale), *scale))
    start, width, height, left, above, scale_u, scale_v = (np.array(column) for column in zip(*table, strict=True))
    return from_numpy(Sprites)(
        np.array([numbers[id(pose)] for pose in rows]),
        np.array([pose.bright for pose in poses.values()]),
        np.array([pose.blend for pose in poses.values()]),
        *(start, width, height, left, above, scale_u, scale_v),
        widest=np.maximum(left, width / scale_u - left).max(),
    )


class Placed(NamedTuple):
    """Pictures placed on the screen."""

    left: Float[Array, " items"]  # the column, as a fraction, at which the picture begins
    rate: Float[Array, " items"]  # texels a column
    width: Int[Array, " items"]
    light: Float[Array, " items"]
    strips: Strips  # one for each item, of the picture's first column

    @property
    def right(self) -> Float[Array, " items"]:
        """The column, as a fraction, at which the picture ends."""
        return jnp.where(self.width > 0, self.left + safe_divide(self.width, self.rate), self.left)

    def strips_at(self, columns: Int[Array, "*n"]) -> Strips:
        """What the pictures show in some columns."""
        u = (columns.astype(float) - self.left) * self.rate
        start = self.strips.start + floor_to_int(clip(u, 0, FAR)) * self.strips.length
        return self.strips._replace(start=jnp.where((u >= 0) & (u < self.width), start, -1))

    def strips_before(self, columns: Int[Array, "*n"], reach: Float[Array, "*n"]) -> Strips:
        """`strips_at`, without those beyond a column's `reach`. The terrain hides nothing as near as the weapon."""
        strips = self.strips_at(columns)
        seen = (strips.depth < reach) | (strips.owner < 0)
        return strips._replace(start=jnp.where(seen, strips.start, -1))


class InView(NamedTuple):
    """The items that a frame may show: the entities by slot, and then what the player holds."""

    flags: Bool[Array, " items"]
    place: Callable[[Int[Array, " some"], Bool[Array, " some"]], Placed]  # takes items, and whether each exists


def without_own_body(state: State, player: Int[Array, ""] | int) -> State:
    active = state.entities.active
    return state.replace(entities=state.entities.replace(active=active & (jnp.arange(len(active)) != player)))


def place_entities(
    sprites: Sprites,
    kinds: Kinds,
    state: State,
    light_of_cell: Callable[[Array], Array],
    camera: Camera,
    slots: Int[Array, " items"],
    exists: Bool[Array, " items"],
    rounded: bool,
) -> Placed:
    """A strip's owner is the entity's slot. `rounded` puts the sides on whole pixels, as the game does."""
    entities = state.entities
    x, y, z = (take(entities.position, (slots, axis)) for axis in range(3))
    depth, right, z = camera.anchor(jnp.stack([x, y, z]).T, take(kinds.height, take(entities.kind, slots)))
    exists, depth = exists & (depth >= _NEAREST), jnp.maximum(depth, _NEAREST)
    clip = clip_of(take(entities.kind, slots), take(entities.activity, slots))
    pose = take(sprites.pose, kinds.clips.row(clip, state.tick - 1 - take(entities.since, slots)))
    turns = (bearing_of(*lax.stop_gradient((x - camera.x, y - camera.y))) - take(entities.yaw, slots)) / (2 * jnp.pi)
    view = pose * VIEWS + jnp.floor(turns * VIEWS + (VIEWS + 1) / 2).astype(jnp.int32) % VIEWS
    top = camera.row_of(z + take(sprites.above, view), depth)
    rate, height = depth * take(sprites.scale_v, view) / camera.focal_y, take(sprites.height, view)
    light = jnp.where(take(sprites.bright, pose), GLOWING, light_of_cell(take(entities.cell, slots)) + camera.glare)
    style = take(sprites.blend, pose) << 5 | shade_of(light, depth)
    width, start = take(sprites.width, view), right - take(sprites.left, view)
    sides = start, start + width / take(sprites.scale_u, view)
    left, end = (camera.column_of(side, depth, rounded) for side in sides)
    return Placed(
        left=left,
        rate=safe_divide(width, end - left),
        width=jnp.where(exists & (end > left), width, 0),
        light=light,
        strips=Strips(depth, top, top + height / rate, top, rate, take(sprites.start, view), height, style, slots),
    )


def find_in_view(
    sprites: Sprites,
    kinds: Kinds,
    state: State,
    light_of_cell: Callable[[Array], Array],
    camera: Camera,
    reach: Float[Array, " width"],
    held: Placed | None,
) -> InView:
    """What is `held`, and every entity that may be nearer than a column's `reach`."""
    entities = state.entities
    depth, right = camera.anchor(entities.position, take(kinds.height, entities.kind))[:2]
    band = -(-camera.width // _BANDS)
    band_reach = jnp.pad(reach, (0, band * _BANDS - camera.width)).reshape(_BANDS, band).max(1)
    seen = jnp.zeros(depth.shape, bool)
    for index in range(_BANDS):
        low, high = ((column - camera.centre) / camera.focal_x for column in (index * band, (index + 1) * band))
        seen |= (
            (depth < band_reach[index])
            & (right + sprites.widest > low * depth)
            & (right - sprites.widest < high * depth)
        )
    seen &= entities.active & (depth >= _NEAREST)
    slots = len(seen)
    wanted = seen if held is None else jnp.append(seen, held.width > 0)

    def place(items: Int[Array, " group"], exists: Bool[Array, " group"]) -> Placed:
        placed = place_entities(
            sprites, kinds, state, light_of_cell, camera, jnp.minimum(items, slots - 1), exists, True
        )
        if held is not None:
            placed = tree_where(
                items >= slots, jax.tree.map(lambda field: take(field, jnp.maximum(items - slots, 0)), held), placed
            )
        return placed

    return InView(wanted, place)


def draw_columns(
    camera: Camera, atlas: Atlas, in_view: InView, reach: Float[Array, " width"], overlay: Overlay
) -> tuple[Overlay, Int[Array, "height width"]]:
    """Each column draws the sprites that cover it, a few at a time. Also returns each pixel's owner."""
    placed = in_view.place(jnp.arange(len(in_view.flags), dtype=jnp.int32), in_view.flags)
    columns = jnp.arange(camera.width, dtype=jnp.int32)
    covers = jax.vmap(placed.strips_before)(columns, reach).start >= 0  # [width, items]
    group = jnp.arange(min(_GROUP, len(in_view.flags)), dtype=jnp.int32)

    def draw_group(carry: _Drawing) -> _Drawing:
        done, ranks, owners = carry
        items, exists = jax.vmap(nth_true, (0, None), 1)(covers, done + group)  # [group, width]
        strips = jax.tree.map(lambda field: take(field, items), placed).strips_at(columns[None])
        strips = strips._replace(start=jnp.where(exists, strips.start, -1))
        found = look_up(atlas, Strips(*(field[:, None] for field in strips)), camera.rows[None])
        nearest = jnp.min(found, axis=0)
        owner = take(strips.owner, (jnp.argmin(found, axis=0), columns[None]))
        return done + len(group), jnp.minimum(ranks, nearest), jnp.where(nearest < ranks, owner, owners)

    counts = jnp.sum(covers, axis=1, dtype=jnp.int32)
    first = jnp.int32(0), overlay.rank, jnp.full_like(overlay.rank, NOBODY)
    _, ranks, owners = lax.while_loop(lambda carry: any_in_batch(carry[0] < counts), draw_group, first)
    return Overlay(ranks), owners
