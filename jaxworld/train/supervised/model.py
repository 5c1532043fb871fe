"""What the supervised learner needs from a model."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Protocol

from jaxtyping import Array, Float, PRNGKeyArray

from jaxworld.train.supervised.data import Data
from jaxworld.worlds.spec import Table

Figures = dict[str, Float[Array, ""]]


class Model(Protocol):
    """A model's settings are the keys of a config's [model] table, over those of the preset that `size` names.

    One that goes on from another model has a `fingerprint` of that, so that a run cannot resume from a different one.
    Its settings list the keys that name such models as `checkpoint_keys`, which are read relative to the config.
    """

    Settings: ClassVar[type[Table]]
    presets: ClassVar[Mapping[str, Mapping[str, Any]]]  # "small" and "full"

    def __init__(self, settings: Any, data: Data) -> None: ...

    def examples(self, data: Data, batch: int, seed: int, start: int) -> Iterator[Any]:
        """Batches without end, as pytrees of arrays, after the first `start`. `data` may be the held-out set."""

    def init(self, key: PRNGKeyArray) -> Any:
        """The first weights. It runs under `jit`."""

    def loss(self, weights: Any, batch: Any, key: PRNGKeyArray) -> tuple[Float[Array, ""], Figures]:
        """With any other figures to log. It runs under `jit`."""

    def product(self, weights: Any) -> Any:
        """The stage, renderer or world that a run leaves."""
