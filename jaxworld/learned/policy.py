"""The network of an agent."""

from typing import Any, cast

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

from jaxworld.learned.encoders import Frames, as_float, dense, impala_encoder, nature_encoder, patch_encoder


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
