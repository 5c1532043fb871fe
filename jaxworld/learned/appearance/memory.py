"""The learned memory of appearance: hashed grids of features for each place and for the sprites, and their decoder."""

from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, Shaped, UInt32

from jaxworld.core.frame import Semantic
from jaxworld.learned.appearance.anchors import Anchors
from jaxworld.learned.appearance.hash_grid import find_vertices, resolvable
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import tree_where
from jaxworld.ops.random import hash32


class Level(NamedTuple):
    """One of the grids, from which a point's features are concatenated."""

    cell: float  # in world units, or in a sprite's texels
    rows: int  # of the table, for each unit of a block's size
    repeats: bool = False


LEVELS = (Level(2, 16, repeats=True), Level(4, 16), Level(8, 8), Level(24, 2), Level(96, 1))
ROWS_PER_UNIT = sum(level.rows for level in LEVELS)
FEATURES = 4  # in a row
FEATURE_STEP = 1 / 32  # of a feature that is stored as an int8
MAX_FEATURE = 127 * FEATURE_STEP
TERRAIN_CLASSES = Semantic.CEILING + 1  # the sky's class among them

_DECODER_WIDTH = 32
_KIND_CELL = 16.0  # texels; a sprite's coarsest grid is shared by all the poses of its kind
_MEAN_ALBEDO = 0.35


class MemoryIndex(NamedTuple):
    """What a memory knows, and where in its table. A row is for a place, a kind, a pose, or a kind's pose."""

    name: UInt32[Any, "*entries"]  # sorted
    key: UInt32[Any, "*entries"]  # selects the grids. A pose has that of the kind which showed it most.
    kind: UInt32[Any, "*entries"]  # that kind
    start: Int[Any, "*entries"]  # the first row of its block. Each place has a block of its own.
    size: Int[Any, "*entries"]  # of the block, in units of ROWS_PER_UNIT rows: a power of two

    def find(self, name: UInt32[Array, "*n"]) -> tuple["MemoryIndex", Bool[Array, "*n"]]:
        """Returns the entry for each name, and whether there is one. The name 0 stands for none."""
        row = jnp.minimum(jnp.searchsorted(self.name, name, method="scan_unrolled"), len(self.name) - 1)
        entry = jax.tree.map(lambda column: take(column, row), self)
        return entry, (entry.name == name) & (name != 0)


class Invention(NamedTuple):
    """How a place that the memory does not know gets a texture."""

    seed: UInt32[Array, ""]
    strength: Float[Array, "*n"]  # 1 gives features that vary as much as remembered ones


