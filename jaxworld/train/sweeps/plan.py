"""Reads a sweep's config, and refuses what can be known to be wrong before any trial runs."""

import contextlib
import json
import operator
import os
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxworld.config.documents import Document, read_document
from jaxworld.config.files import find_file, read_text
from jaxworld.config.validation import build_model
from jaxworld.errors import JaxworldValueError
from jaxworld.storage.atomic import PathLike
from jaxworld.train.config import is_traced, read_config, split_key
from jaxworld.train.sweeps.attempt import Objective
from jaxworld.train.sweeps.config import CONFIG_VERSION, MAX_TRIALS, SweepTable
from jaxworld.train.sweeps.function_objective import Function, FunctionObjective, load_function
from jaxworld.train.sweeps.space import Dimension, Range, flatten, grid_size, read_space
from jaxworld.train.sweeps.training_objective import TrainingObjective, check_metric, check_space
from jaxworld.validation import MAX_SEED
from jaxworld.worlds.spec import Key

Source = PathLike | Mapping[str, Any]


@dataclass(frozen=True)
class Plan:
    table: SweepTable
    space: dict[str, Dimension]
    trials: int
    seeds: tuple[int, ...]
    metric: str
    objective: Objective

    def record(self) -> dict[str, Any]:
        """All that decides what a trial is and how it is judged."""
        space = {name: at.model_dump() if isinstance(at, Range) else at for name, at in self.space.items()}
        direction = "maximise" if self.table.maximises else "minimise"
        chosen = {"space": space, "seeds": self.seeds, "metric": self.metric, "direction": direction}
        return self.table.model_dump(include={"search", "seed", "prune"}) | chosen | self.objective.record()


def read_plan(source: Source, function: Function | None, call: Callable[..., Any] = operator.call) -> Plan:
    """`call(check, *arguments)` runs the checks that start JAX, wherever the trials will run."""
    document = read_document(source)
    if "space" not in document.tables and "world" in document.tables:
        raise JaxworldValueError(
            f'{document.name}: this is a training config. A sweep\'s config names one, as in train = "run.toml", '
            "and lists what to vary in [space]."
        )
    for name in ("space", "fixed"):
        if not isinstance(document.tables.get(name, {}), dict):
            raise JaxworldValueError(f"{document.where((name,))}: `{name}` must be a table")
        _check_plain(document.tables.get(name), (name,), document)
    table = build_model(SweepTable, document.tables, document.where, CONFIG_VERSION)
    if [table.train, table.function, function].count(None) != 2:
        raise JaxworldValueError(
            f'{document.name}: name exactly one thing to sweep: train = "run.toml", function = "file.py:name", '
            "or a function passed to sweep() in Python."
        )
    if isinstance(table.seeds, list) and len(set(table.seeds)) < len(table.seeds):
        raise JaxworldValueError(f"{document.where(('seeds',))}: `seeds` lists a seed twice")
    if table.train is not None:
        return _for_trainer(table, table.train, document, call)
    return _for_function(table, table.function if function is None else function, source, document)


