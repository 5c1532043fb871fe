"""Mipmaps and trilinear filtering, which make a texture's colour continuous in the place and size of a sample.

Each picture has a chain of levels, each half as wide and high as the last, in twice the room of the picture itself.
Colours have premultiplied alpha, so that a transparent texel does not bleed into its neighbours.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt8, UInt32
from PIL import Image

from jaxworld.ops.indexing import take
from jaxworld.ops.numerics import clip, floor_to_int
from jaxworld.ops.trees import from_numpy
from jaxworld.render.atlas import wrap_texel
from jaxworld.render.pictures import Picture

ColourImage = Float[Array, "channels height width"]  # RGB or RGBA, from 0 to 1
_MipChain = Sequence[tuple[int, int, int]]  # the address, width and height of each level of one picture


class TextureSample(NamedTuple):
    """Where each pixel samples a picture, and the size of its footprint there."""

    start: Int[Array, "*n"]  # the picture's atlas address
    width: Int[Array, "*n"]  # the picture's, in texels
    height: Int[Array, "*n"]
    u: Float[Array, "*n"]  # texels
    v: Float[Array, "*n"]
    footprint_u: Float[Array, "*n"]  # texels per pixel
    footprint_v: Float[Array, "*n"]
    repeats: Bool[Array, "*n"] | bool  # whether the picture tiles; otherwise it is transparent beyond its edges


class MipFilter(NamedTuple):
    """The sparse box filter that computes one level of all mipmaps from the level before."""

    source: Int[Array, " n"]  # the address of a texel of the finer level
    target: Int[Array, " n"]  # the address of the coarser texel that it is added to
    weight: Float[Array, " n"]


class Mipmaps(struct.PyTreeNode):
    """The mipmaps of every picture in the atlas. They hold floats if textures are tunable, and bytes otherwise."""

    texels: UInt32[Array, " 2*texels"] | Float[Array, "2*texels 4"]  # RGBA, packed or from 0 to 1
    base: Int[Array, " texels"] | None = None  # with floats: the address in `texels` of each texel of the atlas
    links: tuple[MipFilter, ...] = ()  # with floats: the filter of each level after the first

    @property
    def textures(self) -> Float[Array, "texels 3"] | None:
        """The RGB of the atlas's texels, or None if textures are not tunable."""
        return None if self.base is None else self.texels[self.base, :3]

    def with_textures(self, textures: Float[Array, "texels 3"]) -> "Mipmaps":
        """Rebuilds all levels, differentiably, from new RGB for the atlas's texels. Their alpha stays."""
        alpha = take(self.texels, self.base)[:, 3:]
        rgba = jnp.concatenate([textures * alpha, alpha], axis=1)
        texels = jnp.zeros(self.texels.shape, rgba.dtype).at[self.base].set(rgba)
        for source, target, weight in self.links:
            texels = texels.at[target].add(take(texels, source) * weight[:, None])
        return self.replace(texels=texels)

    def sample(self, sample: TextureSample) -> ColourImage:
        """Returns RGBA by trilinear filtering.

        The longer side of the footprint chooses the level, because aliasing misleads a gradient more than blur does.
        """
        sample = sample._replace(width=jnp.maximum(sample.width, 1), height=jnp.maximum(sample.height, 1))
        footprint_u = clip(jnp.abs(sample.footprint_u), 1e-3, 1e6)
        footprint_v = clip(jnp.abs(sample.footprint_v), 1e-3, 1e6)
        max_level = 31 - lax.clz(jnp.minimum(sample.width, sample.height))
        level = clip(jnp.log2(jnp.maximum(footprint_u, footprint_v)), 0, max_level)
        finer = floor_to_int(level)
        coarser = jnp.minimum(finer + 1, max_level)

        addresses = []
        weights = []
        for mip_level, level_weight in ((finer, finer + 1 - level), (coarser, level - finer)):
            for address, weight in _bilinear_taps(sample, mip_level):
                addresses.append(address)
                weights.append(weight * level_weight)
        texels = [take(self.texels, address) for address in addresses]

        def filter_channel(channel: Int[Array, ""]) -> Any:
            taps = zip(texels, weights, strict=True)
            return sum(self._read_channel(texel, channel) * weight for texel, weight in taps)

        # Without a loop, XLA would fuse the weights into each channel, as scalar code.
        return lax.map(filter_channel, jnp.arange(4, dtype=jnp.uint32))

    def _read_channel(self, texel: Array, channel: Int[Array, ""]) -> Float[Array, "*n"]:
        if self.base is not None:
            return texel[..., channel]
        return (texel >> 8 * channel & 255).astype(jnp.int32) * (1 / 255)


