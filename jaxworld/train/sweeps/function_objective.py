"""A user's function as the objective of a sweep.

Beside each seed's folder `seed-0` are two files: `seed-0.reports.jsonl`, with the values reported so far, and
`seed-0.json`, with the function's result. A trial that is resumed skips the seeds that have a result.
"""

import copy
import json
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from jaxworld.errors import JaxworldValueError
from jaxworld.train.function_loader import load_function
from jaxworld.train.sweeps import records
from jaxworld.train.sweeps.attempt import Attempt
from jaxworld.train.sweeps.folder import Curve, Settings

_MAX_ABS_VALUE = 1e150  # its square is still finite, as the standard deviation and the plot need


class _StopTrial(BaseException):
    """Unwinds the user's function. It is not an `Exception`, so that the function's own handlers let it through."""


@dataclass(frozen=True)
class Trial:
    """The argument of a swept function: one seed of one trial.

    Attributes:
        number: The trial's number, from 0.
        settings: The value of each setting in [space] and [fixed], by name.
        seed: The seed for this call.
        folder: A folder for this seed alone. It is the same when the trial is resumed, so keep checkpoints there.
    """

    number: int
    settings: Settings
    seed: int
    folder: Path
    _report: Callable[[int, float], None] = field(repr=False)

    def report(self, step: int, value: Any) -> None:
        """Records an intermediate value, for pruning and for the plot.

        If the trial is pruned, this leaves your function by an exception that `except Exception` does not catch.

        Args:
            step: A whole number from 0, such as the epoch. Trials are compared at equal steps.
            value: A finite number.

        Raises:
            JaxworldValueError: If the step or the value is of the wrong kind.
        """
        if np.ndim(step) or np.asarray(step).dtype.kind not in "iu" or step < 0:
            raise JaxworldValueError(f"report(step, value) needs a whole step from 0 first, not {step!r:.80}")
        self._report(int(step), _check_value(value, f"the value reported at step {step}"))


TrialFunction = Callable[[Trial], Any]


@dataclass(frozen=True)
class FunctionObjective:
    """An `Objective` that calls a function once for each seed, one trial at a time.

    Attributes:
        function: The function, or its name, which each worker imports for itself.
        config_folder: The folder in which a name is looked for.
        fixed: The settings that every trial gets.
        seeds: The seeds of every trial. Only the first is used for pruning.
    """

    function: TrialFunction | str
    config_folder: Path
    fixed: Settings
    seeds: tuple[int, ...]
    group_size = 1

    def describe(self) -> dict[str, Any]:
        """Returns, as JSON, what must stay the same for the sweep to be resumed."""
        name = self.function if isinstance(self.function, str) else "a Python callable"
        return {"function": name, "fixed": self.fixed}

    def group_key(self, settings: Settings) -> Hashable:
        """Returns None, since trials are never grouped."""
        return None

    def run(self, attempts: Sequence[Attempt], on_progress: Callable[[], None]) -> None:
        """Runs the seeds of one attempt in turn, skipping those that already have a result."""
        (attempt,) = attempts
        values = []
        curves = []
        for seed in self.seeds:
            seed_path = attempt.folder.seed_path(attempt.number, seed)
            result_path = seed_path.with_suffix(".json")
            curve = _read_reports(_reports_path(seed_path))
            result = records.read(result_path, "value")
            if result is None:
                try:
                    value = self._call_function(attempt, seed, curve)
                except _StopTrial:
                    return
                if attempt.is_over:
                    return
                result = records.write_once(result_path, {"value": _check_value(value, "the function's result")})
            values.append(result["value"])
            curves.append(curve)
            attempt.fraction_done = len(values) / len(self.seeds)
            on_progress()
        attempt.complete(values, curves)

    def _call_function(self, attempt: Attempt, seed: int, curve: Curve) -> Any:
        """Calls the function for one seed, and adds what it reports to `curve`."""
        function = load_function(self.function, self.config_folder) if isinstance(self.function, str) else self.function
        seed_path = attempt.folder.seed_path(attempt.number, seed)
        seed_path.mkdir(exist_ok=True)

        def report(step: int, value: float) -> None:
            if attempt.is_over:
                raise _StopTrial
            curve[step] = value
            with _reports_path(seed_path).open("a") as file:
                file.write(f"\n[{step}, {value!r}]")  # the line break comes first, to end a line that a kill cut short
            if seed == self.seeds[0]:
                attempt.prune_if_behind([curve], step)
            if attempt.is_over:
                raise _StopTrial

        settings = copy.deepcopy(self.fixed | attempt.settings)
        return function(Trial(attempt.number, settings, seed, seed_path, report))


def _check_value(value: Any, description: str) -> float:
    """Returns a value as a float, or raises unless it is one finite number."""
    try:
        number = math.nan if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if math.isnan(number) or abs(number) >= _MAX_ABS_VALUE:
        raise JaxworldValueError(f"{description} must be one finite number, not {value!r:.80}")
    return number


def _reports_path(seed_path: Path) -> Path:
    return seed_path.with_suffix(".reports.jsonl")


def _read_reports(path: Path) -> Curve:
    """Returns what a seed has reported so far. A line that a kill cut short is skipped."""
    lines = path.read_bytes().splitlines() if path.exists() else []
    curve = {}
    for line in lines:
        try:
            step, value = json.loads(line)
        except ValueError:
            continue
        curve[step] = value
    return curve
