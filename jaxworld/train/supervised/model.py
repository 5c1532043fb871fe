"""The protocol between the supervised learner and a model."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Protocol

from jaxtyping import Array, Float, PRNGKeyArray

from jaxworld.train.supervised.config import ModelSettings
from jaxworld.train.supervised.data import Dataset

BatchMetrics = dict[str, Float[Array, ""]]


class Model(Protocol):
    """How to train one kind of network: its settings, its batches, its initial weights and its loss.

    A model that fine-tunes another has two more members. Its `fingerprint` is a hash of the base model, so that a run
    cannot resume with a different one. Its settings' `checkpoint_keys` lists the keys that name base models, whose
    paths are relative to the config.

    Attributes:
        Settings: The class that validates the config's `[model]` table.
        presets: The default settings for `size = "small"` and for `size = "full"`, which the table overrides.
    """

    Settings: ClassVar[type[ModelSettings]]
    presets: ClassVar[Mapping[str, Mapping[str, Any]]]

    def __init__(self, settings: Any, data: Dataset) -> None:
        """Checks the training set, and fits whatever needs no gradient descent, such as normalisation statistics."""

    def batches(self, data: Dataset, batch_size: int, seed: int, start: int) -> Iterator[Any]:
        """Yields batches without end, as pytrees of arrays.

        Args:
            data: The training set, or the held-out set.
            batch_size: The examples in a batch.
            seed: The run's seed.
            start: The number of batches to skip, when a run resumes.
        """

    def init(self, key: PRNGKeyArray) -> Any:
        """Returns the initial weights. It runs under `jit`."""

    def loss(self, weights: Any, batch: Any, key: PRNGKeyArray) -> tuple[Float[Array, ""], BatchMetrics]:
        """Returns the loss, and any other metrics to log. It runs under `jit`."""

    def export(self, weights: Any) -> Any:
        """Returns the stage, renderer or other object that a run saves, with these weights."""
