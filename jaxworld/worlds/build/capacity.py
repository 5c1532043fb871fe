"""Estimates, by static analysis of a world's rules, how many entity slots and queue slots they need.

A state has a fixed size, so both are decided when the world is built. A spawn that depends only on the clock is counted
over the whole episode, and any other for one tick.
"""

import ast
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from jaxworld.errors import JaxworldValueError
from jaxworld.stages.rules.parser import parse_expression, parse_name, parse_statement
from jaxworld.stages.rules.symbols import EFFECTS, bind_arguments, find_kind_arguments
from jaxworld.worlds.level import Level
from jaxworld.worlds.spec import MAX_ENTITIES, KindSpec, RuleSpec, Source

DEFAULT_SLOTS = 16  # for a kind that rules spawn, and for a delayed rule, unless the estimate is higher
MAX_ESTIMATE = 4096
_MAX_ESTIMATE_WITH_PAIRS = 400  # a rule with `other` costs the square of the slots
_MAX_CONSTANT = 2**63  # in magnitude; constant folding stops here
_ARITHMETIC: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}


class Capacity(NamedTuple):
    """The room that a world's rules need."""

    spawn_slots: dict[str, int]  # free entity slots, for each kind that rules spawn
    queue_slots: list[int]  # for each rule, how many of its matches can wait for their delay


class _Schedule(NamedTuple):
    """The ticks at which a condition can hold."""

    period: float  # ticks from one such tick to the next
    duration: float  # ticks for which that goes on; may be infinite
    is_exact: bool  # the clock alone decides the condition


def estimate_capacity(source: Source, kinds: Mapping[str, KindSpec], levels: Sequence[Level]) -> Capacity:
    """Estimates the slots that the rules need. `slots` under `[episode]` replaces every estimate."""
    spec = source.spec
    estimator = _Estimator(source, kinds, levels)
    spawned: Counter[str] = Counter()
    for index, rule in enumerate(spec.rules):
        with source.errors_at(("rules", index, "then")):
            for kind, count in estimator.spawns_per_match(rule):
                spawned[kind] += count * estimator.count_matches(rule, kind)

    slots = spec.episode.slots
    if slots is not None:
        return Capacity(dict.fromkeys(spawned, slots), [rule.slots or slots for rule in spec.rules])
    has_pairs = any(rule.other for rule in spec.rules)
    max_per_kind = (_MAX_ESTIMATE_WITH_PAIRS if has_pairs else MAX_ESTIMATE) // max(len(spawned), 1)
    spawn_slots = {kind: max(min(count, max_per_kind), DEFAULT_SLOTS) for kind, count in spawned.items()}
    queue_slots = [rule.slots or max(estimator.count_queued(rule), DEFAULT_SLOTS) for rule in spec.rules]
    return Capacity(spawn_slots, queue_slots)


