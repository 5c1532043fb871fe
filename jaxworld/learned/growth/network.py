"""The network that completion and discovery run on a crop of voxels.

The crop is first pooled into *cells*, each one layer high and `grain` columns wide. A *token* is a patch of
4 x 4 cells with all of their layers, so the tokens form a square grid.
"""

import dataclasses
import itertools
from typing import Any, cast

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped, UInt8

NUM_GROUPS = 8  # the channels are split into this many groups, each with its own convolution kernel

_PATCH = 4  # cells along each side of a token
_KERNEL_GAIN = 0.25  # slows the kernels' learning, since a gradient step moves all of their taps at once
# Each blur is the exponent of the distance, and the horizontal and vertical scales in cells. The first favours the
# nearest voxels, the second spreads along a layer, and the third along a column.
_BLURS = ((2, 2.0, 4.0), (1, 2.0, 0.2), (1, 0.8, 8.0))
# The same in voxels, for `voxel_features`. A scale of 0 does not blur along those axes.
_FINE_BLURS = ((2, 1.2, 1.2), (1, 1.0, 0.0), (1, 0.0, 2.0))
NUM_VOXEL_FEATURES = len(_FINE_BLURS)
_EPSILON = 1e-30
_FINE_EPSILON = 1e-5  # a fine blur fades where it finds less than this

VoxelMasks = Bool[Array, "batch side side layers"]
Cells = UInt8[Array, "batch channels x y layers"]  # how many of a cell's voxels are set in each mask


@dataclasses.dataclass(frozen=True)
class CropNetworkConfig:
    """The size of a `CropNetwork`, and of the cells that it works on."""

    width: int
    depth: int  # the number of blocks
    grain: int  # voxel columns along each side of a cell

    @property
    def token_side(self) -> int:
        """The voxel columns along each side of a token."""
        return _PATCH * self.grain

    def pool(self, *masks: Bool[Any, "batch side side layers"]) -> Cells:
        """Sum-pools each mask into a channel of cells. It also takes NumPy arrays, which training uses on the host."""
        xp = masks[0].__array_namespace__()
        offsets = list(itertools.product(range(self.grain), repeat=2))
        channels = []
        for mask in masks:
            counts = mask.astype(np.uint8)
            channels.append(sum(counts[:, x :: self.grain, y :: self.grain] for x, y in offsets))
        return xp.stack(channels, axis=1)

    def upsample(self, cells: Shaped[Array, "batch x y layers"]) -> Shaped[Array, "batch side side layers"]:
        """Gives each voxel the value of its cell."""
        return cells.repeat(self.grain, axis=1).repeat(self.grain, axis=2)


class CropNetwork(nn.Module):
    """A residual network whose blocks mix tokens with convolution kernels as wide as the crop.

    The network also reads blurs of the known voxels, and adds them to its logits with learned weights. So it does not
    have to learn to extend a plane across a room.
    """

    design: CropNetworkConfig
    num_classes: int = 0  # predicted for each token

    @nn.compact
    def __call__(
        self, cells: Cells, token_features: Float[Array, "batch grid grid features"] | None = None
    ) -> tuple[Float[Array, "batch x y layers"], Float[Array, "batch grid grid classes"]]:
        """Returns a logit for each cell, and class logits for each token.

        The first two channels of `cells` must be the known solid voxels and the known air.
        """
        batch, channels, side, _, layers = cells.shape
        grid = side // _PATCH
        width = self.design.width
        occupancy = cells.astype(jnp.float32) / self.design.grain**2

        # From here on, `x` is [grid * grid * batch, width].
        *blurs, distance = map(_to_tokens, _blur_features(occupancy[:, :2]))
        inputs = [_to_tokens(occupancy[:, channel]) for channel in range(channels)]
        x = nn.Dense(width, name="cells")(jnp.concatenate([*inputs, *blurs, distance], axis=1))
        if token_features is not None:
            x += nn.Dense(width, name="extras")(token_features.transpose(1, 2, 0, 3).reshape(len(x), -1))
        position_embedding = self.param("places", nn.initializers.normal(0.3), (grid**2, width))
        x += jnp.repeat(position_embedding, batch, axis=0)

        for block in range(self.design.depth):
            normed = nn.RMSNorm(name=f"norm{block}")(x)
            kernels = _KERNEL_GAIN * self.param(f"kernels{block}", lambda _: _initial_kernels(grid) / _KERNEL_GAIN)
            mixed = jnp.concatenate([normed, _convolve_tokens(kernels, normed, grid)], axis=1)
            hidden = nn.relu(nn.Dense(2 * width, name=f"widen{block}")(mixed))
            x += nn.Dense(width, kernel_init=nn.initializers.zeros, name=f"narrow{block}")(hidden)
        x = nn.RMSNorm(name="norm")(x)

        def head(name: str, size: int) -> Float[Array, "tokens size"]:
            return nn.Dense(size, kernel_init=nn.initializers.zeros, name=name)(x)

        logits = head("logits", _PATCH**2 * layers)
        for index, blur in enumerate(blurs):
            logits += blur * jnp.tile(head(f"trust{index}", layers), (1, _PATCH**2))
        logits = logits.reshape(grid, grid, batch, _PATCH, -1).transpose(2, 0, 3, 1, 4)
        class_logits = head("classes", self.num_classes) if self.num_classes else x[:, :0]
        class_logits = class_logits.reshape(grid, grid, batch, self.num_classes).transpose(2, 0, 1, 3)
        return logits.reshape(batch, side, side, layers), class_logits

    @nn.nowrap
    def run(self, weights: dict[str, Any], *inputs: Array) -> tuple[Array, Array]:
        """Applies the network with the given parameters. The inputs and the results are those of `__call__`."""
        return cast(Any, self.apply({"params": weights}, *inputs))


