"""A checked program. It holds only plain hashable values, and names its numbers instead of holding them.

MERGED: Splits a delayed rule into what is read when it is triggered and what is read when it runs."""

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


def keep_values(rule: Rule) -> Rule:
    """Whatever the effects ask about `self` or `other` moves to `kept`, and they read it from there."""
    kept: dict[Term, str] = {}

    def split(term: Term) -> Term:
        about_entities = term.is_entity or any(arg.is_entity for arg in term.args)
        if about_entities and any(part.op in ("self", "other") for part in term.walk()):
            name = kept.setdefault(term, str(len(kept)))
            return Term("kept", name=name, group=term.group) if term.is_entity else Term("local", name=name)
        return term._replace(args=tuple(map(split, term.args)))

    def split_all(terms: NamedTerms) -> NamedTerms:
        return tuple((name, split(term)) for name, term in terms)

    effects = tuple(
        effect._replace(
            target=effect.target and split(effect.target),
            values=split_all(effect.values),
            settings=split_all(effect.settings),
        )
        for effect in rule.effects
    )
    return rule._replace(effects=effects, kept=tuple((name, term) for term, name in kept.items()))
