"""The network with which a state-conditioned video model predicts the next state, before it draws that state."""

from typing import Any, cast

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from jaxworld.learned.video.action_conditioning import Controls
from jaxworld.learned.video.state_conditioning import YAW_COLUMN, EncodedState, StateEncoder
from jaxworld.ops.angles import wrap_angle


class Forecaster(nn.Module):
    """Predicts the encoded state at the next frame.

    Each slot sees its own features, the controls, the first player's features, and a max-pool over all slots.
    """

    width: int

    @nn.compact
    def __call__(
        self, encoder: StateEncoder, state: EncodedState, controls: Controls
    ) -> tuple[Float[Array, "slots numbers"], list[Float[Array, "slots values"]]]:
        """Returns the change in the continuous values, in units of `encoder.change`, and the logits of each label."""
        hidden = nn.Dense(self.width, name="own")(encoder.features(state))
        hidden = nn.relu(hidden + nn.Dense(self.width, name="controls")(controls[None]))
        scene = nn.Dense(self.width, name="scene")(jnp.concatenate([hidden[0], hidden.max(axis=0)])[None])
        hidden += nn.relu(nn.Dense(self.width, name="mixed")(hidden) + scene)
        boundaries = np.cumsum([state.numbers.shape[1], *encoder.sizes])
        outputs = nn.Dense(int(boundaries[-1]), kernel_init=nn.initializers.zeros, name="next")(hidden)
        delta, *logits = jnp.split(outputs, boundaries[:-1], axis=1)
        return delta, logits

    @nn.nowrap
    def predict(
        self, weights: dict[str, Any], encoder: StateEncoder, state: EncodedState, controls: Controls
    ) -> EncodedState:
        """Returns the next encoded state, with the likeliest value of each label."""
        delta, logits = cast(Any, self.apply({"params": weights}, encoder, state, controls))
        labels = jnp.stack([label_logits.argmax(axis=1) for label_logits in logits], axis=1).astype(jnp.int32)
        return EncodedState(state.numbers + delta * encoder.change[None], labels)

    @nn.nowrap
    def loss(
        self,
        weights: dict[str, Any],
        encoder: StateEncoder,
        state: EncodedState,
        controls: Controls,
        next_state: EncodedState,
    ) -> Float[Array, ""]:
        """Returns the L1 error of the continuous values plus the cross-entropy of the labels, averaged over slots."""
        delta, logits = cast(Any, self.apply({"params": weights}, encoder, state, controls))
        target_delta = state_delta(next_state.numbers, state.numbers) / encoder.change[None]
        cross_entropy = sum(
            optax.softmax_cross_entropy_with_integer_labels(label_logits, labels)
            for label_logits, labels in zip(logits, next_state.labels.T, strict=True)
        )
        return jnp.mean(jnp.abs(delta - target_delta).sum(axis=1) + cross_entropy)


def state_delta(after: Float[Array, "*n numbers"], before: Float[Array, "*n numbers"]) -> Float[Array, "*n numbers"]:
    """Subtracts the continuous values of two encoded states, and wraps the difference in yaw."""
    delta = jnp.subtract(after, before)
    return delta.at[..., YAW_COLUMN].set(wrap_angle(delta[..., YAW_COLUMN]))
