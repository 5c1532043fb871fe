"""A user's function as the objective."""

import copy
import importlib
import importlib.util
import json
import math
import os
import sys
import traceback
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from jaxworld.config.files import find_file
from jaxworld.errors import JaxworldValueError, suggestion
from jaxworld.train.sweeps import records
from jaxworld.train.sweeps.attempt import Attempt
from jaxworld.train.sweeps.folder import Curve, Settings

_LARGEST_VALUE = 1e150  # whose square is still finite, as a spread and a plot need


class _Stop(BaseException):
    """Not an Exception, so that the function's own handlers let it through."""


@dataclass(frozen=True)
class Trial:
    """What a swept function is given: one seed of one setting."""

    number: int
    settings: Settings
    seed: int
    folder: Path  # its own, and the same again after a kill
    _report: Callable[[int, float], None] = field(repr=False)

    def report(self, step: int, value: Any) -> None:
        """Records a value on the way. If the trial is pruned, this leaves the function by an exception."""
        if np.ndim(step) or np.asarray(step).dtype.kind not in "iu" or step < 0:
            raise JaxworldValueError(f"report(step, value) needs a whole step from 0 first, not {step!r:.80}")
        self._report(int(step), _as_value(value, f"the value reported at step {step}"))


Function = Callable[[Trial], Any]


@dataclass(frozen=True)
class FunctionObjective:
    function: Function | str  # a name is loaded where it runs
    home: Path  # where a name is looked for
    fixed: Settings
    seeds: tuple[int, ...]
    group_size = 1

    def record(self) -> dict[str, Any]:
        name = self.function if isinstance(self.function, str) else "a Python callable"
        return {"function": name, "fixed": self.fixed}

    def family(self, settings: Settings) -> Hashable:
        return None

    def run(self, attempts: Sequence[Attempt], tick: Callable[[], None]) -> None:
        (attempt,) = attempts
        values, curves = [], []
        for seed in self.seeds:
            stem = attempt.folder.run(attempt.number, seed)
            curves.append(_read_reports(stem.with_suffix(".reports.jsonl")))
            if (done := records.read(stem.with_suffix(".json"), "value")) is None:
                try:
                    value = self._call(attempt, seed, curves[-1])
                except _Stop:
                    return
                if attempt.is_over:
                    return
                done = records.publish(stem.with_suffix(".json"), {"value": _as_value(value, "the function's result")})
            values.append(done["value"])
            attempt.share_done = len(values) / len(self.seeds)
            tick()
        attempt.complete(values, curves)

    def _call(self, attempt: Attempt, seed: int, curve: Curve) -> Any:
        function = load_function(self.function, self.home) if isinstance(self.function, str) else self.function
        folder = attempt.folder.run(attempt.number, seed)
        folder.mkdir(exist_ok=True)

        def report(step: int, value: float) -> None:
            if not attempt.is_over:
                curve[step] = value
                with folder.with_suffix(".reports.jsonl").open("a") as file:
                    file.write(f"\n[{step}, {value!r}]")  # the line break first, to end a line that a kill cut short
                if seed == self.seeds[0]:
                    attempt.judge([curve], step)
            if attempt.is_over:
                raise _Stop

        return function(Trial(attempt.number, copy.deepcopy(self.fixed | attempt.settings), seed, folder, report))


def load_function(name: str, home: Path, where: str = "") -> Function:
    """The function called `module:function` or `file.py:function`."""
    lead = f"{where}: " if where else ""
    source, _, attribute = name.rpartition(":")
    if not source or not attribute.isidentifier():
        raise JaxworldValueError(
            f'{lead}write the function as "file.py:function" or "module:function", not {name!r:.80}'
        )
    path = find_file(source, home, where).resolve() if source.lower().endswith(".py") else None
    # As for a script, its neighbours can be imported.
    if (neighbours := str(path.parent if path else home)) not in sys.path:
        sys.path.append(neighbours)
    try:
        module = _import_file(path) if path else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        lines = [at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == os.fspath(path or "")]
        place = f" at line {lines[-1]}" if lines else ""
        raise JaxworldValueError(f"{lead}importing {source} failed{place}: {type(error).__name__}: {error}") from error
    if not callable(function := getattr(module, attribute, None)):
        known = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise JaxworldValueError(f"{lead}{source} has no function {attribute!r}. {suggestion(attribute, known)}")
    return function


def _import_file(path: Path) -> ModuleType:
    """Under its own name if that is free, so that processes which it starts can import it too."""
    name = path.stem
    rival = importlib.util.find_spec(name) if name.isidentifier() else None
    if rival is None or rival.origin != str(path):
        name = "swept_" + os.fsencode(path).hex()
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _as_value(value: Any, what: str) -> float:
    try:
        number = math.nan if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not abs(number) < _LARGEST_VALUE:
        raise JaxworldValueError(f"{what} must be one finite number, not {value!r:.80}")
    return number


def _read_reports(path: Path) -> Curve:
    curve = {}
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            step, value = json.loads(line)
        except ValueError:
            continue
        curve[step] = value
    return curve
