"""The network that reads a crop of voxels. It works on cells, each of one layer and a few columns."""

import dataclasses
import itertools
from typing import Any, cast

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped, UInt8

PATCH = 4  # cells along each side of a token
GROUPS = 8  # of channels, each with a kernel of its own
_KERNEL_GAIN = 0.25  # an update moves every tap at once, so each moves little
# Blurs, as the exponent of the distance and the reach across and up: the nearest, along a layer, and along a column.
_BLURS = ((2, 2.0, 4.0), (1, 2.0, 0.2), (1, 0.8, 8.0))
_TINY = 1e-30

Cells = UInt8[Array, "batch channels x y layers"]  # how many of a cell's voxels have each flag


@dataclasses.dataclass(frozen=True)
class CropDesign:
    width: int
    depth: int
    grain: int  # columns along each side of a cell

    def cells(self, *flags: Bool[Any, "batch side side layers"]) -> Cells:
        """For NumPy's arrays too, as training makes its examples on the host."""
        xp, offsets = flags[0].__array_namespace__(), list(itertools.product(range(self.grain), repeat=2))
        counts = [part.astype(np.uint8) for part in flags]
        return xp.stack([sum(part[:, x :: self.grain, y :: self.grain] for x, y in offsets) for part in counts], axis=1)

    def voxels(self, cells: Shaped[Array, "batch x y layers"]) -> Shaped[Array, "batch side side layers"]:
        return cells.repeat(self.grain, axis=1).repeat(self.grain, axis=2)


class CropNetwork(nn.Module):
    """A token is a pile of cells. Each block mixes tokens by kernels as wide as the crop.

    These are applied as matrix products, as convolutions train several times slower on a CPU. The network also reads
    blurs of the known voxels, and weighs them into its answer, so it need not learn to carry a plane across a room.
    """

    design: CropDesign
    classes: int = 0  # of a token

    @nn.compact
    def __call__(
        self, cells: Cells, extras: Float[Array, "batch piles piles features"] | None = None
    ) -> tuple[Float[Array, "batch x y layers"], Float[Array, "batch piles piles classes"]]:
        """A logit for each cell, and those of each pile's classes. The first channels are known solid and known air."""
        batch, _, side, _, layers = cells.shape
        piles, width, shares = side // PATCH, self.design.width, cells.astype(jnp.float32) / self.design.grain**2
        *guesses, distance = map(_tokens, _guesses(shares[:, :2]))
        given = [_tokens(shares[:, channel]) for channel in range(shares.shape[1])]
        x = nn.Dense(width, name="cells")(jnp.concatenate([*given, *guesses, distance], axis=1))
        if extras is not None:
            x += nn.Dense(width, name="extras")(extras.transpose(1, 2, 0, 3).reshape(len(x), -1))
        x += jnp.repeat(self.param("places", nn.initializers.normal(0.3), (piles**2, width)), batch, axis=0)
        for block in range(self.design.depth):
            own = nn.RMSNorm(name=f"norm{block}")(x)
            kernels = _KERNEL_GAIN * self.param(f"kernels{block}", lambda _: _first_kernels(piles) / _KERNEL_GAIN)
            both = jnp.concatenate([own, _mixed(kernels, own, piles)], axis=1)
            hidden = nn.relu(nn.Dense(2 * width, name=f"widen{block}")(both))
            x += nn.Dense(width, kernel_init=nn.initializers.zeros, name=f"narrow{block}")(hidden)
        x = nn.RMSNorm(name="norm")(x)

        def head(name: str, size: int) -> Float[Array, "tokens size"]:
            return nn.Dense(size, kernel_init=nn.initializers.zeros, name=name)(x)

        logits = head("logits", PATCH**2 * layers)
        for number, guess in enumerate(guesses):
            logits += guess * jnp.tile(head(f"trust{number}", layers), (1, PATCH**2))
        logits = logits.reshape(piles, piles, batch, PATCH, -1).transpose(2, 0, 3, 1, 4)
        classes = head("classes", self.classes) if self.classes else x[:, :0]
        classes = classes.reshape(piles, piles, batch, self.classes).transpose(2, 0, 1, 3)
        return logits.reshape(batch, side, side, layers), classes

    @nn.nowrap
    def run(self, weights: dict[str, Any], *inputs: Array) -> tuple[Array, Array]:
        return cast(Any, self.apply({"params": weights}, *inputs))


def _tokens(cells: Float[Array, "batch x y layers"]) -> Float[Array, "piles*piles*batch features"]:
    batch, piles = len(cells), cells.shape[1] // PATCH
    return cells.reshape(batch, piles, PATCH, piles, -1).transpose(1, 3, 0, 2, 4).reshape(piles**2 * batch, -1)


def _guesses(shares: Float[Array, "batch 2 x y layers"]) -> list[Float[Array, "batch x y layers"]]:
    """From -1 where a blur finds only air to 1 where it finds only solid; and last, how far the known voxels are."""
    guesses, totals = [], []
    for power, *reaches in _BLURS:
        across, up = (
            np.exp(-((np.abs(np.subtract.outer(*[np.arange(size)] * 2)) / reach) ** power)).astype(np.float32)
            for size, reach in zip(shares.shape[3:], reaches, strict=True)
        )
        solid, air = jnp.unstack(jnp.einsum("ncxyz,xu,yv,zw->ncuvw", shares, across, across, up), axis=1)
        totals.append(solid + air + _TINY)
        guesses.append((solid - air) / totals[-1])
    return [*guesses, jnp.sqrt(jnp.maximum(5 - jnp.log(totals[0]), 0)) / 3 - 1]


def _first_kernels(piles: int) -> Float[Array, "groups taps taps"]:
    """Each of the four neighbours, and the fading mean of all that lies along the axis on each side."""
    x, y = np.indices((2 * piles - 1,) * 2) - (piles - 1)
    lines = [np.where(across == 0, along, 0) for along, across in ((x, y), (-x, y), (y, x), (-y, x))]
    return jnp.asarray([*(line == 1 for line in lines), *(0.3 * 0.8**line * (line > 0) for line in lines)], jnp.float32)


def _mixed(kernels: Float[Array, "groups taps taps"], x: Float[Array, "tokens width"], piles: int) -> Array:
    taps = np.eye(2 * piles - 1, dtype=np.float32)[np.arange(piles)[None] - np.arange(piles)[:, None] + piles - 1]
    matrices = jnp.einsum("gij,xui,yvj->gxyuv", kernels, taps, taps).reshape(GROUPS, piles**2, piles**2)
    groups = x.reshape(piles**2, -1, GROUPS, x.shape[1] // GROUPS)
    return jnp.einsum("gts,sngc->tngc", matrices, groups).reshape(x.shape)
