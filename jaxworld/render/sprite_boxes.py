"""Lists the sprites in view for `View.sprites`: what each shows, and where it lies in the frame."""

import zlib
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt32

from jaxworld.core.frame import FLASH_INSTANCE, WEAPON_INSTANCE, SpriteBoxes
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.bits import nth_true
from jaxworld.ops.indexing import take
from jaxworld.ops.random import hash32
from jaxworld.render.camera import Camera
from jaxworld.render.sprites import VIEWS, Billboards, Sprites, VisibleSprites, choose_pictures

if TYPE_CHECKING:
    from jaxworld.render.renderer import BaseRenderer

NUM_BOXES = 64  # the same in every world, so that all frames of one size have the same shapes


def list_sprites(
    renderer: "BaseRenderer", world: World, state: State, player: Int[Array, ""] | int, visible: VisibleSprites
) -> SpriteBoxes:
    """Returns the boxes of the held weapon and its flash, and of the visible entities in the order of their slots."""
    camera = renderer.camera(state, player)
    entities = state.entities
    num_slots = len(entities.id)
    slots, exists = nth_true(visible.mask[:num_slots], jnp.arange(min(num_slots, NUM_BOXES - 2), dtype=jnp.int32))
    slots = jnp.where(exists, slots, 0)
    _, views = choose_pictures(renderer.sprites, world.kinds, state, camera, slots)
    kind_hashes = np.array([zlib.crc32(name.encode()) for name in world.kinds.names], np.uint32)
    boxes = _to_boxes(
        camera,
        visible.project(slots, exists),
        instance=take(entities.id, slots),
        kind=take(kind_hashes, take(entities.kind, slots)),
        pose=_hash_poses(renderer.sprites, views),
    )
    if renderer.hands is not None:
        frames, _ = renderer.hands.choose_frames(state, player)
        held = _to_boxes(
            camera,
            renderer.hands.project(state, player, jnp.zeros(()), camera),
            instance=jnp.array([WEAPON_INSTANCE, FLASH_INSTANCE], jnp.int32),
            kind=jnp.zeros(2, jnp.uint32),
            pose=_hash_poses(renderer.hands.sprites, frames * VIEWS),
        )
        boxes = jax.tree.map(lambda *parts: jnp.concatenate(parts), held, boxes)
    return jax.tree.map(lambda rows: jnp.pad(rows, [(0, NUM_BOXES - len(rows))] + [(0, 0)] * (rows.ndim - 1)), boxes)


def _to_boxes(
    camera: Camera, billboards: Billboards, instance: Int[Array, " n"], kind: UInt32[Array, " n"], pose: Array
) -> SpriteBoxes:
    strips = billboards.strips
    boxes = SpriteBoxes(
        instance=instance,
        kind=kind,
        pose=pose,
        corner=jnp.stack([(billboards.left + 0.5) / camera.width, (strips.origin + 0.5) / camera.height], axis=1),
        scale=jnp.stack([billboards.texels_per_column * camera.width, strips.texels_per_row * camera.height], axis=1),
    )
    is_shown = billboards.width > 0
    return jax.tree.map(lambda rows: jnp.where(jnp.expand_dims(is_shown, range(1, rows.ndim)), rows, 0), boxes)


def _hash_poses(sprites: Sprites, views: Int[Array, " n"]) -> UInt32[Array, " n"]:
    """Hashes each picture's size and origin in texels, which neither its atlas address nor its kind's scale changes."""
    left = jnp.round(take(sprites.left, views) * take(sprites.scale_u, views))
    above = jnp.round(take(sprites.above, views) * take(sprites.scale_v, views))
    pose = jnp.zeros(views.shape, jnp.uint32)
    for number in (take(sprites.width, views), take(sprites.height, views), left, above):
        pose = hash32(pose + number.astype(jnp.int32).astype(jnp.uint32))
    return pose
