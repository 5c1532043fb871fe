"""The tables of a training config that belong to PPO."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from jaxworld.worlds.spec import Table

Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
Width = Annotated[int, Field(ge=1, le=8192)]
Repeat = Annotated[int, Field(ge=1, le=1000)]


class AgentTable(Table):
    """What the agent sees, what it can do, and its network."""

    observe: Literal["pixels", "state"] = "pixels"
    repeat: Repeat = 4
    actions: Annotated[list[str], Field(min_length=2, max_length=1024)] | None = None
    encoder: Literal["patches", "nature", "impala"] = "patches"
    patches: list[tuple[Width, Width, Width]] = Field(default=[(4, 4, 32), (2, 2, 64)], max_length=8)
    hidden: list[Width] = Field(default=[128], min_length=1, max_length=8)
    recurrent: bool = False
    precision: Literal["float32", "bfloat16"] = "float32"
    # Long steps and some chance help an agent to learn, and hinder it once it has.
    final_repeat: Repeat | None = None
    final_temperature: Annotated[float, Field(ge=0.01, le=100)] = 1.0

    @model_validator(mode="after")
    def _has_frames_to_encode(self) -> Self:
        if self.observe == "state" and self.encoder != "patches":
            raise ValueError(f'the {self.encoder} encoder takes frames, so it needs observe = "pixels"')
        if self.encoder != "patches" and self.patches != type(self).model_fields["patches"].default:
            raise ValueError(f"`patches` does nothing with the {self.encoder} encoder")
        return self


class PpoTable(Table):
    """The floats are traced, so runs that differ only in them share a compilation."""

    worlds: Annotated[int, Field(ge=1, le=2**24)] = 64
    horizon: Annotated[int, Field(ge=1, le=2**16)] = 32
    minibatches: Annotated[int, Field(ge=1)] = 4
    epochs: Annotated[int, Field(ge=1, le=1000)] = 2
    privileged: bool = False
    learning_rate: Weight = 1e-3
    discount: Share = 0.99
    trace_decay: Share = 0.95
    clip: Annotated[float, Field(gt=0)] = 0.2
    entropy: Weight = 0.01
    value_weight: Weight = 0.5
    state_weight: Weight = 1.0
    health_weight: Weight = 0.0
    max_gradient: Annotated[float, Field(gt=0)] = 0.5

    @model_validator(mode="after")
    def _divides(self) -> Self:
        if self.horizon % self.minibatches:
            raise ValueError(f"horizon ({self.horizon}) must be a multiple of minibatches ({self.minibatches})")
        return self