def _level_layout(start: Any, width: Any, height: Any, level: Any) -> tuple[Any, Any, Any]:
    """Returns a mip level's address, width and height, given the picture's in the atlas. Takes ints or arrays."""
    capacity = 2 * width * height
    round_up = (1 << level) - 1
    address = 2 * start + capacity - (capacity >> level)
    return address, (width + round_up) >> level, (height + round_up) >> level


def _bilinear_taps(
    sample: TextureSample, level: Int[Array, "*n"]
) -> Iterator[tuple[Int[Array, "*n"], Float[Array, "*n"]]]:
    """Yields the address and weight of each of the four texels round a sample, in one mip level."""
    start, width, height = _level_layout(sample.start, sample.width, sample.height, level)

    def linear_taps(coordinate: Array, size: Array) -> list[tuple[Array, Array]]:
        lower = jnp.floor(coordinate - 0.5)
        fraction = coordinate - 0.5 - lower
        return [
            (wrap_texel(texel, size), weight * (sample.repeats | ((texel >= 0) & (texel < size))))
            for texel, weight in ((lower, 1 - fraction), (lower + 1, fraction))
        ]

    row_taps = linear_taps(sample.v * height / sample.height, height)
    for column, column_weight in linear_taps(sample.u * width / sample.width, width):
        for row, row_weight in row_taps:
            yield start + column * height + row, column_weight * row_weight


def build_mipmaps(pictures: Sequence[Picture], colours: UInt8[np.ndarray, "256 3"], tunable: bool) -> Mipmaps:
    """Builds the mipmaps of an atlas.

    Args:
        pictures: The atlas's pictures, in its order.
        colours: The palette at full brightness.
        tunable: Whether to store floats, and the filters with which `with_textures` rebuilds the levels.
    """
    rgba = np.ascontiguousarray(np.column_stack([colours, np.full(256, 255)]), np.uint8)
    packed_palette = rgba.view("<u4")[:, 0]
    starts = np.cumsum([0, *(picture.indices.size for picture in pictures)]).tolist()
    texels = np.zeros(2 * starts[-1], "<u4")
    chains = []
    for start, picture in zip(starts, pictures, strict=False):
        height, width = picture.indices.shape
        chain = [_level_layout(start, width, height, level) for level in range(min(width, height).bit_length())]
        chains.append(chain)
        # The image is transposed, because the atlas stores pictures column by column.
        premultiplied = packed_palette[picture.indices] * picture.opaque
        image = Image.frombytes("RGBa", (height, width), premultiplied.T.tobytes())
        for address, level_width, level_height in chain:
            image = image.resize((level_height, level_width), Image.Resampling.BOX)
            texels[address : address + level_width * level_height] = np.frombuffer(image.tobytes(), "<u4")
    if not tunable:
        return from_numpy(Mipmaps)(texels)

    first_levels = [chain[0] for chain in chains]
    base = np.concatenate([address + np.arange(width * height) for address, width, height in first_levels])
    filters = tuple(_build_filter(chains, level) for level in range(1, max(map(len, chains))))
    return from_numpy(Mipmaps)(texels.view(np.uint8).reshape(-1, 4) / 255, base, filters)


def _build_filter(chains: Sequence[_MipChain], level: int) -> MipFilter:
    """Builds the filter that computes one level, for all pictures that have it."""
    sources = []
    targets = []
    for chain in chains:
        if level >= len(chain):
            continue
        fine_address, fine_width, fine_height = chain[level - 1]
        coarse_address, coarse_width, coarse_height = chain[level]
        columns = _coarse_indices(fine_width, coarse_width)
        rows = _coarse_indices(fine_height, coarse_height)
        sources.append(fine_address + np.arange(fine_width * fine_height))
        targets.append(coarse_address + (columns[:, None] * coarse_height + rows).ravel())
    target = np.concatenate(targets)
    return from_numpy(MipFilter)(np.concatenate(sources), target, 1 / np.bincount(target)[target])


def _coarse_indices(fine_size: int, coarse_size: int) -> Int[np.ndarray, " fine_size"]:
    """Returns, along one axis, the coarse texel that holds the centre of each fine texel."""
    return ((2 * np.arange(fine_size) + 1) * coarse_size - 1) // (2 * fine_size)
