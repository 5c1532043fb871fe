"""An actor class with all that it inherits, in ZDoom's terms."""

import functools
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxworld.worlds.doom.actors.states import Labels
from jaxworld.worlds.formats.wad.decorate import Expression

Entry = dict[str, Any]  # the keys of a kind or a weapon, as a world file would give them


@dataclass(frozen=True)
class Blueprint:
    """One class. It refers to another, such as its drop or its projectile, by that class's lower-case name."""

    name: str  # as ZDoom spells it
    family: str  # the built-in behaviour that it inherits, such as "actor", "health" or "weapon"
    parent: "Blueprint | None" = None
    kind: Entry = field(default_factory=dict)  # the keys that its stock ancestor and its properties give directly
    weapon: Entry = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)  # its other properties, by lower-case name
    flags: frozenset[str] = frozenset()  # in lower case, without a prefix such as "inventory."
    labels: Labels = field(default_factory=dict)
    constants: Mapping[str, Expression] = field(default_factory=dict)
    is_stock: bool = False
    stock_kind: str | None = None  # the library's kind and weapon that a stock class is
    stock_weapon: str | None = None
    unsupported: tuple[str, ...] = ()

    def lineage(self) -> list["Blueprint"]:
        """Returns the class and then its ancestors, as far as a stock class."""
        lineage = [self]
        while parent := lineage[-1].parent:
            lineage.append(parent)
        return lineage

    def inherits_label(self, label: str) -> bool:
        """Returns whether a label has the states of the stock ancestor, whose clip and attack then apply unchanged."""
        return self.labels.get(label) is self.lineage()[-1].labels.get(label)


def snake_case(class_name: str) -> str:
    """Turns a class's name into one that rules can use: "CustomBFGBall" into "custom_bfg_ball"."""
    words = re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+", class_name)
    name = "_".join(words).lower()
    return name if name[:1].isalpha() else f"actor_{name}"


@functools.cache
def vocabulary() -> dict[str, Any]:
    """Returns the tables of vocabulary.toml."""
    return tomllib.loads(Path(__file__).with_name("vocabulary.toml").read_text(encoding="utf-8"))
