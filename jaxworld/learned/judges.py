"""Networks that read frames and nothing else: which bodies they show, and how the viewer moved between two."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Float, Int, UInt8

SIDE = 32  # of the picture that a judge sees, whatever the size of the frame
CONTROLS = ("forward", "strafe", "yaw")

_CELL = 4  # pixels
_CELLS = SIDE // _CELL
_ACROSS, _DOWN = 10, 1  # the farthest that a cell is looked for in the next frame, in pixels
_LEAST_COST = 2e-4  # below this, two cells' mean squared difference is only noise

Pictures = Float[Array, "*batch 3 side side"]  # from 0 to 1


def as_pictures(frames: UInt8[Array, "*batch height width 3"]) -> Pictures:
    """Each pixel of a picture is the mean of the part of the frame that it covers."""

    def shares(size: int) -> Float[np.ndarray, "side size"]:
        edges = np.clip(np.linspace(0, size, SIDE + 1)[:, None] - np.arange(size)[None], 0, 1)
        return (np.diff(edges, axis=0) * SIDE / size).astype(np.float32)

    pictures = jnp.moveaxis(frames, -1, -3).astype(jnp.float32) / 255
    if pictures.shape[-2:] == (SIDE, SIDE):
        return pictures
    return jnp.einsum("...yx,ry,cx->...rc", pictures, *map(shares, pictures.shape[-2:]))


class BodyNetwork(nn.Module):
    """Logits of nothing, a living monster and a corpse at each pixel, and one of a muzzle flash."""

    width: int

    @nn.compact
    def __call__(self, pictures: Pictures) -> tuple[Float[Array, "batch 3 side side"], Float[Array, " batch"]]:
        cells = (4 * pictures - 2).reshape(-1, 3, _CELLS, _CELL, _CELLS, _CELL).transpose(0, 2, 4, 1, 3, 5)
        place = self.param("place", nn.initializers.normal(0.1), (1, _CELLS, _CELLS, self.width))
        hidden = nn.relu(nn.Dense(self.width)(_with_neighbours(cells.reshape(*cells.shape[:3], -1))) + place)
        hidden += nn.relu(nn.Dense(self.width)(_with_neighbours(nn.Dense(self.width // 4)(hidden))))
        hidden += _with_overview(hidden)
        logits = nn.Dense(3 * _CELL**2)(hidden).reshape(-1, _CELLS, _CELLS, 3, _CELL, _CELL)
        flash = nn.logsumexp(nn.Dense(1)(hidden) - 6, axis=(1, 2, 3))
        return logits.transpose(0, 3, 1, 4, 2, 5).reshape(-1, 3, SIDE, SIDE), flash


class MotionNetwork(nn.Module):
    """For each of CONTROLS, logits of its three signs and an amount. It sees how cells match, and not their looks."""

    width: int

    @nn.compact
    def __call__(self, before: Pictures, after: Pictures) -> Float[Array, "batch controls 4"]:
        costs = jnp.log(lax.stop_gradient(_costs(before, after)) + _LEAST_COST)
        least = jnp.min(costs, axis=-1, keepdims=True)
        matches = jnp.concatenate([2 * jnp.exp(least - costs) - 1, least / 2 + 3], axis=-1)
        place = self.param("place", nn.initializers.normal(0.3), (1, _CELLS, _CELLS, self.width))
        hidden = nn.relu(nn.Dense(self.width)(matches) + place)
        hidden += _with_overview(hidden)
        hidden += _with_overview(hidden)
        whole = nn.relu(nn.Dense(2 * self.width)(nn.Dense(self.width // 4)(hidden).reshape(len(hidden), -1)))
        whole += nn.relu(nn.Dense(2 * self.width)(whole))
        return nn.Dense(4 * len(CONTROLS))(whole).reshape(-1, len(CONTROLS), 4)


def _with_neighbours(cells: Float[Array, "batch cells cells n"]) -> Float[Array, "batch cells cells 9*n"]:
    padded = jnp.pad(cells, ((0, 0), (1, 1), (1, 1), (0, 0)))
    return jnp.concatenate([padded[:, y : y + _CELLS, x : x + _CELLS] for y, x in np.ndindex(3, 3)], axis=-1)


def _with_overview(cells: Float[Array, "batch cells cells n"]) -> Float[Array, "batch cells cells n"]:
    width = cells.shape[-1]
    return nn.relu(nn.Dense(width)(cells) + nn.Dense(width)(jnp.mean(cells, axis=(1, 2), keepdims=True)))


def _costs(before: Pictures, after: Pictures) -> Float[Array, "batch cells cells shifts"]:
    """How much each cell differs from the next picture at each shift. With the batch last, every sum is vectorised."""
    before, after = (jnp.moveaxis(pictures, 0, -1) for pictures in (before, after))
    after = jnp.pad(after, ((0, 0), (_DOWN, _DOWN), (_ACROSS, _ACROSS), (0, 0)), mode="edge")

    def at(shift: Int[Array, "2"]) -> Float[Array, "cells cells batch"]:
        squares = jnp.square(before - lax.dynamic_slice(after, (0 * shift[0], *shift, 0 * shift[0]), before.shape))
        rows = sum(squares[colour, row::_CELL] for colour, row in np.ndindex(3, _CELL))
        return sum(jnp.asarray(rows)[:, column::_CELL] for column in range(_CELL)) / jnp.float32(3 * _CELL**2)

    shifts = jnp.array(list(np.ndindex(2 * _DOWN + 1, 2 * _ACROSS + 1)), jnp.int32)
    return lax.map(at, shifts).transpose(3, 1, 2, 0)


class BodyJudge(struct.PyTreeNode):
    """Finds living monsters, corpses and muzzle flashes in the frames of one world."""

    weights: dict[str, Any]
    width: int = struct.field(pytree_node=False)
    world: str = struct.field(pytree_node=False)

    @jax.jit
    def __call__(
        self, frames: UInt8[Array, "batch height width 3"]
    ) -> tuple[Float[Array, "batch 2 side side"], Float[Array, " batch"]]:
        """The chances of a living monster and of a corpse at each pixel, and the chance of a flash."""
        logits, flash = BodyNetwork(self.width).apply({"params": self.weights}, as_pictures(frames))
        return nn.softmax(logits, axis=1)[:, 1:], nn.sigmoid(jnp.asarray(flash))


class MotionJudge(struct.PyTreeNode):
    """Says which way the viewer walked, strafed and turned between frames that are `repeat` ticks apart."""

    weights: dict[str, Any]
    width: int = struct.field(pytree_node=False)
    world: str = struct.field(pytree_node=False)
    repeat: int = struct.field(pytree_node=False)

    @jax.jit
    def __call__(
        self, before: UInt8[Array, "batch height width 3"], after: UInt8[Array, "batch height width 3"]
    ) -> Int[Array, "batch controls"]:
        """-1, 0 or 1 for each of CONTROLS."""
        read = MotionNetwork(self.width).apply({"params": self.weights}, as_pictures(before), as_pictures(after))
        return jnp.argmax(jnp.asarray(read)[..., :3], axis=-1) - 1


_CLEAR_TURN = np.radians(3.0)  # between two frames
_CLEAR_WALK, _CLEAR_REST = 6.0, 2.5  # units between two frames


def true_motion(
    position: Float[np.ndarray, "*clips frames 3"], yaw: Float[np.ndarray, "*clips frames"]
) -> tuple[Float[np.ndarray, "*clips steps controls"], Float[np.ndarray, "*clips steps controls"]]:
    """How far the viewer went along each of CONTROLS, in units of a clear move; and its sign, or NaN if unclear."""
    turn = (np.diff(yaw) + np.pi) % (2 * np.pi) - np.pi
    east, north = np.diff(position[..., 0]), np.diff(position[..., 1])
    cos, sin = np.cos(yaw[..., :-1] + turn / 2), np.sin(yaw[..., :-1] + turn / 2)
    moves = np.stack([east * cos + north * sin, east * sin - north * cos, turn], axis=-1)
    amounts = moves / [_CLEAR_WALK, _CLEAR_WALK, _CLEAR_TURN]
    rests = np.abs(moves) < [_CLEAR_REST, _CLEAR_REST, 1e-4]
    return amounts, np.where(np.abs(amounts) >= 1, np.sign(amounts), np.where(rests, 0, np.nan))