class AppearanceMemory(struct.PyTreeNode):
    """Gives a point of a place or of a sprite its colour.

    Attributes:
        table: The features of the grids' vertices. They are floats in training, and afterwards int8.
        index: The places and sprites that the table holds.
        decoder: The Flax parameters of the network from features to colours.
        spread: The standard deviation of each level's features in the remembered places.
        typical: The mean albedo of each class in an unknown place. In training it is None, and the decoder guesses.
    """

    table: Shaped[Array, "rows features"]
    index: MemoryIndex
    decoder: dict[str, Any]
    spread: Float[Array, "levels features"]
    typical: Float[Array, "classes 3"] | None

    def recall(self, anchors: Anchors, invention: Invention | None = None) -> Float[Array, "*n 3"]:
        """Returns each anchor's albedo: its colour at full brightness, from 0 to 1."""
        features = self.look_up(anchors, invention)
        albedo = self.decode(anchors, features)
        if self.typical is None:
            return albedo
        # Half the difference from the opposite noise is a texture whose mean is zero.
        texture = (albedo - self.decode(anchors, [-level for level in features])) / 2
        is_unknown_place = ~anchors.is_sprite & ~self.knows(anchors)
        return jnp.where(is_unknown_place[..., None], by_terrain_class(self.typical, anchors) + texture, albedo)

    def knows(self, anchors: Anchors) -> Bool[Array, "*n"]:
        """Returns whether the memory holds each anchor's place, or its sprite's pose."""
        return self._find(anchors)[1]

    def look_up(self, anchors: Anchors, invention: Invention | None = None) -> list[Float[Array, "*n features"]]:
        """Returns each level's features. They are zero for what is unknown, or random with an `invention`."""
        entry, is_known, has_kind = self._find(anchors)
        features = []
        first_row = entry.start
        for number, level in enumerate(LEVELS):
            key = jnp.where(is_known, entry.key, anchors.name)
            points = anchors
            is_stored = is_known
            if level is LEVELS[-1]:
                key = jnp.where(anchors.is_sprite, entry.kind, key)
                zoom = jnp.where(anchors.is_sprite, level.cell / _KIND_CELL, 1)
                points = anchors._replace(point=jax.tree.map(lambda value, zoom=zoom: value * zoom, anchors.point))
                is_stored = is_known | has_kind
            vertices = find_vertices(points, key, level.cell, level.repeats)
            num_rows = entry.size * level.rows
            rows = first_row[None] + (vertices.hash.astype(jnp.int32) & (num_rows - 1)[None])
            values = jnp.where(is_stored[None, ..., None], self._read(rows), 0)
            if invention is not None:
                strength = jnp.where(is_stored | anchors.is_sprite, 0, invention.strength)
                spread = jnp.expand_dims(self.spread[number], range(vertices.hash.ndim))
                values += strength[None, ..., None] * spread * _noise(vertices.hash + invention.seed)
            weights = vertices.weight * resolvable(anchors, level.cell)[None]
            features.append(jnp.sum(values * weights[..., None], axis=0))
            first_row += num_rows
        return features

    def decode(self, anchors: Anchors, features: list[Float[Array, "*n features"]]) -> Float[Array, "*n 3"]:
        """Turns the result of `look_up` into albedo."""
        return cast(Array, Decoder().apply({"params": self.decoder}, anchors, features))

    def _find(self, anchors: Anchors) -> tuple[MemoryIndex, Bool[Array, "*n"], Bool[Array, "*n"]]:
        """Returns each anchor's entry, whether it is for its place or its pose, and whether its kind is known."""
        exact, has_exact = self.index.find(anchors.name)
        by_pose, has_pose = self.index.find(anchors.pose)
        by_kind, has_kind = self.index.find(anchors.kind)
        entry = tree_where(has_exact, exact, tree_where(has_pose, by_pose, by_kind))
        return entry, has_exact | has_pose, has_kind

    def _read(self, rows: Int[Array, "*n"]) -> Float[Array, "*n features"]:
        values = take(self.table, rows)
        if values.dtype == jnp.int8:
            return values.astype(jnp.float32) * FEATURE_STEP
        return jnp.clip(values, -MAX_FEATURE, MAX_FEATURE)


class Decoder(nn.Module):
    """An MLP from a pixel's features to its albedo. With no features, it gives the typical colour of the class."""

    @nn.compact
    def __call__(self, anchors: Anchors, features: list[Float[Array, "*n features"]]) -> Float[Array, "*n 3"]:
        slope = jnp.where(anchors.is_sprite, 0, jnp.tanh(2 * anchors.slope))
        viewing = jnp.stack([jnp.log(anchors.footprint + 0.25) / 2, slope, 2 * anchors.light - 1], axis=-1)
        inputs = jnp.concatenate([*features, viewing], axis=-1).astype(jnp.float32)
        classes = jax.nn.one_hot(anchors.semantic, len(Semantic), dtype=jnp.float32)
        inputs = jnp.concatenate([inputs, classes], axis=-1).reshape(anchors.light.size, -1)
        hidden = nn.relu(nn.Dense(_DECODER_WIDTH, name="first")(inputs))
        hidden += nn.relu(nn.Dense(_DECODER_WIDTH, name="second")(hidden))
        albedo = _MEAN_ALBEDO + nn.Dense(3, name="colour")(hidden) / 8
        return albedo.reshape(*anchors.light.shape, 3)


def by_terrain_class(colours: Float[Array, "classes 3"], anchors: Anchors) -> Float[Array, "*n 3"]:
    """Returns the colour of each anchor's class. That of a sprite is meaningless."""
    return take(colours, jnp.minimum(anchors.semantic, TERRAIN_CLASSES - 1).astype(jnp.int32))


def _noise(hashes: UInt32[Array, "*n"]) -> Float[Array, "*n features"]:
    """Returns uniform noise of unit variance, from the four bytes of a hash."""
    return (jax.lax.bitcast_convert_type(hash32(hashes), jnp.uint8).astype(jnp.float32) - 127.5) * (
        np.sqrt(12.0).item() / 256
    )
