"""Reads a sweep's config into a plan, and refuses every mistake that can be found before a trial runs."""

import json
import math
import operator
import os
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxworld.config.documents import Document, read_document
from jaxworld.config.files import find_file, read_text
from jaxworld.config.tables import KeyPath
from jaxworld.config.validation import build_model
from jaxworld.errors import JaxworldError, JaxworldValueError, match_name
from jaxworld.storage.atomic import PathLike
from jaxworld.train.config import is_traced, read_config, split_key
from jaxworld.train.function_loader import load_function
from jaxworld.train.sweeps.attempt import Objective
from jaxworld.train.sweeps.config import CONFIG_VERSION, MAX_TRIALS, SweepTable
from jaxworld.train.sweeps.function_objective import FunctionObjective, TrialFunction
from jaxworld.train.sweeps.space import Entry, Range, SearchSpace, flatten_table, grid_size, read_space
from jaxworld.train.sweeps.training_objective import METRICS, TrainingObjective, check_space
from jaxworld.validation import MAX_SEED

ConfigSource = PathLike | Mapping[str, Any]

_SETTINGS_TABLES = ("space", "fixed")


@dataclass(frozen=True)
class SweepPlan:
    """A checked sweep config, with its defaults filled in. Every worker gets a copy."""

    table: SweepTable
    space: SearchSpace
    num_trials: int
    seeds: tuple[int, ...]
    metric: str
    objective: Objective

    def describe(self) -> dict[str, Any]:
        """Returns, as JSON, all that decides what a trial is and how it is scored."""
        space = {}
        for name, dimension in self.space.items():
            space[name] = dimension.model_dump() if isinstance(dimension, Range) else dimension
        return {
            **self.table.model_dump(include={"search", "seed", "prune"}),
            "space": space,
            "seeds": self.seeds,
            "metric": self.metric,
            "direction": "maximise" if self.table.maximises else "minimise",
            **self.objective.describe(),
        }


def read_plan(
    source: ConfigSource, function: TrialFunction | None, call: Callable[..., Any] = operator.call
) -> SweepPlan:
    """Reads and checks a sweep's config.

    Args:
        source: The path of a TOML file, or a mapping of the same shape.
        function: The function to sweep, unless the config names what to sweep.
        call: `call(check, *args)` runs the checks that start JAX, in a process where trials will run.
    """
    document = read_document(source)
    if "space" not in document.tables and "world" in document.tables:
        raise JaxworldValueError(
            f'{document.name}: this is a training config. A sweep\'s config names one, as in train = "run.toml", '
            "and lists what to vary in [space]."
        )
    for name in _SETTINGS_TABLES:
        if not isinstance(document.tables.get(name, {}), dict):
            raise JaxworldValueError(f"{document.where((name,))}: `{name}` must be a table")
        _check_is_json(document.tables.get(name), (name,), document)
    table = build_model(SweepTable, document.tables, document.where, CONFIG_VERSION)

    targets = [target for target in (table.train, table.function, function) if target is not None]
    if len(targets) != 1:
        raise JaxworldValueError(
            f'{document.name}: name exactly one thing to sweep: train = "run.toml", function = "file.py:name", '
            "or a function passed to sweep() in Python."
        )
    if isinstance(table.seeds, list) and len(set(table.seeds)) < len(table.seeds):
        raise JaxworldValueError(f"{document.where(('seeds',))}: `seeds` lists a seed twice")
    if table.train is not None:
        return _plan_training_sweep(table, table.train, document, call)
    return _plan_function_sweep(table, targets[0], source, document)


