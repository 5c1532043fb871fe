"""The intermediate representation of compiled rules.

It consists of plain hashable values, so it can be a static field of a stage. A number appears only by name and has its
value in `world.numbers`, so changing one compiles nothing. Checkpoints store the field names and the `op` strings.
"""

from collections.abc import Iterator
from typing import NamedTuple

MAX_NUMBER = 1e9  # the largest magnitude of a literal, and of a number that a rule stores in the state

_ENTITY_OPS = ("self", "other", "player", "killer", "nearest", "kept")


class KindGroup(NamedTuple):
    """A set of kinds, with the range of entity slots that covers their pools."""

    kinds: tuple[int, ...]
    start: int
    stop: int

    @property
    def slots(self) -> range:
        """The slots in which an entity of these kinds can be."""
        return range(self.start, self.stop)


class Term(NamedTuple):
    """A node of an expression tree.

    Attributes:
        op: An operator such as "+", the name of a built-in function, or a leaf such as "number", "variable" or "self".
            "local" reads a `let` or a captured number, and "kept" reads a captured entity.
        args: The operands.
        name: The number, variable, field, event, button, tag set or random draw that the node refers to.
        group: The kinds that the node counts or tests for. For an entity, the kinds that it can be.
    """

    op: str
    args: tuple["Term", ...] = ()
    name: str = ""
    group: KindGroup | None = None

    @property
    def is_entity(self) -> bool:
        """Whether its value is an entity, and not a number or a boolean."""
        return self.op in _ENTITY_OPS

    def walk(self) -> Iterator["Term"]:
        """Yields this node and all the nodes under it."""
        yield self
        for arg in self.args:
            yield from arg.walk()


NamedTerms = tuple[tuple[str, Term], ...]  # a mapping that can be hashed


class RuleEffect(NamedTuple):
    """One statement of a rule's `then`.

    Attributes:
        op: "set", "add", "let" or the name of a built-in effect.
        target: The entity that it acts on, if any.
        name: The variable or field that it writes, or the tag set that it places at or activates.
        values: Its numeric arguments.
        site: A unique name for this call, which seeds its random draws and names its retry queue.
        group: For a spawn, the one kind to spawn.
        settings: For a spawn, the initial health and attributes.
        retry: For a spawn, whether it waits and tries again when its place is blocked.
        copies: For a spawn, how many entities each match makes, unless `values` has a count.
    """

    op: str
    target: Term | None = None
    name: str = ""
    values: NamedTerms = ()
    site: str = ""
    group: KindGroup | None = None
    settings: NamedTerms = ()
    retry: bool = False
    copies: int = 1

    def terms(self) -> Iterator[Term]:
        """Yields every node of its target and its arguments."""
        if self.target is not None:
            yield from self.target.walk()
        for _, term in self.values + self.settings:
            yield from term.walk()


class Rule(NamedTuple):
    """A compiled rule. A match is an entity, or a pair of them, for which its condition holds.

    Attributes:
        label: A unique name, which prefixes the names of its literals, its random draws and its memory.
        effects: What happens for each match, in order.
        each: The kinds that `self` ranges over.
        other: The kinds that `other` ranges over.
        when: The condition.
        once: Whether it matches at most once an episode, or once for each `self`.
        after: The delay in ticks between a match and its effects.
        kept: With a delay, the values that are captured at the match.
        slots: With a delay, the minimum capacity of the queue of waiting matches.
        capped: Whether matches that find the queue full are dropped on purpose, without counting as overflow.
    """

    label: str
    effects: tuple[RuleEffect, ...]
    each: KindGroup | None = None
    other: KindGroup | None = None
    when: Term = Term("true")
    once: bool = False
    after: Term | None = None
    kept: NamedTerms = ()
    slots: int = 16
    capped: bool = False

    def terms(self) -> Iterator[Term]:
        """Yields every node of its condition, its delay, its captured values and its effects."""
        yield from self.when.walk()
        if self.after is not None:
            yield from self.after.walk()
        for _, term in self.kept:
            yield from term.walk()
        for effect in self.effects:
            yield from effect.terms()


def capture_values(rule: Rule) -> Rule:
    """Rewrites a delayed rule so that it reads `self` and `other` at the match, as they may be gone when it runs.

    Each subexpression of the effects that asks about them moves to `rule.kept`, and a reference takes its place.
    """
    captured: dict[Term, str] = {}

    def rewrite(term: Term) -> Term:
        is_about_entities = term.is_entity or any(arg.is_entity for arg in term.args)
        depends_on_match = any(node.op in ("self", "other") for node in term.walk())
        if not (is_about_entities and depends_on_match):
            return term._replace(args=tuple(map(rewrite, term.args)))
        name = captured.setdefault(term, str(len(captured)))
        return Term("kept", name=name, group=term.group) if term.is_entity else Term("local", name=name)

    def rewrite_all(terms: NamedTerms) -> NamedTerms:
        return tuple((name, rewrite(term)) for name, term in terms)

    effects = tuple(
        effect._replace(
            target=None if effect.target is None else rewrite(effect.target),
            values=rewrite_all(effect.values),
            settings=rewrite_all(effect.settings),
        )
        for effect in rule.effects
    )
    return rule._replace(effects=effects, kept=tuple((name, term) for term, name in captured.items()))
