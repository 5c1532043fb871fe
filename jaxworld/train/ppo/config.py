"""The [ppo] table of a training config."""

from typing import ClassVar

from jaxworld.train.rl.config import AgentOptions, Fraction, NonNegative, Positive


class PpoTable(AgentOptions):
    """PPO's hyperparameters, besides those of `AgentOptions`.

    Attributes:
        privileged: Whether the critic of a pixel agent also sees the state features, and the agent learns to predict
            them.
        trace_decay: GAE's lambda.
        clip: The range by which the probability ratio is clipped.
        entropy: The weight of the entropy bonus.
        value_weight: The weight of the value loss.
        state_weight: The weight of the loss for predicting the privileged features.
    """

    synonyms: ClassVar[dict[str, str]] = {
        **AgentOptions.synonyms,
        "gae_lambda": "trace_decay",
        "lambda": "trace_decay",
        "clip_coef": "clip",
        "clip_range": "clip",
        "clip_eps": "clip",
        "ent_coef": "entropy",
        "entropy_coef": "entropy",
        "vf_coef": "value_weight",
    }

    privileged: bool = False
    trace_decay: Fraction = 0.95
    clip: Positive = 0.2
    entropy: NonNegative = 0.01
    value_weight: NonNegative = 0.5
    state_weight: NonNegative = 1.0
