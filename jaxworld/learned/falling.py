"""A network that says how a body's height changes: it rests on the ground, flies, or stops under the ceiling."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

_LONGEST_REST = 16.0  # ticks that are told apart
_SCALES = (0.5, 8.0)  # units


class Footwork(NamedTuple):
    """What a body remembers of its last flight. Games let it jump again only after a while."""

    rested: Float[Array, "*n"]  # ticks since
    landing: Float[Array, "*n"]  # its last vertical speed in the air

    @classmethod
    def at_rest(cls, shape: tuple[int, ...] = ()) -> "Footwork":
        return cls(jnp.full(shape, _LONGEST_REST, float), jnp.zeros(shape))

    def after(self, grounded: Bool[Array, "*n"], rise: Float[Array, "*n"]) -> "Footwork":
        rested = jnp.where(grounded, jnp.minimum(self.rested + 1, _LONGEST_REST), 0)
        return Footwork(rested, jnp.where(grounded, self.landing, rise))


class Heights(NamedTuple):
    """Relative to the feet, where the horizontal move has ended."""

    floor: Float[Array, "*n"]
    headroom: Float[Array, "*n"]
    rise: Float[Array, "*n"]  # units a tick
    grounded: Bool[Array, "*n"]  # before the move
    jump: Bool[Array, "*n"]
    footwork: Footwork


class Falls(NamedTuple):
    """On the ground, in flight and under the ceiling."""

    logits: Float[Array, "n 3"]
    change: Float[Array, "n 3"]  # of the height
    rise: Float[Array, "n 3"]


class FallNetwork(nn.Module):
    width: int

    @nn.compact
    def __call__(self, heights: Heights) -> Falls:
        floor, headroom, rise, grounded, jump, (rested, landing) = heights
        lengths = (floor, floor - rise, headroom, headroom - rise, rise, landing, rested - _LONGEST_REST / 2)
        features = [jnp.tanh(length / scale) for length in lengths for scale in _SCALES]
        x = jnp.stack([*features, jnp.tanh(rested / 4), grounded, jump, grounded & jump], axis=1)
        for _ in range(2):
            x = nn.relu(nn.Dense(self.width, kernel_init=nn.initializers.he_uniform())(x))
        logits, (lift, gain) = nn.Dense(3)(x), nn.Dense(2)(x).T
        still = jnp.zeros_like(rise)
        return Falls(logits, jnp.stack([floor, rise + lift, headroom], 1), jnp.stack([still, rise + gain, still], 1))
