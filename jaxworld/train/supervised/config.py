"""The tables of a training config that belong to supervised learning."""

from typing import Annotated

from pydantic import Field

from jaxworld.worlds.spec import Table

MAX_RECORDINGS = 4096


class DataTable(Table):
    """Each path is a recording, or a folder of them."""

    recordings: list[str] = Field(default=[], max_length=MAX_RECORDINGS)
    held_out: list[str] = Field(default=[], max_length=MAX_RECORDINGS)  # only measured on


class OptimiserTable(Table):
    """AdamW. The rate rises for the `warmup` share of the run, and then falls along a cosine."""

    muon: bool = False  # Muon for the matrices
    batch: Annotated[int, Field(ge=1, le=2**20)] = 256
    batches: Annotated[int, Field(ge=1, le=2**16)] = 100  # in an update, which gives one line of metrics
    learning_rate: Annotated[float, Field(ge=0)] = 2e-3
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.02
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    max_gradient: Annotated[float, Field(gt=0)] = 1.0
