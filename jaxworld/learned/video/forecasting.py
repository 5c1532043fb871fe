"""The network with which a video model predicts the state that it then draws."""

from typing import Any, cast

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from jaxworld.learned.video.action_conditioning import Controls
from jaxworld.learned.video.state_conditioning import YAW, Sketch, Sketcher
from jaxworld.ops.angles import wrap_angle


class Forecaster(nn.Module):
    """From one frame's sketch to the next's. Each slot sees itself, the first player and the most of all slots."""

    width: int

    @nn.compact
    def __call__(
        self, sketcher: Sketcher, sketch: Sketch, controls: Controls
    ) -> tuple[Float[Array, "slots numbers"], list[Float[Array, "slots values"]]]:
        """The change in the numbers, in usual changes, and the logits of each label."""
        hidden = nn.Dense(self.width, name="own")(sketcher.features(sketch))
        hidden = nn.relu(hidden + nn.Dense(self.width, name="controls")(controls[None]))
        scene = nn.Dense(self.width, name="scene")(jnp.concatenate([hidden[0], hidden.max(axis=0)])[None])
        hidden += nn.relu(nn.Dense(self.width, name="mixed")(hidden) + scene)
        ends = np.cumsum([sketch.numbers.shape[1], *sketcher.sizes])
        output = nn.Dense(int(ends[-1]), kernel_init=nn.initializers.zeros, name="next")(hidden)
        change, *logits = jnp.split(output, ends[:-1], axis=1)
        return change, logits

    @nn.nowrap
    def next(self, weights: dict[str, Any], sketcher: Sketcher, sketch: Sketch, controls: Controls) -> Sketch:
        change, logits = cast(Any, self.apply({"params": weights}, sketcher, sketch, controls))
        labels = jnp.stack([one.argmax(axis=1) for one in logits], axis=1).astype(jnp.int32)
        return Sketch(sketch.numbers + change * sketcher.change[None], labels)

    @nn.nowrap
    def loss(
        self, weights: dict[str, Any], sketcher: Sketcher, sketch: Sketch, controls: Controls, after: Sketch
    ) -> Float[Array, ""]:
        change, logits = cast(Any, self.apply({"params": weights}, sketcher, sketch, controls))
        true = difference(after.numbers, sketch.numbers) / sketcher.change[None]
        labels = zip(logits, after.labels.T, strict=True)
        surprise = sum(optax.softmax_cross_entropy_with_integer_labels(*pair) for pair in labels)
        return jnp.mean(jnp.abs(change - true).sum(axis=1) + surprise)


def difference(after: Float[Array, "*n numbers"], before: Float[Array, "*n numbers"]) -> Float[Array, "*n numbers"]:
    change = jnp.subtract(after, before)
    return change.at[..., YAW].set(wrap_angle(change[..., YAW]))
