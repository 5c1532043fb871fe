"""How the eye lags behind the feet: it bobs, rises smoothly after a step, and dips on a hard landing."""

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from jaxworld.core.angles import facing_of
from jaxworld.core.state import Entities

_BOB_TICKS = 20
_MOST_BOB = 16.0
HARD_LANDING = 8.0  # units a tick
_RECOVERY_TICKS, _RECOVERY_GAIN = 8.0, 0.25


class Head(struct.PyTreeNode):
    bob: Float[Array, ""]  # units of sway for each unit of speed squared
    height: Float[Array, ""]  # of the eye when standing

    def follow(
        self,
        player: Entities,
        tick: Int[Array, ""],
        velocity: Float[Array, "2"],
        z: Float[Array, ""],
        floor: Float[Array, ""],
        landing: Float[Array, ""],
        crouch: Float[Array, ""],
    ) -> dict[str, Array]:
        """The player's eye attributes. The game sets the eye before the body moves, so it is a tick behind."""
        before = player.position[2]
        sink, rise = player.attributes["eye_sink"], player.attributes["eye_rise"]
        sink = jnp.clip(sink - rise, 0, self.height / 2)
        rise = jnp.where(sink == 0, 0, jnp.where(sink == self.height / 2, jnp.maximum(rise, 0), rise) + _RECOVERY_GAIN)
        sway = sway_of(self.bob, velocity) / 2 * facing_of(tick % _BOB_TICKS * (2 * jnp.pi / _BOB_TICKS))[1]
        offset = before - z - sink - crouch * self.height + sway

        climb = jnp.maximum(floor - before, 0)
        rise = jnp.where(climb > 0, (sink + climb) / _RECOVERY_TICKS, rise)
        rise = jnp.where(landing > HARD_LANDING, -landing / _RECOVERY_TICKS, rise)
        return {"eye_offset": offset, "eye_sink": sink + climb, "eye_rise": rise}


def sway_of(bob: Float[Array, ""], velocity: Float[Array, "2 *n"]) -> Float[Array, "*n"]:
    return jnp.minimum(bob * jnp.sum(velocity**2, axis=0), _MOST_BOB)
