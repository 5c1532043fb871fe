"""The [agent] table of a training config, and the keys that every learner of agents has in its own table."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from jaxworld.config.tables import Table
from jaxworld.learned.agent.actions import MAX_ACTIONS
from jaxworld.train.code_names import choice_or_code
from jaxworld.train.reward_shaping import RewardShapingTable

CNN_ENCODERS = ("nature", "impala")
ENCODERS = ("patches", *CNN_ENCODERS)

Fraction = Annotated[float, Field(ge=0, le=1)]
NonNegative = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
LayerSize = Annotated[int, Field(ge=1, le=8192)]
ActionRepeat = Annotated[int, Field(ge=1, le=1000)]


class AgentTable(Table):
    """The agent's observations, actions and network.

    Attributes:
        observe: "pixels" for RGB frames, "state" for a feature vector, or a function as "file.py:name".
        frames: The number of latest observations that the network sees (frame stacking).
        repeat: The action repeat: the number of ticks in a step.
        actions: The discrete actions, such as "move_forward+turn_left", "turn_left_right_delta=-5", or
            "none|attack + turn_left|turn_right" for four. By default: no button, then each button alone.
        buttons: Keys that are each held or not, independently (multi-binary).
        groups: Independent choices, each written as in "none|turn_left|turn_right" (multi-discrete).
        continuous: The largest magnitude of each continuous action, by the name of a delta, "yaw" or "pitch".
        encoder: The network for frames: non-overlapping patches, DQN's Nature CNN, or IMPALA's residual network. Or a
            Flax module as "file.py:name".
        patches: For the "patches" encoder, each layer's patch height, patch width and channels.
        hidden: The widths of the dense layers.
        recurrent: Whether the network has a GRU.
        precision: The dtype in which the encoder and the dense layers compute.
        final_repeat: The action repeat of the trained agent, if it is to differ from that in training.
        final_temperature: Divides the log probabilities of the trained agent.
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
        "frame_stack": "frames",
        "n_stack": "frames",
        "stack": "frames",
        "multi_binary": "buttons",
        "multi_discrete": "groups",
        "mouse": "continuous",
    }

    observe: Annotated[str, choice_or_code("pixels", "state")] = "pixels"
    frames: Annotated[int, Field(ge=1, le=64)] = 1
    repeat: ActionRepeat = 4
    actions: Annotated[list[str], Field(min_length=1, max_length=MAX_ACTIONS)] | None = None
    buttons: list[str] = Field(default=[], max_length=64)
    groups: list[str] = Field(default=[], max_length=64)
    continuous: dict[str, Positive] = Field(default={})
    encoder: Annotated[str, choice_or_code(*ENCODERS)] = "patches"
    patches: list[tuple[LayerSize, LayerSize, LayerSize]] = Field(default=[(4, 4, 32), (2, 2, 64)], max_length=8)
    hidden: list[LayerSize] = Field(default=[128], min_length=1, max_length=8)
    recurrent: bool = False
    precision: Literal["float32", "bfloat16"] = "float32"
    # A long action repeat and random actions help an agent to learn, but hinder it once it has.
    final_repeat: ActionRepeat | None = None
    final_temperature: Annotated[float, Field(ge=0.01, le=100)] = 1.0

    @model_validator(mode="after")
    def _check_encoder(self) -> Self:
        if self.observe == "state" and self.encoder in CNN_ENCODERS:
            raise ValueError(f'the {self.encoder} encoder takes frames, so it needs observe = "pixels"')
        if self.encoder != "patches" and self.patches != type(self).model_fields["patches"].default:
            raise ValueError(f"`patches` does nothing with the {self.encoder} encoder")
        return self


class AgentOptions(RewardShapingTable):
    """The keys that the table of every `AgentLearner` has. A subclass adds its own, as fields with defaults.

    The floats are traced, so runs that differ only in them share a compilation.

    Attributes:
        worlds: The number of parallel environments.
        horizon: The number of steps that each world takes between updates.
        minibatches: The number of minibatches in an epoch. It must divide `horizon`.
        epochs: The number of passes over each rollout.
        pixel_noise: In training, up to this share of each frame's pixels get random colours.
        learning_rate: Adam's learning rate, which decays linearly to 0.
        discount: The discount factor, gamma, for one step.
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
        "max_grad_norm": "max_gradient",
    }

    worlds: Annotated[int, Field(ge=1, le=2**24)] = 64
    horizon: Annotated[int, Field(ge=1, le=2**16)] = 32
    minibatches: Annotated[int, Field(ge=1)] = 4
    epochs: Annotated[int, Field(ge=1, le=1000)] = 2
    pixel_noise: Fraction = 0.0
    learning_rate: NonNegative = 1e-3
    discount: Fraction = 0.99
    max_gradient: Positive = 0.5

    @model_validator(mode="after")
    def _check_minibatches(self) -> Self:
        if self.horizon % self.minibatches:
            raise ValueError(f"horizon ({self.horizon}) must be a multiple of minibatches ({self.minibatches})")
        return self

    @classmethod
    def traced_keys(cls) -> list[str]:
        """Returns the keys whose values are floats."""
        return [name for name, field in cls.model_fields.items() if field.annotation is float]
