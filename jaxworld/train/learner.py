"""The protocol between the training loop and a learning algorithm."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

# An update's metrics by name. One that has no value in this update is NaN, as the return is when no episode ended.
Metrics = dict[str, float]


class Learner(Protocol):
    """A learning algorithm that advances one run, or several together.

    Its class is called with a list of `TrainConfig`s, one for each run. A user's learner gets configs that differ
    only in their `seed`. Those of a built-in learner may differ in any traced key.

    A run's carry is a pytree of all that it needs to continue: the weights, the optimiser's state, the worlds or the
    position in the data, and the random key. The loop checkpoints it without looking inside.
    """

    @property
    def steps_per_update(self) -> int:
        """The number of steps, or training examples, that one update counts for."""

    @property
    def fingerprint(self) -> str:
        """A hash of the world or the data. A run cannot be resumed if it has changed."""

    def init_carries(self) -> list[Any]:
        """Returns each run's carry before its first update."""

    def abstract_carry(self) -> Any:
        """Returns the shapes, dtypes and shardings of a carry, for loading a checkpoint."""

    def update(self, carries: Sequence[Any]) -> tuple[list[Any], list[Metrics]]:
        """Runs one update of every run, and returns each run's new carry and metrics.

        A metric named "loss" that is not finite stops its run. The call may donate the carries that it is given. Equal
        carries must give equal results, or a resumed run would differ from an uninterrupted one.
        """

    def export_model(self, carry: Any) -> Any:
        """Returns the trained model, which a run saves as `final`.

        It must open with `jw.load` without `like`, and must stay valid after the carry is donated.
        """


@runtime_checkable
class NestingLearner(Learner, Protocol):
    """A learner whose updates are long, and consist of further runs that it keeps inside its run's folder.

    Those runs save themselves, so the loop lets a signal through at once, and checkpoints after every update.
    """

    def use_folders(self, folders: Sequence[Path]) -> None:
        """Takes each run's folder, once that is locked."""
