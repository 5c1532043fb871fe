"""The renderer of voxel terrain. It marches a ray for each pixel, so its camera can really rotate up and down."""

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
from jaxworld.ops.angles import vector_angle
from jaxworld.ops.indexing import level_row, take
from jaxworld.ops.masks import select_first
from jaxworld.ops.numerics import clip, floor_to_int, safe_divide
from jaxworld.ops.trees import from_numpy
from jaxworld.render.atlas import TRANSPARENT, AtlasBuilder, smooth_brightness, wrap_texel
from jaxworld.render.camera import Camera
from jaxworld.render.depth_buffer import DepthBuffer, encode_depth
from jaxworld.render.packets import PACKET_SIZE
from jaxworld.render.pictures import Picture
from jaxworld.render.renderer import BaseRenderer, TerrainPass
from jaxworld.render.sectors.ray_casting import MIN_DEPTH
from jaxworld.render.sectors.texturing import SKY_TEXELS_PER_SLOPE, map_sky
from jaxworld.render.smooth.antialiasing import SurfaceEdge, blend_edges
from jaxworld.render.smooth.compositing import SmoothTerrainPass
from jaxworld.render.smooth.layers import Layers
from jaxworld.render.smooth.mipmaps import TextureSample
from jaxworld.render.top_down import MapSamples
from jaxworld.terrain.voxels.ray_casting import Vec3, intersect_voxel, march
from jaxworld.terrain.voxels.storage import Voxels, VoxelState
from jaxworld.terrain.voxels.terrain import VoxelTerrain
from jaxworld.terrain.voxels.volume import MAX_MATERIALS, Material, Volume

_TOP, _SIDE, _BOTTOM = range(3)  # the faces of a voxel that can have different textures
_FACE_BRIGHTNESS = (0.8, 0.65, 1.0, 0.55)  # of a face whose normal is along x, along y, up and down
_FOG_FRACTION = 0.25  # voxels fade into the sky over this last part of the view distance
_MIN_OCCLUDER_DEPTH = 2.0  # beyond the held weapon, so that no voxel hides it
_CHANNEL_SHIFTS = (0, 8, 16)  # of red, green and blue in a packed colour


class MaterialTextures(struct.PyTreeNode):
    """The textures of each material's top, side and bottom. Those of air, which is material 0, are the sky."""

    start: Int[Array, "levels materials*3"]  # the atlas address
    width: Int[Array, "levels materials*3"]  # texels
    height: Int[Array, "levels materials*3"]
    scale: Float[Array, "levels materials*3"]  # texels per world unit


class _VoxelHits(NamedTuple):
    """The face of a voxel that each pixel's ray hits."""

    is_hit: Bool[Array, "height width"]  # otherwise the pixel shows the sky
    voxel: Vec3  # its x, y and z indices
    axis: Int[Array, "height width"]  # of the face's normal
    depth: Float[Array, "height width"]  # world units
    sample: TextureSample
    sky_sample: TextureSample
    gain: tuple[Float[Array, "height width"], ...]  # what light and tint multiply red, green and blue by
    brightness: Float[Array, "height width"]  # the light's share of that
    fog: Float[Array, "height width"]  # the sky's weight in the colour, from 0 to 1
    rays: Vec3  # their directions in the world, per unit of depth


