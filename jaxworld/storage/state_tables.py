"""A state, or a batch of them, as tables in HTML."""

import gc
import html
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from jaxworld.core.state import State
from jaxworld.core.world import World

MAX_ROWS = 32  # entities of one state, or states of a batch
MAX_NAMED = 12  # columns of variables, and of attributes
_LONGEST_NAME = 40


def state_tables(state: State) -> str:
    lead = np.shape(state.tick)
    count = math.prod(lead)
    places = np.array(list(itertools.islice(np.ndindex(lead), MAX_ROWS)), int).reshape(min(count, MAX_ROWS), len(lead))
    # Cut before it is copied, since a batch can be large and on a device.
    wanted = state.replace(key=None, terrain=None, memory={}, events={})
    first = jax.tree.map(lambda field: np.asarray(field[tuple(places.T)] if lead else field[None]), wanted)
    episodes = _episodes(first)
    cut = _cut(len(state.variables), MAX_NAMED, "variables")
    if not lead:
        return _table("State", episodes, cut) + _entities(jax.tree.map(lambda field: field[0], first))
    entities = first.entities
    columns = [("index", places), *episodes, ("entities", entities.active.sum(axis=1))]
    player = [*_pose(entities.position[:, 0], entities.yaw[:, 0]), ("health", entities.health[:, 0])]
    title = f"States of shape {list(lead)}, each with its first player"
    return _table(title, columns + player, _cut(count, MAX_ROWS, "states") + cut)


def _episodes(states: State) -> list[tuple[str, Any]]:
    fields = ("level", "tick", "reward", "terminated", "truncated", "overflow")
    return [(name, getattr(states, name)) for name in fields] + list(states.variables.items())[:MAX_NAMED]


def _pose(position: Any, yaw: Any) -> list[tuple[str, Any]]:
    return [*zip("xyz", position.T, strict=True), ("yaw", yaw)]


def _entities(state: State) -> str:
    entities, names = state.entities, _kind_names(state)
    active = np.flatnonzero(entities.active)
    slots = active[:MAX_ROWS]
    kinds = [names[kind] if 0 <= kind < len(names) else kind for kind in entities.kind[slots]]
    columns = [("slot", slots), ("id", entities.id[slots]), ("kind", kinds)]
    columns += [*_pose(entities.position[slots], entities.yaw[slots]), ("health", entities.health[slots])]
    # Most attributes are timers at rest, which would crowd out the others.
    attributes = [
        (name, values) for name, values in entities.attributes.items() if values[slots[slots < len(values)]].any()
    ]
    for name, values in attributes[:MAX_NAMED]:
        columns.append((name, [values[slot] if slot < len(values) else "" for slot in slots]))
    cut = _cut(len(active), MAX_ROWS, "entities") + _cut(len(attributes), MAX_NAMED, "attributes")
    return _table("Active entities, with the attributes that are not 0", columns, cut)


def _kind_names(state: State) -> tuple[str, ...]:
    """A state has only its kinds' numbers and no reference to its world, so that is sought among the live objects."""
    worlds = (one for one in gc.get_objects() if type(one) is World and vars(one).get("origin") == state.fingerprint)
    return next((world.kinds.names for world in worlds if hasattr(world.kinds, "names")), ())


def _cut(count: int, most: int, what: str) -> list[str]:
    return [f"the first {most} of {count:,} {what}"] if count > most else []


def _table(title: str, columns: Sequence[tuple[str, Any]], cut: list[str]) -> str:
    def row(tag: str, cells: Iterable[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(_text(cell))}</{tag}>" for cell in cells) + "</tr>"

    names, values = zip(*columns, strict=True)
    body = "".join(row("td", cells) for cells in zip(*values, strict=True))
    caption = f'<caption style="caption-side: top; text-align: left">{"; ".join([title, *cut])}</caption>'
    return f"<table>{caption}<thead>{row('th', names)}</thead><tbody>{body}</tbody></table>"


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value if len(value) <= _LONGEST_NAME else value[:_LONGEST_NAME] + "..."
    if np.ndim(value):
        return ", ".join(map(_text, value))
    number = np.asarray(value).item()
    return f"{number + 0:.5g}" if isinstance(number, float) else str(number)