class _Estimator:
    """Answers questions about one rule at a time, from its syntax trees."""

    def __init__(self, source: Source, kinds: Mapping[str, KindSpec], levels: Sequence[Level]) -> None:
        self._spec = source.spec
        self._kinds = kinds

        # The entities of each kind at the start of an episode, in the level that has the most
        self._initial_counts: Counter[str] = Counter()
        for level in levels:
            self._initial_counts |= Counter(thing.kind for thing in level.things)
        for entry in self._spec.spawns:
            self._initial_counts[entry.kind.casefold()] += entry.count
        self._initial_counts["player"] = self._spec.episode.total_players

        self._removable_kinds: set[str] = set()
        for rule in self._spec.rules:
            if any(_find_calls(rule, "remove")):
                self._removable_kinds |= self._referenced_kinds(rule)

    def spawns_per_match(self, rule: RuleSpec) -> Iterator[tuple[str, int]]:
        """Yields each kind that one match spawns, and how many. A count that is not constant is taken as 1."""
        for call in _find_calls(rule, "spawn"):
            arguments = bind_arguments(call, EFFECTS, "effect")
            count = self._fold_constant(arguments["count"]) if "count" in arguments else None
            if count is not None and not 0 <= count <= MAX_ENTITIES:
                raise JaxworldValueError(f"`count` must be from 0 to {MAX_ENTITIES:,}, not {count:,g}")
            yield parse_name(arguments["kind"], "one kind"), 1 if count is None else round(count)

    def count_matches(self, rule: RuleSpec, spawned_kind: str) -> int:
        """Returns the number of a rule's matches whose spawns of a kind can be in the world together."""
        schedule = self._schedule(rule)
        is_permanent = spawned_kind not in self._removable_kinds and not self._kinds[spawned_kind].impact
        accumulates = is_permanent and schedule.is_exact and math.isfinite(schedule.duration) and not rule.once
        ticks = math.ceil(schedule.duration / schedule.period) if accumulates else 1
        return self._count_candidates(rule) * ticks

    def count_queued(self, rule: RuleSpec) -> int:
        """Returns how many of a rule's matches can be waiting for their delay together, or 0 if that is unknown."""
        delay = None if rule.after is None else self._fold_constant(parse_expression(str(rule.after)))
        schedule = self._schedule(rule)
        is_only_for_players = self._expand_kinds(rule.each) <= {"player"} and not rule.other
        if delay is None or rule.once or not (schedule.is_exact or is_only_for_players):
            return 0
        ticks = math.ceil(min(delay + 1, schedule.duration) / schedule.period)
        return min(self._count_candidates(rule) * ticks, MAX_ESTIMATE)

    def _count_candidates(self, rule: RuleSpec) -> int:
        """Returns the number of entities, or pairs of them, that a rule ranges over at the start."""
        candidates = 1
        for names in (rule.each, rule.other):
            if names:
                candidates *= max(sum(self._initial_counts[kind] for kind in self._expand_kinds(names)), 1)
        return candidates

    def _expand_kinds(self, names: str | list[str] | None) -> set[str]:
        """Returns the kinds that some names of kinds or categories stand for."""
        listed = {names} if isinstance(names, str) else set(names or ())
        categories = listed - self._kinds.keys()
        return {name for name, kind in self._kinds.items() if name in listed or kind.category in categories}

    def _referenced_kinds(self, rule: RuleSpec) -> set[str]:
        """Returns the kinds that a rule ranges over, or that its effects name other than to spawn them."""
        in_effects = []
        for effect in _parse_effects(rule):
            in_effects += [name for name, callee in find_kind_arguments(effect) if callee != "spawn"]
        return self._expand_kinds(rule.each) | self._expand_kinds(rule.other) | self._expand_kinds(in_effects)

    def _schedule(self, rule: RuleSpec) -> _Schedule:
        schedules = [self._test_schedule(test) for test in _split_conjunction(parse_statement(rule.when))]
        return _Schedule(
            period=max(schedule.period for schedule in schedules),
            duration=min(self._spec.episode.timeout or math.inf, *(schedule.duration for schedule in schedules)),
            is_exact=all(schedule.is_exact for schedule in schedules),
        )

    def _test_schedule(self, test: ast.AST) -> _Schedule:
        """Recognises `true`, `every(n)`, `tick % n == k` and a comparison of `tick` with a constant."""
        match test:
            case ast.Name("true"):
                return _Schedule(1, math.inf, is_exact=True)
            case ast.Call(ast.Name("every"), [node]) | ast.Compare(
                ast.BinOp(ast.Name("tick"), ast.Mod(), node), [ast.Eq()], [_]
            ):
                period = self._fold_constant(node)
                if period is not None:
                    return _Schedule(max(round(period), 1), math.inf, is_exact=True)
            case ast.Compare(ast.Name("tick"), [comparison], [node]):
                bound = self._fold_constant(node)
                if bound is not None:
                    duration = {ast.Eq: 1, ast.Lt: bound, ast.LtE: bound + 1}.get(type(comparison), math.inf)
                    return _Schedule(1, max(duration, 0), is_exact=True)
        return _Schedule(1, math.inf, is_exact=False)

    def _fold_constant(self, node: ast.expr) -> float | None:
        """Returns the value of an expression of literals and `[params]`, or None for any other."""
        match node:
            case ast.Constant(int() | float() as value) if abs(value) < _MAX_CONSTANT:
                return value
            case ast.Name(name):
                return self._spec.params.get(name)
            case ast.UnaryOp(ast.USub(), operand):
                operand_value = self._fold_constant(operand)
                return None if operand_value is None else -operand_value
            case ast.BinOp(left, operation, right) if type(operation) in _ARITHMETIC:
                left_value = self._fold_constant(left)
                right_value = self._fold_constant(right)
                if left_value is not None and right_value is not None:
                    result = _ARITHMETIC[type(operation)](left_value, right_value)
                    return min(max(result, -_MAX_CONSTANT), _MAX_CONSTANT)
        return None


def _split_conjunction(condition: ast.stmt) -> Sequence[ast.AST]:
    """Returns the operands of a condition that is an `and`, or else the whole condition."""
    match condition:
        case ast.Expr(ast.BoolOp(ast.And(), operands)):
            return operands
        case ast.Expr(expression):
            return [expression]
    return [condition]  # not an expression, which the checker will report


def _parse_effects(rule: RuleSpec) -> list[ast.stmt]:
    texts = [rule.then] if isinstance(rule.then, str) else rule.then
    return [parse_statement(text) for text in texts]


def _find_calls(rule: RuleSpec, name: str) -> Iterator[ast.Call]:
    """Yields the effects of a rule that are calls of `name`."""
    for effect in _parse_effects(rule):
        match effect:
            case ast.Expr(ast.Call(ast.Name(callee)) as call) if callee == name:
                yield call