def voxel_features(known_solid: VoxelMasks, known_air: VoxelMasks) -> list[Float[Array, "batch side side layers"]]:
    """Spreads the known voxels a short way, at full resolution. Each feature is 1 for solid and -1 for air."""
    side, layers = known_solid.shape[2:]
    signs = jnp.stack([known_solid.astype(jnp.float32) - known_air, known_solid | known_air]).astype(jnp.float32)
    features = []
    for exponent, horizontal_scale, vertical_scale in _FINE_BLURS:
        blurred = signs
        if vertical_scale:
            blurred = blurred @ _blur_matrix(layers, vertical_scale, exponent, _FINE_EPSILON / 100)
        if horizontal_scale:
            horizontal = _blur_matrix(side, horizontal_scale, exponent, _FINE_EPSILON / 100)
            blurred = jnp.einsum("cnxyz,xu,yv->cnuvz", blurred, horizontal, horizontal)
        features.append(blurred[0] / (blurred[1] + _FINE_EPSILON))
    return features


def _to_tokens(cells: Float[Array, "batch x y layers"]) -> Float[Array, "grid*grid*batch features"]:
    batch = len(cells)
    grid = cells.shape[1] // _PATCH
    return cells.reshape(batch, grid, _PATCH, grid, -1).transpose(1, 3, 0, 2, 4).reshape(grid**2 * batch, -1)


def _blur_features(occupancy: Float[Array, "batch 2 x y layers"]) -> list[Float[Array, "batch x y layers"]]:
    """Spreads the known solid voxels and the known air over the crop.

    Returns:
        A feature for each of `_BLURS`, from -1 where the blur finds only air to 1 where it finds only solid voxels.
        A last feature grows with the distance to the nearest known voxel.
    """
    side, layers = occupancy.shape[3:]
    features = []
    totals = []
    for exponent, horizontal_scale, vertical_scale in _BLURS:
        horizontal = _blur_matrix(side, horizontal_scale, exponent)
        vertical = _blur_matrix(layers, vertical_scale, exponent)
        blurred = jnp.einsum("ncxyz,xu,yv,zw->ncuvw", occupancy, horizontal, horizontal, vertical)
        solid, air = jnp.unstack(blurred, axis=1)
        totals.append(solid + air + _EPSILON)
        features.append((solid - air) / totals[-1])
    distance = jnp.sqrt(jnp.maximum(5 - jnp.log(totals[0]), 0)) / 3 - 1
    return [*features, distance]


def _blur_matrix(size: int, scale: float, exponent: int, cutoff: float = 0) -> Float[np.ndarray, "size size"]:
    distance = np.abs(np.arange(size)[:, None] - np.arange(size)[None])
    weights = np.exp(-((distance / scale) ** exponent))
    return np.where(weights < cutoff, 0, weights).astype(np.float32)


def _initial_kernels(grid: int) -> Float[Array, "groups taps taps"]:
    """Returns two kernels for each of four directions: the adjacent token, and a decaying sum of all in that line."""
    x, y = np.indices((2 * grid - 1, 2 * grid - 1)) - (grid - 1)
    lines = [np.where(across == 0, along, 0) for along, across in ((x, y), (-x, y), (y, x), (-y, x))]
    adjacent = [line == 1 for line in lines]
    decaying = [0.3 * 0.8**line * (line > 0) for line in lines]
    return jnp.asarray([*adjacent, *decaying], jnp.float32)


def _convolve_tokens(
    kernels: Float[Array, "groups taps taps"], x: Float[Array, "tokens width"], grid: int
) -> Float[Array, "tokens width"]:
    """Applies a depthwise convolution over the grid of tokens, in which the channels of a group share a kernel.

    It is written as a matrix product because `nn.Conv` trains several times slower on a CPU.
    """
    offsets = np.arange(grid)[None] - np.arange(grid)[:, None] + grid - 1
    taps = np.eye(2 * grid - 1, dtype=np.float32)[offsets]
    matrices = jnp.einsum("gij,xui,yvj->gxyuv", kernels, taps, taps).reshape(NUM_GROUPS, grid**2, grid**2)
    groups = x.reshape(grid**2, -1, NUM_GROUPS, x.shape[1] // NUM_GROUPS)
    return jnp.einsum("gts,sngc->tngc", matrices, groups).reshape(x.shape)