def _plan_training_sweep(table: SweepTable, train: str, document: Document, call: Callable[..., Any]) -> SweepPlan:
    swept = [_as_config_key(entry, document) for entry in read_space(table.space, document.where, is_traced)]
    fixed = [_as_config_key(entry, document) for entry in flatten_table(table.fixed, ("fixed",))]
    places = _locate_settings([*swept, *fixed], document)
    # Traced settings come last and so vary fastest. In a grid, trials that can share a compilation are then adjacent.
    swept.sort(key=lambda entry: (is_traced(entry.name), entry.name))
    space = {entry.name: entry.value for entry in swept}
    fixed_settings = {entry.name: entry.value for entry in fixed}
    num_trials = _count_trials(table, space, places, document)

    config_folder = document.folder.absolute()
    base_config = read_config(find_file(train, document.folder, document.where(("train",))))
    metric = table.metric or "return"
    if not base_config.has_user_learner:  # which may log anything
        metric = match_name(metric, METRICS, "metric", document.where(("metric",)))
    fingerprints = call(check_space, base_config, fixed_settings, space, places, config_folder)
    seeds = _list_seeds(table, first=base_config.seed)
    objective = TrainingObjective(
        base_config=base_config,
        fixed=fixed_settings,
        config_folder=config_folder,
        fingerprints=fingerprints,
        seeds=seeds,
        metric=metric,
        group_size=max(1, table.together // len(seeds)),
    )
    # The default direction follows from the metric, so the table needs the metric's exact spelling.
    return SweepPlan(table.model_copy(update={"metric": metric}), space, num_trials, seeds, metric, objective)


def _as_config_key(entry: Entry, document: Document) -> Entry:
    """Checks that an entry names a key of a training config, and returns it with that key's exact spelling."""
    place = document.where(entry.key)
    dotted_key = ".".join(map(str, split_key(entry.name, place)))
    if dotted_key == "seed":
        raise JaxworldValueError(f"{place}: set the seeds with `seeds` at the top, as in seeds = [1, 2]")
    return entry._replace(name=dotted_key)


def _plan_function_sweep(table: SweepTable, function: Any, source: ConfigSource, document: Document) -> SweepPlan:
    tables = {"space": table.space, "fixed": table.fixed} | _read_with_original_case(source, document)

    def where(key: KeyPath) -> str:
        return document.where(tuple(part.lower() if isinstance(part, str) else part for part in key))

    swept = list(read_space(tables["space"], where, is_float=lambda _: False))
    fixed = [Entry(name, ("fixed", name), value) for name, value in tables["fixed"].items()]
    places = _locate_settings([*swept, *fixed], document)
    swept.sort(key=lambda entry: entry.name)
    space = {entry.name: entry.value for entry in swept}
    num_trials = _count_trials(table, space, places, document)

    config_folder = document.folder.absolute()
    if isinstance(function, str):
        load_function(function, config_folder, where(("function",)))  # only to fail now, rather than in every trial
    elif not callable(function):
        raise JaxworldValueError(f"function must be callable, not {function!r:.80}")
    seeds = _list_seeds(table, first=0)
    objective = FunctionObjective(function, config_folder, tables["fixed"], seeds)
    return SweepPlan(table, space, num_trials, seeds, table.metric or "value", objective)


def _read_with_original_case(source: ConfigSource, document: Document) -> dict[str, Any]:
    """Reads [space] and [fixed] again, with their keys as they were typed. Returns nothing if that fails.

    `read_document` puts keys in lower case, but a user's function looks its settings up by their original names.
    """
    try:
        tables = source if isinstance(source, Mapping) else tomllib.loads(read_text(Path(document.name)))
        settings = {name.lower(): table for name, table in tables.items() if name.lower() in _SETTINGS_TABLES and table}
        return json.loads(json.dumps(settings, default=_to_json))
    except JaxworldError:
        raise
    except (ValueError, TypeError):
        return {}


def _to_json(value: Any) -> Any:
    """Converts a value of a Python mapping that `json` cannot serialise by itself."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return value.tolist() if hasattr(value, "tolist") else list(value)


def _check_is_json(value: Any, key: KeyPath, document: Document) -> None:
    """Raises unless a value can be stored as JSON, as settings are."""
    if isinstance(value, dict | list):
        children = value.items() if isinstance(value, dict) else enumerate(value)
        for part, child in children:
            _check_is_json(child, (*key, part), document)
        return
    is_finite_float = isinstance(value, float) and math.isfinite(value)
    if not is_finite_float and not isinstance(value, str | int | None):
        name = ".".join(part for part in key if isinstance(part, str))
        raise JaxworldValueError(
            f"{document.where(key)}: {name} cannot be {value!s:.60}. "
            "Use finite numbers, text, true and false, and lists of them."
        )


def _locate_settings(entries: Iterable[Entry], document: Document) -> dict[str, str]:
    """Returns the file and line of each setting, by name. Raises if one is set twice."""
    places: dict[str, str] = {}
    for entry in entries:
        place = document.where(tuple(str(part).lower() for part in entry.key))
        if entry.name in places:
            raise JaxworldValueError(f"{place}: {entry.name} is set twice, in [space] or [fixed]. Keep one.")
        places[entry.name] = place
    return places


def _list_seeds(table: SweepTable, first: int) -> tuple[int, ...]:
    """Returns the seeds that the config lists, or if it gives a count, that many consecutive ones from `first`."""
    if isinstance(table.seeds, list):
        return tuple(table.seeds)
    return tuple((first + index) % (MAX_SEED + 1) for index in range(table.seeds))


def _count_trials(table: SweepTable, space: SearchSpace, places: dict[str, str], document: Document) -> int:
    """Returns the config's `trials`, or the size of the grid."""
    if not space and (table.search != "grid" or table.trials not in (None, 1)):
        raise JaxworldValueError(
            f"{document.where(('trials',))}: without a [space] there is one trial, so leave out `search` and `trials`. "
            "To repeat it, set `seeds`."
        )
    if table.search != "grid":
        if table.trials is None:
            raise JaxworldValueError(
                f"{document.where(('search',))}: a {table.search} search needs `trials`, such as 20"
            )
        return table.trials

    for name, dimension in space.items():
        if isinstance(dimension, Range) and (dimension.log or not dimension.whole):
            raise JaxworldValueError(
                f'{places[name]}: a grid cannot cover the range of {name}. List its values, or set search = "tpe".'
            )
    size = grid_size(space)
    if size > MAX_TRIALS:
        size_text = f"{size:,}" if size < 10**12 else "over a trillion"
        raise JaxworldValueError(
            f"{document.where(('space',))}: this grid has {size_text} points; the limit is {MAX_TRIALS:,}. "
            'List fewer values, or set search = "random" and `trials`.'
        )
    if table.trials not in (None, size):
        raise JaxworldValueError(
            f"{document.where(('trials',))}: this grid has {size:,} points and runs them all. Leave out `trials`, "
            'or set search = "random" or "tpe".'
        )
    return size
