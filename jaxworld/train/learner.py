"""What the training loop needs from a way of learning."""

from collections.abc import Sequence
from typing import Any, Protocol

Metrics = dict[str, float]  # NaN where an update has no figure, such as a return when no episode ended


class Learner(Protocol):
    """Built from one config for each run. Several runs share a compilation, so only their traced settings differ.

    A carry is all that one run needs to go on: weights, optimiser, worlds or data position, and key.
    """

    @property
    def steps_an_update(self) -> int: ...

    @property
    def fingerprint(self) -> str:
        """Of the world or the data."""

    def start(self) -> list[Any]:
        """Each run's first carry."""

    def like(self) -> Any:
        """A carry's shapes and shardings, to load one by."""

    def advance(self, carries: Sequence[Any]) -> tuple[list[Any], list[Metrics]]:
        """One update of every run, which uses up the carries that it is given. Equal carries give equal results."""

    def product(self, carry: Any) -> Any:
        """What a run leaves in `final`. It opens without `like`, and outlives the carry."""