class VoxelRenderer(BaseRenderer):
    """Renders voxel terrain, with one ray for each pixel."""

    coats: MaterialTextures  # the materials' textures
    tint: Float[Array, "levels materials 3"]  # multiplies a material's RGB
    light: UInt8[Array, " levels*x*y"]  # the light level of each column of voxels
    view_distance: Float[Array, ""]  # world units

    tunable = ("eye_height", "extra_light", "textures", "tint", "view_distance")

    def camera(self, state: State, player: Int[Array, ""] | int) -> Camera:
        """Returns the camera at a player's eye. It rotates by the player's pitch instead of shearing."""
        camera = BaseRenderer.camera(self, state, player)
        return camera._replace(shear=jnp.zeros(()), pitch=state.entities.pitch[player])

    def draw_terrain(self, world: World, state: State, player: Int[Array, ""] | int) -> TerrainPass:
        """Draws the terrain with the array renderer. Its depth has gradients."""
        camera = self.camera(state, player)
        return self._shade(self._cast_rays(world, state, camera, march), camera)

    def draw_terrain_scalar(self, world: World, state: State, player: Int[Array, ""] | int) -> TerrainPass:
        """Draws the terrain with the scalar renderer."""
        camera = self.camera(state, player)
        return self._shade(self._cast_rays(world, state, camera, _march_in_packets), camera)

    def draw_terrain_smooth(self, world: World, state: State, player: Int[Array, ""] | int) -> SmoothTerrainPass:
        """Draws the terrain for a smooth frame. Its colours have gradients."""
        camera = self.camera(state, player)
        hits = self._cast_rays(world, state, camera, march)
        surface = self.pyramids.sample(hits.sample)[:3]
        sky = self.pyramids.sample(hits.sky_sample)[:3]
        colour = surface * jnp.stack(hits.gain) * (1 - hits.fog)[None] + sky * hits.fog[None]

        eye = _eye_in_voxels(cast(VoxelTerrain, world.terrain), state, camera)
        occluder_depth = self._occluder_depth(hits)
        for image_axis in range(2):
            forward_edge = _face_edge(hits, eye, image_axis, 1)
            backward_edge = _face_edge(hits, eye, image_axis, -1)
            colour = blend_edges(colour, image_axis, forward_edge, backward_edge, occluder_depth)
        return SmoothTerrainPass(colour, Layers.empty(camera), occluder_depth.max(axis=0), occluder_depth, None)

    def cell_light(self, world: World, state: State, cell: Int[Array, "*n"]) -> Float[Array, "*n"]:
        """Returns the light level of the columns of voxels that hold some cells."""
        terrain = cast(VoxelTerrain, world.terrain)
        x, y, _ = terrain.cell_to_voxel(cell)
        return take(self.light, terrain.column_index(state.terrain, x, y)).astype(float)

    def sample_map(
        self, world: World, state: State, x: Float[Array, "height width"], y: Float[Array, "height width"]
    ) -> MapSamples:
        """Samples the terrain's surface at world points, for the map view."""
        terrain = cast(VoxelTerrain, world.terrain)
        points = jnp.stack([x, y, jnp.zeros_like(x)], axis=-1)
        surface_z = jax.vmap(jax.vmap(lambda point: terrain.surface(state.terrain, point[:2])))(points)
        points = points.at[..., 2].set(surface_z)
        footing = jax.vmap(jax.vmap(terrain.footing_at, (None, 0)), (None, 0))(state.terrain, points)
        return MapSamples(footing.floor, closed=jnp.zeros(x.shape, bool), inside=footing.clear)

    def _cast_rays(self, world: World, state: State, camera: Camera, march_rays: Callable[..., Any]) -> _VoxelHits:
        """Finds the voxel that each ray hits without gradients, and then its depth, texture and light with them."""
        terrain = cast(VoxelTerrain, world.terrain)
        rays = camera.pixel_rays()
        ray_length = jnp.sqrt(sum(component**2 for component in rays))
        eye = _eye_in_voxels(terrain, state, camera)
        with jax.named_scope("march"):
            max_depth = self.view_distance / terrain.size / ray_length  # in voxels
            voxels, voxel_state = terrain.voxels.merge_edits(state.terrain)
            is_hit, voxel = march_rays(voxels, voxel_state, eye, tuple(component * max_depth for component in rays))
        depth_in_voxels, axis = intersect_voxel(voxel, eye, rays)
        is_hit = is_hit & terrain.voxels.contains_column(*voxel[:2]) & (voxel[2] >= 0)
        depth = jnp.where(is_hit, clip(depth_in_voxels * terrain.size, MIN_DEPTH, FAR), MIN_DEPTH)

        # Textures are tied to the world's axes.
        x = camera.x + depth * rays[0]
        y = camera.y + depth * rays[1]
        z = camera.z + depth * rays[2]
        normal_component = _select_axis(axis, rays)
        material = terrain.voxels.material_at(state.terrain, *voxel)
        textures = level_row(self.coats, state.terrain.index)
        texture = 3 * material + jnp.where(axis == 2, jnp.where(normal_component < 0, _TOP, _BOTTOM), _SIDE)
        start, width, height, scale = (take(table, texture) for table in jax.tree.leaves(textures))
        u = jnp.where(axis == 2, x, jnp.where(axis == 0, -y, x) * jnp.sign(normal_component)) * scale
        v = -jnp.where(axis == 2, y, z) * scale
        texels_per_slope = depth * scale * lax.rsqrt(clip(jnp.abs(normal_component) / ray_length, 0.01, 1))
        footprint_u = texels_per_slope / camera.focal_x
        footprint_v = texels_per_slope / camera.focal_y
        sample = TextureSample(start, width, height, u, v, footprint_u, footprint_v, repeats=True)

        # A face has the light of the column from which the ray reaches it.
        lit_x, lit_y = (voxel[i] - (axis == i) * jnp.where(normal_component > 0, 1, -1) for i in range(2))
        light = take(self.light, terrain.column_index(state.terrain, lit_x, lit_y)) + camera.extra_light
        orientations = [axis == 0, axis == 1, normal_component < 0]
        face_brightness = select_first(orientations, _FACE_BRIGHTNESS[:3], _FACE_BRIGHTNESS[3])
        brightness = face_brightness * smooth_brightness(light, 1 / depth)
        tint = level_row(self.tint, state.terrain.index).ravel()
        gain = tuple(take(tint, 3 * material + channel) * brightness for channel in range(3))

        fog = jnp.where(is_hit, clip((depth * ray_length / self.view_distance - 1) / _FOG_FRACTION + 1, 0, 1), 1)
        sky_sample = _sample_sky(textures, camera, rays)
        return _VoxelHits(is_hit, voxel, axis, depth, sample, sky_sample, gain, brightness, fog, rays)

    def _shade(self, hits: _VoxelHits, camera: Camera) -> TerrainPass:
        """Colours the hits for an ordinary frame."""
        surface_rgb = self._sample_nearest(hits.sample)
        sky_rgb = self._sample_nearest(hits.sky_sample)
        colour = sum(
            floor_to_int(clip(surface * gain * (1 - hits.fog) + sky * hits.fog + 0.5, 0, 255)) << shift
            for surface, gain, sky, shift in zip(surface_rgb, hits.gain, sky_rgb, _CHANNEL_SHIFTS, strict=True)
        )

        def composite(is_foreground: Array | bool, foreground: Array) -> Array:
            return jnp.where(is_foreground, self.atlas.colour(foreground), jnp.asarray(colour, jnp.uint32))

        flat = jnp.where(hits.rays[2] < 0, Semantic.FLOOR, Semantic.CEILING)
        semantic = jnp.where(hits.is_hit, jnp.where(hits.axis == 2, flat, Semantic.WALL), Semantic.SKY)
        occluder_depth = self._occluder_depth(hits)
        return TerrainPass(
            mid_textures=DepthBuffer.empty(camera),
            max_depth=occluder_depth.max(axis=0),
            composite=composite,
            depth=jnp.where(hits.is_hit, hits.depth, FAR),
            occluders=encode_depth(occluder_depth),
            semantic=semantic,
            light=floor_to_int(255 * jnp.where(hits.is_hit, hits.brightness, 1)),
        )

    def _sample_nearest(self, sample: TextureSample) -> list[Int[Array, "height width"]]:
        """Returns the red, green and blue of the nearest texel at full brightness, from 0 to 255."""
        column_start = sample.start + wrap_texel(sample.u, sample.width) * sample.height
        address = column_start + wrap_texel(sample.v, sample.height)
        palette_index = take(self.atlas.texels, address).astype(jnp.int32) & (TRANSPARENT - 1)
        colour = self.atlas.colour(palette_index).astype(jnp.int32)
        return [colour >> shift & 255 for shift in _CHANNEL_SHIFTS]

    def _occluder_depth(self, hits: _VoxelHits) -> Float[Array, "height width"]:
        """Returns the depth beyond which sprites are hidden."""
        depth = jnp.where(hits.is_hit, jnp.maximum(hits.depth, _MIN_OCCLUDER_DEPTH), self.view_distance)
        return lax.stop_gradient(depth)


