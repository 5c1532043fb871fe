"""The network of an agent."""

from typing import Any, cast

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

_USUAL_LEVEL, _USUAL_SPREAD = 64.0, 48.0  # of a colour in a frame


class Policy(nn.Module):
    """Patches that do not overlap stand in for convolutions, which train several times slower on a CPU."""

    actions: int
    patches: tuple[tuple[int, int, int], ...]  # each layer's height, width and channels; none for a vector
    hidden: tuple[int, ...]
    recurrent: bool

    @nn.compact
    def __call__(
        self,
        observations: Shaped[Array, "batch time *shape"],
        memory: Float[Array, "batch width"],
        forget: Bool[Array, "batch time"],
    ) -> tuple[Float[Array, "batch time actions"], Float[Array, "batch time hidden"], Float[Array, "batch width"]]:
        """The logits, what they were read from, and the memory. It is cleared after each step that has `forget`."""
        x = observations.reshape(forget.size, *observations.shape[2:])
        is_frame = x.ndim == 4
        for layer, (height, width, channels) in enumerate(self.patches if is_frame else ()):
            x = _cut_patches(x, height, width)
            x = nn.relu(_dense(channels, f"patch{layer}")(_as_float(x).reshape(-1, x.shape[-1]))).reshape(
                *x.shape[:3], channels
            )
        x = _as_float(x).reshape(forget.size, -1)
        for layer, width in enumerate(self.hidden):
            x = nn.relu(nn.LayerNorm(name=f"norm{layer}")(_dense(width, f"hidden{layer}")(x)))
        x = x.reshape(*forget.shape, -1)
        if self.recurrent:
            cell = nn.GRUCell(self.hidden[-1], name="memory")
            memory, recalled = nn.scan(
                _recall, variable_broadcast="params", split_rngs={"params": False}, in_axes=1, out_axes=1
            )(cell, memory, (x, forget))
            x = x + recalled
        return _dense(self.actions, "logits", 0.01)(x), x, memory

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


def _dense(width: int, name: str, gain: float = 1.0) -> nn.Dense:
    return nn.Dense(width, kernel_init=nn.initializers.variance_scaling(2 * gain**2, "fan_in", "uniform"), name=name)


def _as_float(x: Shaped[Array, "*shape"]) -> Float[Array, "*shape"]:
    return (x.astype(jnp.float32) - _USUAL_LEVEL) / _USUAL_SPREAD if x.dtype == jnp.uint8 else x.astype(jnp.float32)


def _cut_patches(x: Shaped[Array, "n rows columns channels"], height: int, width: int) -> Shaped[Array, "n r c patch"]:
    """A size that the patch does not divide is padded."""
    x = jnp.pad(x, ((0, 0), (0, -x.shape[1] % height), (0, -x.shape[2] % width), (0, 0)))
    count, rows, columns = len(x), x.shape[1] // height, x.shape[2] // width
    return x.reshape(count, rows, height, columns, -1).swapaxes(2, 3).reshape(count, rows, columns, -1)
