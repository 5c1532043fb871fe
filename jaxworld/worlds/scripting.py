"""A world file's spawns and rules, handed to the rule language."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from jaxworld.core.kinds import Kinds
from jaxworld.core.protocols import Stage
from jaxworld.worlds.levels import Level
from jaxworld.worlds.spec import Source


class Script(NamedTuple):
    numbers: dict[str, Any]  # becomes world.numbers
    opening: Any  # a pytree called as opening(world, state, key) -> state, or None
    stage: Stage | None


def kinds_named(source: Source, known: Collection[str]) -> tuple[set[str], set[str]]:
    """The kinds that the spawns and rules name, and those of them that rules spawn."""
    return {spawn.kind for spawn in source.spec.spawns}, set()


def build_script(
    source: Source, kinds: Kinds, levels: Sequence[Level], attributes: Mapping[str, int], events: Mapping[str, int]
) -> Script:
    """`attributes` and `events` say how many slots have each."""
    return Script({}, None, None)
