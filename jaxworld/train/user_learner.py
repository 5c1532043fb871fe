"""Loads the learner that a config names as "file.py:name", and holds it to the `Learner` protocol."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxworld.errors import JaxworldError, JaxworldValueError, join_names
from jaxworld.learned.agent.observations import describe_spec, observation_spec
from jaxworld.rollouts.user_functions import report_failures
from jaxworld.storage.checkpoints.serialise import serialise_tree
from jaxworld.train.code_names import short_code_name
from jaxworld.train.config import TrainConfig
from jaxworld.train.digests import add_digests
from jaxworld.train.function_loader import load_function, source_digest
from jaxworld.train.learner import Learner, Metrics
from jaxworld.train.metrics import PROGRESS_KEYS

_MEMBERS = ("steps_per_update", "fingerprint", "init_carries", "abstract_carry", "update", "export_model")


class UserLearner:
    """A user's learner, whose failures and wrong results are reported with its name.

    Making it also makes and checks the first carries, so that most mistakes show before a run's folder exists.
    """

    def __init__(self, configs: Sequence[TrainConfig]) -> None:
        name = configs[0].learner
        self._what = f"the learner {short_code_name(name)}"
        self._num_runs = len(configs)
        learner_class = load_function(name, where=configs[0].where("learner"))
        with report_failures(self._what):
            self._learner: Learner = learner_class(configs)
            if missing := [member for member in _MEMBERS if not hasattr(self._learner, member)]:
                raise JaxworldValueError(f"{self._what} lacks {join_names(missing)}. See jaxworld.train.Learner.")
        steps = self._learner.steps_per_update
        if not isinstance(steps, numbers.Integral) or steps < 1:
            raise JaxworldValueError(f"{self._what} must have a whole `steps_per_update` from 1, not {steps!r:.60}")
        self.steps_per_update = int(steps)
        self.fingerprint = add_digests(str(self._learner.fingerprint), {"learner": source_digest(name)})

        self._carry_spec = _carry_spec(self.abstract_carry())
        first_carry = self.init_carries()[0]
        for what, tree in (("carry", first_carry), ("model", self.export_model(first_carry))):
            try:
                serialise_tree(tree)
            except JaxworldError as error:
                raise error.with_prefix(f"{self._what} has a {what} that cannot be saved") from None

    def init_carries(self) -> list[Any]:
        """Returns each run's carry before its first update."""
        with report_failures(self._what):
            carries = self._learner.init_carries()
        return self._check_carries(carries, "init_carries")

    def abstract_carry(self) -> Any:
        """Returns the shapes and dtypes of a carry."""
        with report_failures(self._what):
            return self._learner.abstract_carry()

    def update(self, carries: Sequence[Any]) -> tuple[list[Any], list[Metrics]]:
        """Runs one update of every run."""
        with report_failures(self._what):
            result = self._learner.update(carries)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise JaxworldValueError(f"{self._what}: update must return (carries, metrics), not {result!r:.60}")
        self._check_one_for_each_run(result[1], "update", "dict of metrics")
        return self._check_carries(result[0], "update"), [self._check_metrics(metrics) for metrics in result[1]]

    def export_model(self, carry: Any) -> Any:
        """Returns the trained model."""
        with report_failures(self._what):
            return self._learner.export_model(carry)

    def _check_one_for_each_run(self, values: Any, method: str, noun: str) -> None:
        if not isinstance(values, list) or len(values) != self._num_runs:
            raise JaxworldValueError(
                f"{self._what}: {method} must return a list with a {noun} for each of the {self._num_runs} configs "
                f"that the learner was given, not {values!r:.60}"
            )

    def _check_carries(self, carries: Any, method: str) -> list[Any]:
        """A carry that differs from the abstract one could be saved, but never loaded."""
        self._check_one_for_each_run(carries, method, "carry")
        for carry in carries:
            spec = _carry_spec(carry)
            if spec != self._carry_spec:
                raise JaxworldValueError(
                    f"{self._what}: {method} returned a carry with {describe_spec(tuple(spec - self._carry_spec))}, "
                    f"where abstract_carry has {describe_spec(tuple(self._carry_spec - spec))}"
                )
        return carries

    def _check_metrics(self, metrics: Any) -> Metrics:
        if not isinstance(metrics, Mapping):
            raise JaxworldValueError(f"{self._what}: a run's metrics must be a dict, not {metrics!r:.60}")
        for name, value in metrics.items():
            if not isinstance(name, str) or name in PROGRESS_KEYS:
                raise JaxworldValueError(f"{self._what}: a metric cannot be called {name!r}")
            is_numeric = isinstance(value, numbers.Real | np.generic | np.ndarray | jax.Array)
            if not is_numeric or np.ndim(value):
                raise JaxworldValueError(f"{self._what}: the metric {name!r} must be one number, not {value!r:.60}")
        return {name: float(value) for name, value in metrics.items()}


def _carry_spec(carry: Any) -> set[tuple[str, tuple[int, ...], str]]:
    """Returns the path, shape and dtype of each leaf. Text may change its length, so it counts as one byte."""
    return set(
        observation_spec(jax.tree.map(lambda leaf: np.uint8(0) if isinstance(leaf, str | bytes) else leaf, carry))
    )
