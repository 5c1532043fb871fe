"""Classifiers that score generated video from its frames alone.

`BodyJudge` finds monsters, corpses and muzzle flashes in a frame. `MotionJudge` is an inverse dynamics model: it infers
how the camera moved between two frames.

The `Dense` layers here have no names, so Flax numbers them in their order of creation. Checkpoints depend on that.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Float, Int, UInt8

from jaxworld.learned.layers import stack_neighbours

SIDE = 32  # pixels along each side of a judge's input, whatever the size of the frame
CONTROLS = ("forward", "strafe", "yaw")  # the axes along which camera motion is measured

_PATCH = 4  # pixels along each side of a patch
_GRID = SIDE // _PATCH  # patches along each side of an image
# The farthest that a patch is searched for in the next frame, in pixels
_MAX_SHIFT_X = 10
_MAX_SHIFT_Y = 1
_NOISE_FLOOR = 2e-4  # below this, the mean squared difference of two patches is only noise
# Thresholds on the motion between two frames, for labels that are unambiguous
_MIN_TURN = np.radians(3.0)
_MIN_WALK = 6.0  # units
_MAX_STILL_TURN = 1e-4  # radians
_MAX_STILL_WALK = 2.5  # units

Images = Float[Array, "*batch 3 side side"]  # from 0 to 1


class BodyJudge(struct.PyTreeNode):
    """Finds living monsters, corpses and muzzle flashes in the frames of one world.

    Attributes:
        weights: The Flax parameters of the network.
        width: The width of the network.
        world: The name of the world that it was trained on.
    """

    weights: dict[str, Any]
    width: int = struct.field(pytree_node=False)
    world: str = struct.field(pytree_node=False)

    @jax.jit
    def __call__(
        self, frames: UInt8[Array, "batch height width 3"]
    ) -> tuple[Float[Array, "batch 2 side side"], Float[Array, " batch"]]:
        """Returns the probabilities of a living monster and of a corpse at each pixel, and that of a muzzle flash."""
        logits, flash_logit = BodyNetwork(self.width).apply({"params": self.weights}, preprocess_frames(frames))
        return nn.softmax(logits, axis=1)[:, 1:], nn.sigmoid(jnp.asarray(flash_logit))


class MotionJudge(struct.PyTreeNode):
    """Infers which way the camera walked, strafed and turned between two frames.

    Attributes:
        weights: The Flax parameters of the network.
        width: The width of the network.
        world: The name of the world that it was trained on.
        repeat: The ticks between the two frames.
    """

    weights: dict[str, Any]
    width: int = struct.field(pytree_node=False)
    world: str = struct.field(pytree_node=False)
    repeat: int = struct.field(pytree_node=False)

    @jax.jit
    def __call__(
        self, before: UInt8[Array, "batch height width 3"], after: UInt8[Array, "batch height width 3"]
    ) -> Int[Array, "batch controls"]:
        """Returns the sign of the motion along each of `CONTROLS`: -1, 0 or 1."""
        network = CameraMotionNetwork(self.width)
        outputs = network.apply({"params": self.weights}, preprocess_frames(before), preprocess_frames(after))
        return jnp.argmax(jnp.asarray(outputs)[..., :3], axis=-1) - 1


class BodyNetwork(nn.Module):
    """A segmentation network with three classes: background, living monster and corpse."""

    width: int

    @nn.compact
    def __call__(self, images: Images) -> tuple[Float[Array, "batch 3 side side"], Float[Array, " batch"]]:
        """Returns the class logits of each pixel, and the logit of a muzzle flash."""
        patches = (4 * images - 2).reshape(-1, 3, _GRID, _PATCH, _GRID, _PATCH).transpose(0, 2, 4, 1, 3, 5)
        patches = patches.reshape(*patches.shape[:3], -1)
        position_embedding = self.param("place", nn.initializers.normal(0.1), (1, _GRID, _GRID, self.width))
        hidden = nn.relu(nn.Dense(self.width)(stack_neighbours(patches)) + position_embedding)

        expand = nn.Dense(self.width)
        bottleneck = nn.Dense(self.width // 4)
        hidden += nn.relu(expand(stack_neighbours(bottleneck(hidden))))
        hidden += _global_context(hidden)

        logits = nn.Dense(3 * _PATCH**2)(hidden).reshape(-1, _GRID, _GRID, 3, _PATCH, _PATCH)
        logits = logits.transpose(0, 3, 1, 4, 2, 5).reshape(-1, 3, SIDE, SIDE)
        flash_logit = nn.logsumexp(nn.Dense(1)(hidden) - 6, axis=(1, 2, 3))
        return logits, flash_logit


class CameraMotionNetwork(nn.Module):
    """Predicts camera motion from the cost volume of two images, so it never sees their appearance."""

    width: int

    @nn.compact
    def __call__(self, before: Images, after: Images) -> Float[Array, "batch controls 4"]:
        """Returns, for each of `CONTROLS`, the logits of the signs -1, 0 and 1, and then the amount of motion."""
        log_costs = jnp.log(lax.stop_gradient(_cost_volume(before, after)) + _NOISE_FLOOR)
        best = jnp.min(log_costs, axis=-1, keepdims=True)
        matches = jnp.concatenate([2 * jnp.exp(best - log_costs) - 1, best / 2 + 3], axis=-1)
        position_embedding = self.param("place", nn.initializers.normal(0.3), (1, _GRID, _GRID, self.width))
        hidden = nn.relu(nn.Dense(self.width)(matches) + position_embedding)
        hidden += _global_context(hidden)
        hidden += _global_context(hidden)

        pool = nn.Dense(2 * self.width)
        bottleneck = nn.Dense(self.width // 4)
        pooled = nn.relu(pool(bottleneck(hidden).reshape(len(hidden), -1)))
        pooled += nn.relu(nn.Dense(2 * self.width)(pooled))
        return nn.Dense(4 * len(CONTROLS))(pooled).reshape(-1, len(CONTROLS), 4)


def preprocess_frames(frames: UInt8[Array, "*batch height width 3"]) -> Images:
    """Converts frames to a judge's input. Each new pixel is the mean of the area of the frame that it covers."""

    def area_weights(size: int) -> Float[np.ndarray, "side size"]:
        edges = np.clip(np.linspace(0, size, SIDE + 1)[:, None] - np.arange(size)[None], 0, 1)
        return (np.diff(edges, axis=0) * SIDE / size).astype(np.float32)

    images = jnp.moveaxis(frames, -1, -3).astype(jnp.float32) / 255
    height, width = images.shape[-2:]
    if (height, width) == (SIDE, SIDE):
        return images
    return jnp.einsum("...yx,ry,cx->...rc", images, area_weights(height), area_weights(width))