def _eye_in_voxels(terrain: VoxelTerrain, state: State, camera: Camera) -> Vec3:
    return terrain.to_voxel_coordinates(state.terrain, jnp.stack([camera.x, camera.y, camera.z]))


def _select_axis(axis: Int[Array, "height width"], vector: Sequence[Array]) -> Array:
    """Returns the component of a vector along each pixel's axis."""
    return jnp.where(axis == 0, vector[0], jnp.where(axis == 1, vector[1], vector[2]))


def _march_in_packets(voxels: Voxels, voxel_state: VoxelState, eye: Vec3, rays: Vec3) -> tuple[Array, Vec3]:
    """Like `march`, but a packet of rays at a time, so that short rays do not wait for the longest in the frame."""
    shape = rays[0].shape
    count = rays[0].size
    padding = -count % PACKET_SIZE
    packets = tuple(jnp.pad(component.ravel(), (0, padding)).reshape(-1, PACKET_SIZE) for component in rays)
    results = lax.map(lambda packet: march(voxels, voxel_state, eye, packet), packets)
    return jax.tree.map(lambda field: field.ravel()[:count].reshape(shape), results)


def _sample_sky(textures: MaterialTextures, camera: Camera, rays: Vec3) -> TextureSample:
    """Returns where each ray samples the sky. Unlike Doom's, this sky does not repeat vertically."""
    horizontal_length = jnp.sqrt(rays[0] ** 2 + rays[1] ** 2 + 1e-6)
    shape = horizontal_length.shape
    start = jnp.full(shape, textures.start[0])
    width = jnp.full(shape, textures.width[0])
    height = jnp.full(shape, textures.height[0])
    u, v_by_slope = map_sky(height, vector_angle(*rays[:2]))
    v = clip(v_by_slope.at(rays[2] / horizontal_length), 2, height - 2)
    footprint_u = jnp.full(shape, SKY_TEXELS_PER_SLOPE / camera.focal_x)
    footprint_v = jnp.full(shape, SKY_TEXELS_PER_SLOPE / camera.focal_y)
    return TextureSample(start, width, height, u, v, footprint_u, footprint_v, repeats=True)


