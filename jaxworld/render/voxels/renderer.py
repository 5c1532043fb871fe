"""The view of a voxel terrain, with a ray for each pixel, so the camera really turns up and down."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt8

from jaxworld.core.frame import FAR, Semantic
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.angles import bearing_of
from jaxworld.ops.indexing import level_row, take
from jaxworld.ops.masks import select_first
from jaxworld.ops.numerics import clip, floor_to_int, safe_divide
from jaxworld.ops.trees import from_numpy
from jaxworld.render.atlas import CLEAR, AtlasBuilder, brightness_of, wrap
from jaxworld.render.camera import Camera
from jaxworld.render.overlay import Overlay, rank_of
from jaxworld.render.pictures import Picture
from jaxworld.render.renderer import Backdrop, PictureRenderer
from jaxworld.render.scalar_overlay import PACKET
from jaxworld.render.sectors.ray_casting import NEAREST
from jaxworld.render.sectors.texturing import SKY_TEXELS_A_SLOPE, sky_texels
from jaxworld.render.smooth.filtering import Colour, Sample
from jaxworld.render.smooth.frame import SmoothBackdrop
from jaxworld.render.smooth.layers import Layers
from jaxworld.render.smooth.silhouettes import End, blend_edges
from jaxworld.render.top_down import Survey
from jaxworld.terrain.voxels.ray_casting import Triple, march, strike
from jaxworld.terrain.voxels.storage import Voxels, VoxelState
from jaxworld.terrain.voxels.terrain import VoxelTerrain
from jaxworld.terrain.voxels.volume import MATERIALS, Material, Volume

TOP, SIDE, BOTTOM = range(3)
_FACE_SHADES = (0.8, 0.65, 1.0, 0.55)  # facing along x, along y, up and down
_HAZE = 0.25  # the share of the view distance over which voxels fade into the sky


class Coats(struct.PyTreeNode):
    """Each material's picture on its TOP, SIDE and BOTTOM. Air's are the sky."""

    start: Int[Array, "levels materials*3"]
    width: Int[Array, "levels materials*3"]
    height: Int[Array, "levels materials*3"]
    scale: Float[Array, "levels materials*3"]  # texels a world unit


class _Faces(NamedTuple):
    """The face of a voxel that each pixel shows."""

    seen: Bool[Array, "height width"]  # or else it shows the sky
    voxel: Triple
    axis: Int[Array, "height width"]
    depth: Float[Array, "height width"]
    sample: Sample
    sky: Sample
    gain: tuple[Float[Array, "height width"], ...]  # of red, green and blue
    haze: Float[Array, "height width"]  # the sky's share
    rays: Triple  # for each unit of depth


class VoxelRenderer(PictureRenderer):
    coats: Coats
    tint: Float[Array, "levels materials 3"]
    light: UInt8[Array, " levels*x*y"]  # of each column
    view_distance: Float[Array, ""]

    tunable = ("eye_height", "extra_light", "textures", "tint", "view_distance")

    def camera(self, state: State, player: Int[Array, ""] | int) -> Camera:
        return PictureRenderer.camera(self, state, player)._replace(
            tilt=jnp.zeros(()), pitch=state.entities.pitch[player]
        )

    def _look(self, world: World, state: State, camera: Camera, marcher: Callable[..., Any] = march) -> _Faces:
        terrain, ground, rays = cast(VoxelTerrain, world.terrain), state.terrain, camera.pixel_rays()
        length = jnp.sqrt(sum(part**2 for part in rays))
        eye = terrain.in_voxels(ground, jnp.stack([camera.x, camera.y, camera.z]))
        with jax.named_scope("march"):
            farthest = self.view_distance / terrain.size / length
            meets, voxel = marcher(*terrain.voxels.merged(ground), eye, tuple(part * farthest for part in rays))
        share, axis = strike(voxel, eye, rays)
        seen = meets & terrain.voxels.holds(*voxel[:2]) & (voxel[2] >= 0)
        depth = jnp.where(seen, clip(share * terrain.size, NEAREST, FAR), NEAREST)

        x, y, z = (start + depth * part for start, part in zip((camera.x, camera.y, camera.z), rays, strict=True))
        across = jnp.where(axis == 0, rays[0], jnp.where(axis == 1, rays[1], rays[2]))
        material = terrain.voxels.material_at(ground, *voxel)
        coats = level_row(self.coats, ground.index)
        coat = 3 * material + jnp.where(axis == 2, jnp.where(across < 0, TOP, BOTTOM), SIDE)
        start, width, height, scale = [take(table, coat) for table in jax.tree.leaves(coats)]
        u = jnp.where(axis == 2, x, jnp.where(axis == 0, -y, x) * jnp.sign(across)) * scale
        v = -jnp.where(axis == 2, y, z) * scale
        rate = depth * scale * lax.rsqrt(clip(jnp.abs(across) / length, 0.01, 1))
        sample = Sample(start, width, height, u, v, rate / camera.focal_x, rate / camera.focal_y, True)

        before = [at - (axis == number) * jnp.where(across > 0, 1, -1) for number, at in enumerate(voxel[:2])]
        light = take(self.light, terrain.column_of(ground, *before)) + camera.glare
        shade = select_first([axis == 0, axis == 1, across < 0], _FACE_SHADES[:3], _FACE_SHADES[3])
        brightness, tint = shade * brightness_of(light, 1 / depth), level_row(self.tint, ground.index).ravel()
        gain = tuple(take(tint, 3 * material + channel) * brightness for channel in range(3))
        haze = jnp.where(seen, clip((depth * length / self.view_distance - 1) / _HAZE + 1, 0, 1), 1)
        return _Faces(seen, voxel, axis, depth, sample, _sky(coats, camera, rays), gain, haze, rays)

    def _colour(self, sample: Sample) -> list[Int[Array, "height width"]]:
        address = sample.start + wrap(sample.u, sample.width) * sample.height + wrap(sample.v, sample.height)
        texel = take(self.atlas.texels, address).astype(jnp.int32) & (CLEAR - 1)
        colour = self.atlas.colour(texel).astype(jnp.int32)
        return [colour >> shift & 255 for shift in (0, 8, 16)]

    def backdrop(self, world: World, state: State, player: Int[Array, ""] | int) -> Backdrop:
        camera = self.camera(state, player)
        return self._backdrop_of(self._look(world, state, camera), camera)

    def scalar_backdrop(self, world: World, state: State, player: Int[Array, ""] | int) -> Backdrop:
        camera = self.camera(state, player)
        return self._backdrop_of(self._look(world, state, camera, _march_in_packets), camera)

    def _backdrop_of(self, faces: _Faces, camera: Camera) -> Backdrop:
        channels = zip(self._colour(faces.sample), faces.gain, self._colour(faces.sky), (0, 8, 16), strict=True)
        colour = sum(
            floor_to_int(clip(own * gain * (1 - faces.haze) + sky * faces.haze + 0.5, 0, 255)) << shift
            for own, gain, sky, shift in channels
        )

        def paint(shows: Array | bool, front: Array) -> Array:
            return jnp.where(shows, self.atlas.colour(front), jnp.asarray(colour, jnp.uint32))

        flat = jnp.where(faces.rays[2] < 0, Semantic.FLOOR, Semantic.CEILING)
        semantic = jnp.where(faces.seen, jnp.where(faces.axis == 2, flat, Semantic.WALL), Semantic.SKY)
        hides, depth = self._hides(faces), jnp.where(faces.seen, faces.depth, FAR)
        return Backdrop(Overlay.empty(camera), hides.max(axis=0), paint, depth, rank_of(hides), semantic)

    def _hides(self, faces: _Faces) -> Float[Array, "height width"]:
        """Never so near that the weapon in hand is hidden."""
        return lax.stop_gradient(jnp.where(faces.seen, jnp.maximum(faces.depth, 2.0), self.view_distance))

    def smooth_backdrop(self, world: World, state: State, player: Int[Array, ""] | int) -> SmoothBackdrop:
        camera, terrain = self.camera(state, player), cast(VoxelTerrain, world.terrain)
        faces = self._look(world, state, camera)
        own, sky = (self.pyramids.sample(sample)[:3] for sample in (faces.sample, faces.sky))
        colour: Colour = own * jnp.stack(faces.gain) * (1 - faces.haze)[None] + sky * faces.haze[None]
        eye, hides = terrain.in_voxels(state.terrain, jnp.stack([camera.x, camera.y, camera.z])), self._hides(faces)
        for axis in range(2):
            colour = blend_edges(colour, axis, _end(faces, eye, axis, 1), _end(faces, eye, axis, -1), hides)
        return SmoothBackdrop(colour, Layers.empty(camera), hides.max(axis=0), hides, None)

    def light_of_cell(self, world: World, state: State, cell: Int[Array, "*n"]) -> Float[Array, "*n"]:
        terrain = cast(VoxelTerrain, world.terrain)
        return take(self.light, terrain.column_of(state.terrain, *terrain.voxel_of(cell)[:2])).astype(float)

    def survey(self, world: World, state: State, x: Float[Array, "height width"], y: Any) -> Survey:
        terrain, ground = cast(VoxelTerrain, world.terrain), state.terrain
        places = jnp.stack([x, y, jnp.zeros_like(x)], axis=-1)
        places = places.at[..., 2].set(jax.vmap(jax.vmap(lambda place: terrain.surface(ground, place[:2])))(places))
        footing = jax.vmap(jax.vmap(terrain.footing_at, (None, 0)), (None, 0))(ground, places)
        return Survey(footing.floor, jnp.zeros(x.shape, bool), footing.clear)


def _march_in_packets(voxels: Voxels, ground: VoxelState, eye: Triple, rays: Triple) -> tuple[Array, Triple]:
    """As `march`, a few neighbouring rays at a time, so that those which end soon do not wait for the whole frame."""
    shape, count = rays[0].shape, rays[0].size
    packets = tuple(jnp.pad(part.ravel(), (0, -count % PACKET)).reshape(-1, PACKET) for part in rays)
    found = lax.map(lambda packet: march(voxels, ground, eye, packet), packets)
    return jax.tree.map(lambda field: field.ravel()[:count].reshape(shape), found)


def _sky(coats: Coats, camera: Camera, rays: Triple) -> Sample:
    """Unlike the game's, it does not repeat upwards or downwards."""
    level = jnp.sqrt(rays[0] ** 2 + rays[1] ** 2 + 1e-6)
    start, width, height = (jnp.full(level.shape, table[0]) for table in (coats.start, coats.width, coats.height))
    u, row = sky_texels(height, bearing_of(*rays[:2]))
    v = row.at(rays[2] / level)
    across, down = (jnp.full(level.shape, SKY_TEXELS_A_SLOPE / focal) for focal in (camera.focal_x, camera.focal_y))
    return Sample(start, width, height, u, clip(v, 2, height - 2), across, down, True)


