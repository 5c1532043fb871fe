"""What makes a video model an environment: a network for rewards and endings, and the episodes' first frames."""

from typing import Any, cast

import flax.linen as nn
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, UInt8

from jaxworld.learned.entities.layers import ConditionOnChoice
from jaxworld.learned.entities.sampling import Sampler

_PATCH_CHANNELS = 16
_WIDTH = 96


class OutcomeNetwork(nn.Module):
    """Samples a step's reward, and then whether the step ends the episode.

    It sees the frame before the step and the latest actions. It does not see the frame after, because ViZDoom draws
    none once an episode has ended, and the repeated frame in a recording would give the ending away.
    """

    num_rewards: int

    @nn.compact
    def __call__(
        self, frame: Float[Array, "tokens 3 pixels"], controls: Float[Array, "history keys+mouse"], sampler: Sampler
    ) -> tuple[Array, Array]:
        patches = nn.relu(nn.Dense(_PATCH_CHANNELS, name="patches")(frame.reshape(len(frame), -1)))
        seen = nn.Dense(_WIDTH, name="frame")(patches.ravel())
        done = nn.Dense(_WIDTH, name="controls")(controls.ravel())
        hidden = jnp.concatenate([nn.relu(seen + done), nn.relu(nn.Dense(_WIDTH, name="actions")(controls.ravel()))])
        hidden = nn.relu(nn.Dense(_WIDTH, name="hidden")(hidden))
        reward_bin = sampler.categorical("reward", nn.Dense(self.num_rewards, name="reward")(hidden))
        hidden = ConditionOnChoice(self.num_rewards, name="given_reward")(hidden, reward_bin)
        return reward_bin, sampler.categorical("ending", nn.Dense(2, name="ending")(hidden))


class VideoTask(struct.PyTreeNode):
    """The task of a video model's recordings.

    Attributes:
        weights: The Flax parameters of `OutcomeNetwork`.
        rewards: The rewards that it chooses from.
        start_frames: Recorded frames, from one of which each episode starts.
        start_controls: The actions that led to each, the latest first.
        timeout: The ticks after which an episode is truncated.
        buttons: The task's buttons.
    """

    weights: dict[str, Any]
    rewards: Float[Array, " bins"]
    start_frames: UInt8[Array, "starts height width 3"]
    start_controls: Float[Array, "starts history keys+mouse"]
    timeout: int = struct.field(pytree_node=False)
    buttons: tuple[str, ...] = struct.field(pytree_node=False)

    def predict(
        self, frame: Float[Array, "tokens 3 pixels"], controls: Float[Array, "history keys+mouse"], sampler: Sampler
    ) -> tuple[Float[Array, ""], Bool[Array, ""]]:
        """Returns the reward of the step that `controls[0]` takes from `frame`, and whether it ends the episode."""
        outputs = OutcomeNetwork(len(self.rewards)).apply({"params": self.weights}, frame, controls, sampler)
        reward_bin, ending = cast(Any, outputs)
        return self.rewards[reward_bin], ending > 0