def _face_edge(hits: _VoxelHits, eye: Vec3, image_axis: int, step: int) -> SurfaceEdge:
    """Finds where each pixel's ray leaves its voxel's face, as it sweeps towards the pixel `step` along an axis."""

    def along_normal(vector: Sequence[Array]) -> Array:
        return _select_axis(hits.axis, vector)

    sweep = [jnp.roll(component, -step, image_axis) - component for component in hits.rays]
    to_face = along_normal(hits.voxel) + (along_normal(hits.rays) < 0) - along_normal(eye)
    fraction = jnp.full(to_face.shape, 2.0)  # of the sweep; beyond 1, the ray stays on the face
    for axis in range(3):
        for side in (0, 1):
            # Solve for the fraction at which the ray meets the face's plane on this side of the voxel.
            to_side = hits.voxel[axis] + side - eye[axis]
            numerator = to_side * along_normal(hits.rays) - to_face * hits.rays[axis]
            denominator = to_face * sweep[axis] - to_side * along_normal(sweep)
            crossing = safe_divide(numerator, denominator, 1e-6)
            fraction = jnp.where((hits.axis != axis) & (crossing > 0) & (crossing < fraction), crossing, fraction)
    position = lax.broadcasted_iota(fraction.dtype, fraction.shape, image_axis) + step * fraction
    return SurfaceEdge(position, hits.is_hit & (fraction <= 1))


def build_material_textures(
    volumes: Sequence[Volume], find_texture: Callable[[str, bool], Picture], atlas: AtlasBuilder
) -> tuple[MaterialTextures, Float[np.ndarray, "levels materials 3"]]:
    """Adds the materials' textures to the atlas. Returns their table and the materials' tints.

    Args:
        find_texture: Returns a texture, given its name and whether it is a flat.
    """
    tables = []
    tints = []
    for volume in volumes:
        materials = [Material.from_texture(volume.sky), *volume.materials[1:]]
        materials += [materials[-1]] * (MAX_MATERIALS - len(materials))
        table = []
        for material in materials:
            for name in material[:3]:  # the top, the side and the bottom
                picture = find_texture(name, material.is_flat)
                height, width = picture.indices.shape
                table.append((atlas.add(picture), width, height, picture.scale[0]))
        tables.append(table)
        tints.append([material.tint for material in materials])
    starts, widths, heights, scales = np.moveaxis(np.array(tables), -1, 0)
    textures = from_numpy(MaterialTextures)(starts.astype(int), widths.astype(int), heights.astype(int), scales)
    return textures, np.array(tints, float)