def _end(faces: _Faces, eye: Triple, axis: int, step: int) -> End:
    """Where, on the way to its neighbour, each pixel's ray leaves the square that it shows."""

    def across(triple: Sequence[Array]) -> Array:
        return jnp.where(faces.axis == 0, triple[0], jnp.where(faces.axis == 1, triple[1], triple[2]))

    change = [jnp.roll(part, -step, axis) - part for part in faces.rays]
    gap = across(faces.voxel) + (across(faces.rays) < 0) - across(eye)
    share = jnp.full(gap.shape, 2.0)
    for number, (at, start, ray, turn) in enumerate(zip(faces.voxel, eye, faces.rays, change, strict=True)):
        for side in (0, 1):
            edge = at + side - start
            meets = safe_divide(edge * across(faces.rays) - gap * ray, gap * turn - edge * across(change), 1e-6)
            share = jnp.where((faces.axis != number) & (meets > 0) & (meets < share), meets, share)
    return End(lax.broadcasted_iota(share.dtype, share.shape, axis) + step * share, faces.seen & (share <= 1))


def build_coats(
    volumes: Sequence[Volume], find: Callable[[str, bool], Picture], atlas: AtlasBuilder
) -> tuple[Coats, np.ndarray]:
    """Also the tints. `find(name, is_flat)` gives the picture for a name."""
    rows, tints = [], []
    for volume in volumes:
        materials = [Material.all_over(volume.sky), *volume.materials[1:]]
        materials += materials[-1:] * (MATERIALS - len(materials))
        pictures = [find(name, material.is_flat) for material in materials for name in material[:3]]
        rows.append([(atlas.add(one), *one.indices.shape[::-1], one.scale[0]) for one in pictures])
        tints.append([material.tint for material in materials])
    *whole_numbers, scale = np.moveaxis(np.array(rows), -1, 0)
    return from_numpy(Coats)(*(table.astype(int) for table in whole_numbers), scale), np.array(tints, float)