def true_motion(
    position: Float[np.ndarray, "*clips frames 3"], yaw: Float[np.ndarray, "*clips frames"]
) -> tuple[Float[np.ndarray, "*clips steps controls"], Float[np.ndarray, "*clips steps controls"]]:
    """Computes the labels of the motion judge from the camera's trajectory.

    Returns:
        The motion along each of `CONTROLS` from one frame to the next, in units of the smallest unambiguous move; and
        its sign, which is NaN if the camera neither clearly moved nor stood still.
    """
    turn = (np.diff(yaw) + np.pi) % (2 * np.pi) - np.pi
    east = np.diff(position[..., 0])
    north = np.diff(position[..., 1])
    mid_yaw = yaw[..., :-1] + turn / 2
    cos = np.cos(mid_yaw)
    sin = np.sin(mid_yaw)
    motion = np.stack([east * cos + north * sin, east * sin - north * cos, turn], axis=-1)
    amounts = motion / [_MIN_WALK, _MIN_WALK, _MIN_TURN]
    is_still = np.abs(motion) < [_MAX_STILL_WALK, _MAX_STILL_WALK, _MAX_STILL_TURN]
    signs = np.where(np.abs(amounts) >= 1, np.sign(amounts), np.where(is_still, 0, np.nan))
    return amounts, signs


def _global_context(x: Float[Array, "batch grid grid n"]) -> Float[Array, "batch grid grid n"]:
    """Mixes each patch with the mean of all patches."""
    width = x.shape[-1]
    return nn.relu(nn.Dense(width)(x) + nn.Dense(width)(jnp.mean(x, axis=(1, 2), keepdims=True)))


def _cost_volume(before: Images, after: Images) -> Float[Array, "batch grid grid shifts"]:
    """Returns the mean squared difference between each patch and the next image, at each shift."""
    # With the batch axis last, every sum is vectorised.
    before = jnp.moveaxis(before, 0, -1)
    after = jnp.moveaxis(after, 0, -1)
    after = jnp.pad(after, ((0, 0), (_MAX_SHIFT_Y, _MAX_SHIFT_Y), (_MAX_SHIFT_X, _MAX_SHIFT_X), (0, 0)), mode="edge")

    def cost(shift: Int[Array, "2"]) -> Float[Array, "grid grid batch"]:
        zero = 0 * shift[0]  # all the indices of a slice must have one dtype
        squares = jnp.square(before - lax.dynamic_slice(after, (zero, *shift, zero), before.shape))
        row_sums = jnp.asarray(sum(squares[colour, row::_PATCH] for colour, row in np.ndindex(3, _PATCH)))
        return sum(row_sums[:, column::_PATCH] for column in range(_PATCH)) / jnp.float32(3 * _PATCH**2)

    shifts = jnp.array(list(np.ndindex(2 * _MAX_SHIFT_Y + 1, 2 * _MAX_SHIFT_X + 1)), jnp.int32)
    return lax.map(cost, shifts).transpose(3, 1, 2, 0)
