"""The `[data]` and `[optimiser]` tables of a training config, and the base class of every `[model]` table."""

from typing import Annotated, ClassVar

from pydantic import Field

from jaxworld.config.tables import Table

MAX_RECORDINGS = 4096


class DataTable(Table):
    """The recordings of a run. Each path is a recording, or a folder of recordings.

    Attributes:
        recordings: The training set.
        held_out: The validation set, on which the loss is only measured.
    """

    recordings: list[str] = Field(default=[], max_length=MAX_RECORDINGS)
    held_out: list[str] = Field(default=[], max_length=MAX_RECORDINGS)

    synonyms: ClassVar[dict[str, str]] = {
        "dataset": "recordings",
        "path": "recordings",
        "paths": "recordings",
        "train": "recordings",
        "eval": "held_out",
        "test": "held_out",
        "val": "held_out",
        "validation": "held_out",
    }


class OptimiserTable(Table):
    """The optimiser: AdamW with a linear warmup and a cosine decay of the learning rate.

    Attributes:
        muon: Whether to use Muon for the matrices.
        batch: The examples in one gradient step.
        batches: The gradient steps in one update, which gives one line of metrics.
        learning_rate: The peak learning rate.
        warmup: The fraction of the run over which the learning rate rises.
        weight_decay: The decoupled weight decay.
        max_gradient: The global norm to which gradients are clipped.
    """

    muon: bool = False
    batch: Annotated[int, Field(ge=1, le=2**20)] = 256
    batches: Annotated[int, Field(ge=1, le=2**16)] = 100
    learning_rate: Annotated[float, Field(ge=0)] = 2e-3
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.02
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    max_gradient: Annotated[float, Field(gt=0)] = 1.0

    synonyms: ClassVar[dict[str, str]] = {
        "batch_size": "batch",
        "log_every": "batches",
        "logging_steps": "batches",
        "steps_per_epoch": "batches",
        "lr": "learning_rate",
        "warmup_ratio": "warmup",
        "wd": "weight_decay",
        "clip_norm": "max_gradient",
        "grad_clip": "max_gradient",
        "gradient_clip_val": "max_gradient",
        "max_grad_norm": "max_gradient",
    }


class ModelSettings(Table):
    """The base class of the settings in a `[model]` table. Most models have a `width` and a `depth`."""

    synonyms: ClassVar[dict[str, str]] = {
        "d_model": "width",
        "hidden_dim": "width",
        "hidden_size": "width",
        "n_layers": "depth",
        "num_layers": "depth",
    }
