"""The [agent] and [ppo] tables of a training config."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from jaxworld.config.tables import Table
from jaxworld.learned.agent.actions import MAX_ACTIONS
from jaxworld.train.reward_shaping import RewardShapingTable

Fraction = Annotated[float, Field(ge=0, le=1)]
NonNegative = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
LayerSize = Annotated[int, Field(ge=1, le=8192)]
ActionRepeat = Annotated[int, Field(ge=1, le=1000)]


class AgentTable(Table):
    """The agent's observations, actions and network.

    Attributes:
        observe: "pixels" for RGB frames, or "state" for a feature vector.
        repeat: The action repeat: the number of ticks in a step.
        actions: The discrete actions, such as "move_forward+turn_left", "turn_left_right_delta=-5", or
            "none|attack + turn_left|turn_right" for four. By default: no button, then each button alone.
        encoder: The network for frames: non-overlapping patches, DQN's Nature CNN, or IMPALA's residual network.
        patches: For the "patches" encoder, each layer's patch height, patch width and channels.
        hidden: The widths of the dense layers.
        recurrent: Whether the network has a GRU.
        precision: The dtype in which the encoder and the dense layers compute.
        final_repeat: The action repeat of the trained agent, if it is to differ from that in training.
        final_temperature: Divides the logits of the trained agent.
    """

    synonyms: ClassVar[dict[str, str]] = {
        "action_repeat": "repeat",
        "frame_skip": "repeat",
        "frameskip": "repeat",
        "obs_type": "observe",
        "observation": "observe",
        "net_arch": "hidden",
        "hidden_size": "hidden",
        "hidden_sizes": "hidden",
        "lstm": "recurrent",
        "use_lstm": "recurrent",
        "use_rnn": "recurrent",
        "dtype": "precision",
    }

    observe: Literal["pixels", "state"] = "pixels"
    repeat: ActionRepeat = 4
    actions: Annotated[list[str], Field(min_length=1, max_length=MAX_ACTIONS)] | None = None
    encoder: Literal["patches", "nature", "impala"] = "patches"
    patches: list[tuple[LayerSize, LayerSize, LayerSize]] = Field(default=[(4, 4, 32), (2, 2, 64)], max_length=8)
    hidden: list[LayerSize] = Field(default=[128], min_length=1, max_length=8)
    recurrent: bool = False
    precision: Literal["float32", "bfloat16"] = "float32"
    # A long action repeat and random actions help an agent to learn, but hinder it once it has.
    final_repeat: ActionRepeat | None = None
    final_temperature: Annotated[float, Field(ge=0.01, le=100)] = 1.0

    @model_validator(mode="after")
    def _check_encoder(self) -> Self:
        if self.observe == "state" and self.encoder != "patches":
            raise ValueError(f'the {self.encoder} encoder takes frames, so it needs observe = "pixels"')
        if self.encoder != "patches" and self.patches != type(self).model_fields["patches"].default:
            raise ValueError(f"`patches` does nothing with the {self.encoder} encoder")
        return self


class PpoTable(RewardShapingTable):
    """PPO's hyperparameters. The floats are traced, so runs that differ only in them share a compilation.

    Attributes:
        worlds: The number of parallel environments.
        horizon: The number of steps that each world takes between updates.
        minibatches: The number of minibatches in an epoch. It must divide `horizon`.
        epochs: The number of passes over each rollout.
        privileged: Whether the critic of a pixel agent also sees the state features, and the agent learns to predict
            them.
        pixel_noise: In training, up to this share of each frame's pixels get random colours.
        learning_rate: Adam's learning rate, which decays linearly to 0.
        discount: The discount factor, gamma, for one step.
        trace_decay: GAE's lambda.
        clip: The range by which the probability ratio is clipped.
        entropy: The weight of the entropy bonus.
        value_weight: The weight of the value loss.
        state_weight: The weight of the loss for predicting the privileged features.
        max_gradient: The global norm to which gradients are clipped.
    """

    synonyms: ClassVar[dict[str, str]] = {
        "num_envs": "worlds",
        "n_envs": "worlds",
        "num_steps": "horizon",
        "n_steps": "horizon",
        "rollout_length": "horizon",
        "unroll_length": "horizon",
        "num_minibatches": "minibatches",
        "n_minibatches": "minibatches",
        "update_epochs": "epochs",
        "n_epochs": "epochs",
        "num_epochs": "epochs",
        "lr": "learning_rate",
        "gamma": "discount",
        "gae_lambda": "trace_decay",
        "lambda": "trace_decay",
        "clip_coef": "clip",
        "clip_range": "clip",
        "clip_eps": "clip",
        "ent_coef": "entropy",
        "entropy_coef": "entropy",
        "vf_coef": "value_weight",
        "max_grad_norm": "max_gradient",
    }

    worlds: Annotated[int, Field(ge=1, le=2**24)] = 64
    horizon: Annotated[int, Field(ge=1, le=2**16)] = 32
    minibatches: Annotated[int, Field(ge=1)] = 4
    epochs: Annotated[int, Field(ge=1, le=1000)] = 2
    privileged: bool = False
    pixel_noise: Annotated[float, Field(ge=0, le=1)] = 0.0
    learning_rate: NonNegative = 1e-3
    discount: Fraction = 0.99
    trace_decay: Fraction = 0.95
    clip: Positive = 0.2
    entropy: NonNegative = 0.01
    value_weight: NonNegative = 0.5
    state_weight: NonNegative = 1.0
    max_gradient: Positive = 0.5

    @model_validator(mode="after")
    def _check_minibatches(self) -> Self:
        if self.horizon % self.minibatches:
            raise ValueError(f"horizon ({self.horizon}) must be a multiple of minibatches ({self.minibatches})")
        return self