def _for_trainer(table: SweepTable, train: str, document: Document, call: Callable[..., Any]) -> Plan:
    def known(name: str, key: Key) -> str:
        if (dotted := ".".join(map(str, split_key(name, document.where(key))))) == "seed":
            raise JaxworldValueError(
                f"{document.where(key)}: set the seeds with `seeds` at the top, as in seeds = [1, 2]"
            )
        return dotted

    swept = [(known(name, key), key, at) for name, key, at in read_space(table.space, document.where, is_traced)]
    fixed = [(known(name, key), key, at) for name, key, at in flatten(table.fixed, ("fixed",), lambda _: False)]
    places = _places([*swept, *fixed], document)
    # In a grid, trials that can share a compilation then follow each other.
    space = {name: at for name, _, at in sorted(swept, key=lambda entry: (is_traced(entry[0]), entry[0]))}
    trials, folder = _count(table, space, places, document), document.folder.absolute()
    metric = check_metric(table.metric or "return", document.where(("metric",)))
    base = read_config(find_file(train, document.folder, document.where(("train",))))
    values = {name: value for name, _, value in fixed}
    worlds = call(check_space, base, values, space, places, folder)
    seeds = _seeds(table, base.seed)
    group_size = max(1, table.together // len(seeds))
    objective = TrainingObjective(base, values, folder, worlds, seeds, metric, group_size)
    # The usual direction follows from the metric, however that was spelt.
    return Plan(table.model_copy(update={"metric": metric}), space, trials, seeds, metric, objective)


def _for_function(table: SweepTable, function: Any, source: Source, document: Document) -> Plan:
    written = {"space": table.space, "fixed": table.fixed} | _in_own_case(source, document)

    def where(key: Key) -> str:
        return document.where(tuple(part.lower() if isinstance(part, str) else part for part in key))

    swept = list(read_space(written["space"], where, lambda _: False))
    places = _places([*swept, *((name, ("fixed", name), None) for name in written["fixed"])], document)
    space = {name: at for name, _, at in sorted(swept, key=lambda entry: entry[0])}
    trials, home, seeds = _count(table, space, places, document), document.folder.absolute(), _seeds(table, 0)
    if isinstance(function, str):
        load_function(function, home, where(("function",)))
    elif not callable(function):
        raise JaxworldValueError(f"function must be callable, not {function!r:.80}")
    objective = FunctionObjective(function, home, written["fixed"], seeds)
    return Plan(table, space, trials, seeds, table.metric or "value", objective)


def _in_own_case(source: Source, document: Document) -> dict[str, Any]:
    """The reader puts keys in lower case, and a user's function knows its settings as they were typed."""
    with contextlib.suppress(ValueError, TypeError):
        tables = source if isinstance(source, Mapping) else tomllib.loads(read_text(Path(document.name)))
        own = {name.lower(): table for name, table in tables.items() if name.lower() in ("space", "fixed") and table}
        return json.loads(json.dumps(own, default=_as_json))
    return {}


def _as_json(value: Any) -> Any:
    if isinstance(value, os.PathLike | Mapping):
        return dict(value) if isinstance(value, Mapping) else os.fsdecode(value)
    return value.tolist() if hasattr(value, "tolist") else list(value)


def _check_plain(value: Any, key: Key, document: Document) -> None:
    """Settings are stored as JSON."""
    if isinstance(value, dict | list):
        for part, inner in value.items() if isinstance(value, dict) else enumerate(value):
            _check_plain(inner, (*key, part), document)
    elif not isinstance(value, str | int | None) and not (isinstance(value, float) and abs(value) < float("inf")):
        raise JaxworldValueError(
            f"{document.where(key)}: {'.'.join(part for part in key if isinstance(part, str))} cannot be "
            f"{value!s:.60}. Use finite numbers, text, true and false, and lists of them."
        )


def _places(entries: Iterable[tuple[str, Key, Any]], document: Document) -> dict[str, str]:
    places: dict[str, str] = {}
    for name, key, _ in entries:
        place = document.where(tuple(str(part).lower() for part in key))
        if name in places:
            raise JaxworldValueError(f"{place}: {name} is set twice, in [space] or [fixed]. Keep one.")
        places[name] = place
    return places


def _seeds(table: SweepTable, first: int) -> tuple[int, ...]:
    if isinstance(table.seeds, list):
        return tuple(table.seeds)
    return tuple((first + index) % (MAX_SEED + 1) for index in range(table.seeds))


def _count(table: SweepTable, space: dict[str, Dimension], places: dict[str, str], document: Document) -> int:
    if table.search != "grid":
        if table.trials is None:
            raise JaxworldValueError(
                f"{document.where(('search',))}: a {table.search} search needs `trials`, such as 20"
            )
        return table.trials
    for name, at in space.items():
        if isinstance(at, Range) and (at.log or not at.whole):
            raise JaxworldValueError(
                f'{places[name]}: a grid cannot cover the range of {name}. List its values, or set search = "tpe".'
            )
    if (size := grid_size(space)) > MAX_TRIALS:
        raise JaxworldValueError(
            f"{document.where(('space',))}: this grid has {f'{size:,}' if size < 10**12 else 'over a trillion'} "
            f'points; the limit is {MAX_TRIALS:,}. List fewer values, or set search = "random" and `trials`.'
        )
    if table.trials not in (None, size):
        raise JaxworldValueError(
            f"{document.where(('trials',))}: this grid has {size:,} points and runs them all. Leave out `trials`, "
            'or set search = "random" or "tpe".'
        )
    return size
