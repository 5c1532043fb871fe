"""Pictures as colours that change smoothly with the place and the size at which they are sampled.

Each picture has a pyramid of levels, each half the size of the last, in twice the room of the picture itself. Colours
are multiplied by their opacity, so that a clear texel lends none to its neighbours.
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
from jaxworld.render.atlas import wrap
from jaxworld.render.pictures import Picture

Colour = Float[Array, "channels height width"]  # red, green, blue and perhaps opacity, from 0 to 1


class Sample(NamedTuple):
    """Where each pixel looks in a picture."""

    start: Int[Array, "*n"]  # of the picture in the atlas
    width: Int[Array, "*n"]
    height: Int[Array, "*n"]
    u: Float[Array, "*n"]  # texels
    v: Float[Array, "*n"]
    rate_u: Float[Array, "*n"]  # texels a pixel
    rate_v: Float[Array, "*n"]
    repeats: Bool[Array, "*n"] | bool  # otherwise all round it is clear


class Links(NamedTuple):
    """How one level of all pyramids is averaged from the one before."""

    source: Int[Array, " n"]
    target: Int[Array, " n"]
    weight: Float[Array, " n"]


class Pyramids(struct.PyTreeNode):
    texels: UInt32[Array, " 2*texels"] | Float[Array, "2*texels 4"]  # packed RGBA, or floats if textures are tunable
    base: Int[Array, " texels"] | None = None  # with floats: where each texel of the atlas is
    links: tuple[Links, ...] = ()

    @property
    def textures(self) -> Float[Array, "texels 3"] | None:
        return None if self.base is None else self.texels[self.base, :3]

    def with_textures(self, textures: Float[Array, "texels 3"]) -> "Pyramids":
        opacity = take(self.texels, self.base)[:, 3:]
        full = jnp.concatenate([textures * opacity, opacity], axis=1)
        texels = jnp.zeros(self.texels.shape, full.dtype).at[self.base].set(full)
        for source, target, weight in self.links:
            texels = texels.at[target].add(take(texels, source) * weight[:, None])
        return self.replace(texels=texels)

    def sample(self, at: Sample) -> Colour:
        """Trilinear. The level goes by the longer side of a pixel, as noise misleads a gradient more than blur."""
        width, height = jnp.maximum(at.width, 1), jnp.maximum(at.height, 1)
        rate_u, rate_v = (clip(jnp.abs(rate), 1e-3, 1e6) for rate in (at.rate_u, at.rate_v))
        top = 31 - lax.clz(jnp.minimum(width, height))
        level = clip(jnp.log2(jnp.maximum(rate_u, rate_v)), 0, top)
        finer, at = floor_to_int(level), at._replace(width=width, height=height)
        taps = [
            (address, weight * share)
            for number, share in ((finer, finer + 1 - level), (jnp.minimum(finer + 1, top), level - finer))
            for address, weight in _bilinear(at, number)
        ]
        found, weights = [take(self.texels, address) for address, _ in taps], [tap[1] for tap in taps]

        def channel(number: Int[Array, ""]) -> Any:
            return sum(self._channel(texel, number) * weight for texel, weight in zip(found, weights, strict=True))

        # In a loop, or XLA would fuse the weights into each channel, as scalar code.
        return lax.map(channel, jnp.arange(4, dtype=jnp.uint32))

    def _channel(self, texel: Array, number: Int[Array, ""]) -> Any:
        if self.base is not None:
            return texel[..., number]
        return (texel >> 8 * number & 255).astype(jnp.int32) * (1 / 255)


def _level(start: Any, width: Any, height: Any, number: Any) -> tuple[Any, Any, Any]:
    """A level's start, width and height."""
    room, up = 2 * width * height, (1 << number) - 1
    return 2 * start + room - (room >> number), (width + up) >> number, (height + up) >> number


def _bilinear(at: Sample, number: Int[Array, "*n"]) -> Iterator[tuple[Int[Array, "*n"], Float[Array, "*n"]]]:
    start, width, height = _level(at.start, at.width, at.height, number)

    def taps(coordinate: Array, size: Array) -> list[tuple[Array, Array]]:
        before = jnp.floor(coordinate - 0.5)
        share = coordinate - 0.5 - before
        return [
            (wrap(place, size), weight * (at.repeats | ((place >= 0) & (place < size))))
            for place, weight in ((before, 1 - share), (before + 1, share))
        ]

    rows = taps(at.v * height / at.height, height)
    for column, across in taps(at.u * width / at.width, width):
        for row, down in rows:
            yield start + column * height + row, across * down


def build_pyramids(pictures: Sequence[Picture], colours: UInt8[np.ndarray, "256 3"], floats: bool) -> Pyramids:
    """`pictures` are the atlas's, in its order."""
    palette = np.ascontiguousarray(np.column_stack([colours, np.full(256, 255)]), np.uint8).view("<u4")[:, 0]
    starts = np.cumsum([0, *(picture.indices.size for picture in pictures)]).tolist()
    texels, pyramids = np.zeros(2 * starts[-1], "<u4"), []
    for start, picture in zip(starts, pictures, strict=False):
        height, width = picture.indices.shape
        pyramids.append([_level(start, width, height, number) for number in range(min(width, height).bit_length())])
        # Columns are the image's rows, as in the atlas.
        image = Image.frombytes("RGBa", (height, width), (palette[picture.indices] * picture.opaque).T.tobytes())
        for first, columns, rows in pyramids[-1]:
            image = image.resize((rows, columns), Image.Resampling.BOX)
            texels[first : first + columns * rows] = np.frombuffer(image.tobytes(), "<u4")
    if not floats:
        return from_numpy(Pyramids)(texels)
    base = np.concatenate([first + np.arange(columns * rows) for (first, columns, rows), *_ in pyramids])
    links = [_links(pyramids, number) for number in range(1, max(map(len, pyramids)))]
    return from_numpy(Pyramids)(texels.view(np.uint8).reshape(-1, 4) / 255, base, tuple(links))


def _links(pyramids: Sequence[Sequence[tuple[int, int, int]]], number: int) -> Links:
    sources, targets = [], []
    pairs = (levels[number - 1 : number + 1] for levels in pyramids if number < len(levels))
    for (source, *fine), (target, *coarse) in pairs:
        column, row = (((2 * np.arange(old) + 1) * new - 1) // (2 * old) for old, new in zip(fine, coarse, strict=True))
        targets.append(target + (column[:, None] * coarse[1] + row).ravel())
        sources.append(source + np.arange(len(targets[-1])))
    merged = np.concatenate(targets)
    return from_numpy(Links)(np.concatenate(sources), merged, 1 / np.bincount(merged)[merged])
