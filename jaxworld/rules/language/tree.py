"""A checked program. It holds only plain hashable values, and names its numbers instead of holding them."""

from collections.abc import Iterator
from typing import NamedTuple

LARGEST = 1e9  # of a number that is written or stored


class KindGroup(NamedTuple):
    """Some kinds, and the run of slots that covers their pools."""

    kinds: tuple[int, ...]
    start: int
    stop: int

    @property
    def slots(self) -> range:
        return range(self.start, self.stop)


class Term(NamedTuple):
    """An expression."""

    op: str
    args: tuple["Term", ...] = ()
    name: str = ""  # of a number, variable, field, event, button, set of tags or source of chance
    group: KindGroup | None = None  # what it counts or tests for, or what an entity can be

    @property
    def is_entity(self) -> bool:
        return self.op in ("self", "other", "player", "killer", "nearest", "kept")

    def walk(self) -> Iterator["Term"]:
        yield self
        for arg in self.args:
            yield from arg.walk()


NamedTerms = tuple[tuple[str, Term], ...]


class RuleEffect(NamedTuple):
    op: str
    target: Term | None = None  # the entity that it acts on
    name: str = ""  # the variable or field that it writes, or the set of tags that it goes to
    values: NamedTerms = ()
    site: str = ""  # names its source of chance and its queue
    # The rest is for spawns.
    group: KindGroup | None = None
    settings: NamedTerms = ()
    retry: bool = False
    copies: int = 1  # for each match, unless `values` has a count

    def terms(self) -> Iterator[Term]:
        for term in (self.target, *(term for _, term in self.values + self.settings)):
            if term is not None:
                yield from term.walk()


class Rule(NamedTuple):
    label: str
    effects: tuple[RuleEffect, ...]
    each: KindGroup | None = None
    other: KindGroup | None = None
    when: Term = Term("true")
    once: bool = False
    after: Term | None = None
    kept: NamedTerms = ()  # what a delayed rule notes when it is triggered
    slots: int = 16  # the least room for its matches that wait
    capped: bool = False  # further ones are dropped on purpose
