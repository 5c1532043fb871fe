"""The layers that turn an agent's frames into features. Their weights belong to the Flax module that calls them.

MERGED: The network of an agent."""

import functools
import itertools
from typing import Any, cast

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Shaped

Frames = Shaped[Array, "n rows columns channels"]

MIN_NATURE_SIDE = 36  # pixels; the three unpadded convolutions leave nothing of a smaller frame

_NATURE_LAYERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # channels, kernel size and stride
_IMPALA_CHANNELS = (16, 32, 32)
_COLOUR_MEAN, _COLOUR_SPREAD = 64.0, 48.0  # in a usual frame


def patch_encoder(x: Frames, patches: tuple[tuple[int, int, int], ...], dtype: Any) -> Frames:
    """Patches that do not overlap stand in for convolutions, which train several times slower on a CPU."""
    for layer, (height, width, channels) in enumerate(patches):
        x = _cut_patches(x, height, width)
        rows = as_float(x, dtype).reshape(-1, x.shape[-1])
        x = nn.relu(dense(channels, f"patch{layer}", dtype)(rows)).reshape(*x.shape[:3], channels)
    return x


def nature_encoder(x: Frames, dtype: Any) -> Frames:
    """The convolutions of DQN (Mnih et al., 2015)."""
    x = as_float(x, dtype)
    for layer, (channels, size, stride) in enumerate(_NATURE_LAYERS):
        x = nn.relu(_conv(channels, size, f"conv{layer}", dtype, strides=stride, padding="VALID", kernel_init=_he())(x))
    return x


def impala_encoder(x: Frames, dtype: Any) -> Frames:
    """The deep network of IMPALA (Espeholt et al., 2018): three stacks, each with two residual blocks."""
    x = as_float(x, dtype)
    for stack, channels in enumerate(_IMPALA_CHANNELS):
        x = _conv(channels, 3, f"stack{stack}", dtype)(x)
        x = nn.max_pool(x, (3, 3), (2, 2), "SAME")
        for block in range(2):
            residual = x
            for layer in range(2):
                conv = _conv(channels, 3, f"stack{stack}_block{block}_conv{layer}", dtype)
                residual = conv(nn.relu(residual))
            x = x + residual
    return nn.relu(x)


def dense(width: int, name: str, dtype: Any, gain: float = 1.0) -> nn.Dense:
    return nn.Dense(width, dtype=dtype, kernel_init=_he(gain), name=name)


def as_float(x: Shaped[Array, "*shape"], dtype: Any) -> Float[Array, "*shape"]:
    """The input as floats. uint8 values are colours, and are standardised."""
    return (x.astype(dtype) - _COLOUR_MEAN) / _COLOUR_SPREAD if x.dtype == jnp.uint8 else x.astype(dtype)


def _conv(channels: int, size: int, name: str, dtype: Any, **options: Any) -> nn.Conv:
    return nn.Conv(channels, (size, size), dtype=dtype, conv_general_dilated=_convolve, name=name, **options)


def _convolve(x: Frames, kernel: Array, strides: tuple[int, int], padding: str, **options: Any) -> Frames:
    """A convolution, which a CPU does as a matrix product (im2col).

    In a loop on a CPU, XLA takes some twenty times as long for a convolution's gradient as for a product's.
    """

    def as_product(x: Frames, kernel: Array) -> Frames:
        height, width, _, channels = kernel.shape
        x = jnp.pad(x, [(0, 0), *lax.padtype_to_pads(x.shape[1:3], (height, width), strides, padding), (0, 0)])
        rows, columns = x.shape[1] - height + 1, x.shape[2] - width + 1
        shifted = [
            lax.slice(x, (0, row, column, 0), (len(x), row + rows, column + columns, x.shape[3]), (1, *strides, 1))
            for row, column in itertools.product(range(height), range(width))
        ]
        windows = jnp.concatenate(shifted, axis=3)
        return (lax.collapse(windows, 0, 3) @ kernel.reshape(-1, channels)).reshape(*windows.shape[:3], channels)

    native = functools.partial(lax.conv_general_dilated, window_strides=strides, padding=padding, **options)
    return lax.platform_dependent(x, kernel, cpu=as_product, default=native)


def _he(gain: float = 1.0) -> nn.initializers.Initializer:
    return nn.initializers.variance_scaling(2 * gain**2, "fan_in", "uniform")


def _cut_patches(x: Frames, height: int, width: int) -> Frames:
    """A size that the patch does not divide is padded."""
    x = jnp.pad(x, ((0, 0), (0, -x.shape[1] % height), (0, -x.shape[2] % width), (0, 0)))
    count, rows, columns = len(x), x.shape[1] // height, x.shape[2] // width
    return x.reshape(count, rows, height, columns, -1).swapaxes(2, 3).reshape(count, rows, columns, -1)


class Policy(nn.Module):
    """An encoder of frames, dense layers, perhaps a GRU, and the logits."""

    actions: int
    patches: tuple[tuple[int, int, int], ...]  # each layer's height, width and channels; none for a vector
    hidden: tuple[int, ...]
    recurrent: bool
    encoder: str = "patches"
    precision: str = "float32"  # of the encoder and the dense layers; weights, memory and logits are always float32

    @nn.compact
    def __call__(
        self,
        observations: Shaped[Array, "batch time *shape"],
        memory: Float[Array, "batch width"],
        forget: Bool[Array, "batch time"],
    ) -> tuple[Float[Array, "batch time actions"], Float[Array, "batch time hidden"], Float[Array, "batch width"]]:
        """The logits, what they were read from, and the memory. It is cleared after each step that has `forget`."""
        x = observations.reshape(forget.size, *observations.shape[2:])
        dtype = jnp.dtype(self.precision)
        if x.ndim == 4:
            x = self._encode(x, dtype)
        x = as_float(x, dtype).reshape(forget.size, -1)
        for layer, width in enumerate(self.hidden):
            x = dense(width, f"hidden{layer}", dtype)(x)
            x = nn.relu(nn.LayerNorm(name=f"norm{layer}")(x))  # which gives float32
        x = x.reshape(*forget.shape, -1)
        if self.recurrent:
            cell = nn.GRUCell(self.hidden[-1], name="memory")
            memory, recalled = nn.scan(
                _recall, variable_broadcast="params", split_rngs={"params": False}, in_axes=1, out_axes=1
            )(cell, memory, (x, forget))
            x = x + recalled
        return dense(self.actions, "logits", jnp.float32, gain=0.01)(x), x, memory

    @nn.nowrap
    def _encode(self, frames: Frames, dtype: Any) -> Frames:
        if self.encoder == "patches":
            return patch_encoder(frames, self.patches, dtype)
        return {"nature": nature_encoder, "impala": impala_encoder}[self.encoder](frames, dtype)

    @nn.nowrap
    def run(self, weights: dict[str, Any], *inputs: Array) -> tuple[Array, Array, Array]:
        return cast(Any, self.apply({"params": weights}, *inputs))

    @property
    def memory_width(self) -> int:
        return self.hidden[-1] if self.recurrent else 0


def _recall(
    cell: nn.GRUCell, memory: Float[Array, "batch width"], step: tuple[Array, Array]
) -> tuple[Float[Array, "batch width"], Float[Array, "batch width"]]:
    seen, forget = step
    memory, recalled = cell(memory, seen)
    return jnp.where(forget[:, None], 0, memory), recalled
