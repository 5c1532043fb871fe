"""The policy network and its encoders.

The image encoders are plain functions, so their parameters belong to the Flax module that calls them.
"""

import functools
import itertools
import math
from typing import Any, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Shaped

from jaxworld.errors import JaxworldValueError
from jaxworld.learned.agent.user_code import UserCode
from jaxworld.learned.agent.user_encoder import UserEncoder
from jaxworld.ops.trees import named_leaves

MIN_NATURE_SIDE = 36  # pixels; the three unpadded convolutions leave nothing of a smaller frame

_NATURE_LAYERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # channels, kernel size and stride
_IMPALA_CHANNELS = (16, 32, 32)
# Statistics of the uint8 values in a typical frame
_PIXEL_MEAN = 64.0
_PIXEL_STD = 48.0
_MIN_IMAGE_SIDE = 16  # a smaller array with two axes is taken for a table of numbers
_INITIAL_STD = 0.5  # of a continuous action, as a share of its limit

Images = Shaped[Array, "n rows columns channels"]


class Policy(nn.Module):
    """The policy network: an encoder, dense layers, an optional GRU, and the layers that describe the actions."""

    num_actions: int  # discrete ones, over all groups
    patches: tuple[tuple[int, int, int], ...]  # each layer's patch height, patch width and channels; empty for a vector
    hidden: tuple[int, ...]  # the widths of the dense layers
    recurrent: bool
    encoder: str = "patches"
    precision: str = "float32"  # of the encoder and the dense layers; weights, memory and logits are always float32
    num_continuous: int = 0
    frames: int = 1  # above 1, each array of an observation has a leading axis of this length
    takes_pytree: bool = False  # whether the observation is from a user's function
    user_encoder: UserCode | None = None  # takes the place of `encoder`

    @nn.compact
    def __call__(
        self,
        observations: Any,
        memory: Float[Array, "batch width"],
        done: Bool[Array, "batch time"],
    ) -> tuple[Float[Array, "batch time outputs"], Float[Array, "batch time hidden"], Float[Array, "batch width"]]:
        """Runs the policy over sequences of observations.

        Args:
            observations: Frames, feature vectors or a pytree, with leading [batch, time] axes.
            memory: The GRU's hidden state before the first step.
            done: Marks the steps after which the hidden state is reset to zero.

        Returns:
            The outputs, the embedding from which they were computed, and the hidden state after the last step. The
            outputs are the logits, followed by the means and then the log standard deviations of any continuous
            actions.
        """
        dtype = jnp.dtype(self.precision)
        x = jax.tree.map(lambda leaf: leaf.reshape(done.size, *leaf.shape[2:]), observations)
        x = self._encode(x, dtype)
        for layer, width in enumerate(self.hidden):
            x = _dense(width, f"hidden{layer}", dtype)(x)
            x = nn.relu(nn.LayerNorm(name=f"norm{layer}")(x))  # the norm returns float32
        x = x.reshape(*done.shape, -1)
        if self.recurrent:
            cell = nn.GRUCell(self.hidden[-1], name="memory")
            scan = nn.scan(_gru_step, variable_broadcast="params", split_rngs={"params": False}, in_axes=1, out_axes=1)
            memory, outputs = scan(cell, memory, (x, done))
            x = x + outputs
        return self._outputs(x), x, memory

    @nn.nowrap
    def run(self, weights: dict[str, Any], *inputs: Any) -> tuple[Array, Array, Array]:
        """Applies the network with the given parameters. The inputs and the results are those of `__call__`."""
        return cast(Any, self.apply({"params": weights}, *inputs))

    @property
    def memory_width(self) -> int:
        """The size of the GRU's hidden state, or 0 without a GRU."""
        return self.hidden[-1] if self.recurrent else 0

    @nn.nowrap
    def _encode(self, observations: Any, dtype: Any) -> Float[Array, "n features"]:
        if self.user_encoder is not None:
            return UserEncoder(self.user_encoder, name="encoder")(observations).astype(dtype)
        if self.takes_pytree:
            parts = [self._encode_leaf(path, leaf, dtype) for path, leaf in named_leaves(observations, "/").items()]
            return jnp.concatenate(parts, axis=1)
        x = _frames_to_channels(observations) if self.frames > 1 else observations
        if x.ndim == 4:
            x = _encode_images(x, self.encoder, self.patches, dtype)
        return _to_float(x, dtype).reshape(len(x), -1)

    @nn.nowrap
    def _encode_leaf(self, path: str, x: Shaped[Array, "n *shape"], dtype: Any) -> Float[Array, "n features"]:
        """Encodes one array of a user's observation. An image gets an encoder of its own, and the rest is flattened."""
        shape = x.shape[2:] if self.frames > 1 else x.shape[1:]
        if x.dtype != jnp.uint8:
            x = jnp.arcsinh(x.astype(jnp.float32))  # the scale is unknown: health is about 100, and the sky 65,536 away
        if len(shape) == 2 and min(shape) >= _MIN_IMAGE_SIDE:
            x = x[..., None]
        elif len(shape) != 3 or not x.size:
            return _to_float(x, dtype).reshape(len(x), -1)
        if self.encoder == "nature" and min(shape[:2]) < MIN_NATURE_SIDE:
            raise JaxworldValueError(
                f"the nature encoder needs images of at least {MIN_NATURE_SIDE} pixels a side, and "
                f"{path or 'the observation'} is {shape[0]}x{shape[1]}"
            )
        x = _frames_to_channels(x) if self.frames > 1 else x
        x = _ImageEncoder(self.encoder, self.patches, dtype, name=f"image_{path.replace('/', '_')}")(x)
        return _to_float(x, dtype).reshape(len(x), -1)

    @nn.nowrap
    def _outputs(self, embedding: Float[Array, "*batch hidden"]) -> Float[Array, "*batch outputs"]:
        parts = []
        if self.num_actions:
            parts.append(_dense(self.num_actions, "logits", jnp.float32, gain=0.01)(embedding))
        if self.num_continuous:
            mean = _dense(self.num_continuous, "mean", jnp.float32, gain=0.01)(embedding)
            log_std = self.param("log_std", nn.initializers.constant(math.log(_INITIAL_STD)), (self.num_continuous,))
            parts += [mean, jnp.broadcast_to(log_std, mean.shape)]
        return jnp.concatenate(parts, axis=-1)


class _ImageEncoder(nn.Module):
    """Gives an image encoder a scope of its own, so that an observation can have several images."""

    encoder: str
    patches: tuple[tuple[int, int, int], ...]
    dtype: Any

    @nn.compact
    def __call__(self, images: Images) -> Images:
        return _encode_images(images, self.encoder, self.patches, self.dtype)


def _encode_images(images: Images, encoder: str, patches: tuple[tuple[int, int, int], ...], dtype: Any) -> Images:
    if encoder == "patches":
        return _patch_encoder(images, patches, dtype)
    return {"nature": _nature_encoder, "impala": _impala_encoder}[encoder](images, dtype)


def _frames_to_channels(x: Shaped[Array, "n frames *shape"]) -> Shaped[Array, "n *merged_shape"]:
    """Merges the axis of stacked frames into the last one."""
    return jnp.moveaxis(x, 1, -2).reshape(len(x), *x.shape[2:-1], -1)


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
