"""The policy network and its image encoders.

The encoders are plain functions, so their parameters belong to the Flax module that calls them.
"""

import functools
import itertools
from typing import Any, cast

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Shaped

MIN_NATURE_SIDE = 36  # pixels; the three unpadded convolutions leave nothing of a smaller frame

_NATURE_LAYERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # channels, kernel size and stride
_IMPALA_CHANNELS = (16, 32, 32)
# Statistics of the uint8 values in a typical frame
_PIXEL_MEAN = 64.0
_PIXEL_STD = 48.0

Images = Shaped[Array, "n rows columns channels"]


class Policy(nn.Module):
    """The policy network: an image encoder, dense layers, an optional GRU, and a layer of action logits."""

    num_actions: int
    patches: tuple[tuple[int, int, int], ...]  # each layer's patch height, patch width and channels; empty for a vector
    hidden: tuple[int, ...]  # the widths of the dense layers
    recurrent: bool
    encoder: str = "patches"
    precision: str = "float32"  # of the encoder and the dense layers; weights, memory and logits are always float32

    @nn.compact
    def __call__(
        self,
        observations: Shaped[Array, "batch time *shape"],
        memory: Float[Array, "batch width"],
        done: Bool[Array, "batch time"],
    ) -> tuple[Float[Array, "batch time actions"], Float[Array, "batch time hidden"], Float[Array, "batch width"]]:
        """Runs the policy over sequences of observations.

        Args:
            observations: Frames or feature vectors.
            memory: The GRU's hidden state before the first step.
            done: Marks the steps after which the hidden state is reset to zero.

        Returns:
            The logits, the embedding from which they were computed, and the hidden state after the last step.
        """
        dtype = jnp.dtype(self.precision)
        x = observations.reshape(done.size, *observations.shape[2:])
        if x.ndim == 4:
            x = self._encode(x, dtype)
        x = _to_float(x, dtype).reshape(done.size, -1)
        for layer, width in enumerate(self.hidden):
            x = _dense(width, f"hidden{layer}", dtype)(x)
            x = nn.relu(nn.LayerNorm(name=f"norm{layer}")(x))  # the norm returns float32
        x = x.reshape(*done.shape, -1)
        if self.recurrent:
            cell = nn.GRUCell(self.hidden[-1], name="memory")
            scan = nn.scan(_gru_step, variable_broadcast="params", split_rngs={"params": False}, in_axes=1, out_axes=1)
            memory, outputs = scan(cell, memory, (x, done))
            x = x + outputs
        logits = _dense(self.num_actions, "logits", jnp.float32, gain=0.01)(x)
        return logits, x, memory

    @nn.nowrap
    def run(self, weights: dict[str, Any], *inputs: Array) -> tuple[Array, Array, Array]:
        """Applies the network with the given parameters. The inputs and the results are those of `__call__`."""
        return cast(Any, self.apply({"params": weights}, *inputs))

    @property
    def memory_width(self) -> int:
        """The size of the GRU's hidden state, or 0 without a GRU."""
        return self.hidden[-1] if self.recurrent else 0

    @nn.nowrap
    def _encode(self, frames: Images, dtype: Any) -> Images:
        if self.encoder == "patches":
            return _patch_encoder(frames, self.patches, dtype)
        encoders = {"nature": _nature_encoder, "impala": _impala_encoder}
        return encoders[self.encoder](frames, dtype)


def _gru_step(
    cell: nn.GRUCell, memory: Float[Array, "batch width"], step: tuple[Array, Array]
) -> tuple[Float[Array, "batch width"], Float[Array, "batch width"]]:
    inputs, done = step
    memory, outputs = cell(memory, inputs)
    return jnp.where(done[:, None], 0, memory), outputs


def _patch_encoder(x: Images, patches: tuple[tuple[int, int, int], ...], dtype: Any) -> Images:
    """Applies dense layers to non-overlapping patches. Convolutions train several times slower on a CPU."""
    for layer, (height, width, channels) in enumerate(patches):
        x = _patchify(x, height, width)
        flat = _to_float(x, dtype).reshape(-1, x.shape[-1])
        x = nn.relu(_dense(channels, f"patch{layer}", dtype)(flat)).reshape(*x.shape[:3], channels)
    return x


def _nature_encoder(x: Images, dtype: Any) -> Images:
    """Applies the convolutions of DQN (Mnih et al., 2015)."""
    x = _to_float(x, dtype)
    for layer, (channels, size, stride) in enumerate(_NATURE_LAYERS):
        conv = _conv(channels, size, f"conv{layer}", dtype, strides=stride, padding="VALID", kernel_init=_he_uniform())
        x = nn.relu(conv(x))
    return x


def _impala_encoder(x: Images, dtype: Any) -> Images:
    """Applies the deep network of IMPALA (Espeholt et al., 2018): three stacks, each with two residual blocks."""
    x = _to_float(x, dtype)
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


def _patchify(x: Images, height: int, width: int) -> Images:
    """Moves each patch's pixels into the channel axis. An image that the patch size does not divide is padded."""
    x = jnp.pad(x, ((0, 0), (0, -x.shape[1] % height), (0, -x.shape[2] % width), (0, 0)))
    batch = len(x)
    rows = x.shape[1] // height
    columns = x.shape[2] // width
    return x.reshape(batch, rows, height, columns, -1).swapaxes(2, 3).reshape(batch, rows, columns, -1)


def _to_float(x: Shaped[Array, "*shape"], dtype: Any) -> Float[Array, "*shape"]:
    """Casts the input to `dtype`. uint8 values are pixels, and are also standardised."""
    if x.dtype == jnp.uint8:
        return (x.astype(dtype) - _PIXEL_MEAN) / _PIXEL_STD
    return x.astype(dtype)


def _he_uniform(gain: float = 1.0) -> nn.initializers.Initializer:
    return nn.initializers.variance_scaling(2 * gain**2, "fan_in", "uniform")


def _dense(width: int, name: str, dtype: Any, gain: float = 1.0) -> nn.Dense:
    return nn.Dense(width, dtype=dtype, kernel_init=_he_uniform(gain), name=name)


def _conv(channels: int, size: int, name: str, dtype: Any, **options: Any) -> nn.Conv:
    return nn.Conv(channels, (size, size), dtype=dtype, conv_general_dilated=_convolve, name=name, **options)


def _convolve(x: Images, kernel: Array, strides: tuple[int, int], padding: str, **options: Any) -> Images:
    """Replaces `lax.conv_general_dilated` with a matrix product (im2col) on a CPU.

    In a loop on a CPU, XLA takes about twenty times as long for a convolution's gradient as for a product's.
    """

    def im2col(x: Images, kernel: Array) -> Images:
        height, width, _, channels = kernel.shape
        x = jnp.pad(x, [(0, 0), *lax.padtype_to_pads(x.shape[1:3], (height, width), strides, padding), (0, 0)])
        rows = x.shape[1] - height + 1
        columns = x.shape[2] - width + 1
        shifted = [
            lax.slice(x, (0, row, column, 0), (len(x), row + rows, column + columns, x.shape[3]), (1, *strides, 1))
            for row, column in itertools.product(range(height), range(width))
        ]
        windows = jnp.concatenate(shifted, axis=3)
        outputs = lax.collapse(windows, 0, 3) @ kernel.reshape(-1, channels)
        return outputs.reshape(*windows.shape[:3], channels)

    native = functools.partial(lax.conv_general_dilated, window_strides=strides, padding=padding, **options)
    return lax.platform_dependent(x, kernel, cpu=im2col, default=native)
