"""How much room a world's rules can ask for, as far as their text says."""

import ast
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from jaxworld.errors import JaxworldValueError
from jaxworld.stages.rules.parser import name_in, parse_expression, parse_statement
from jaxworld.stages.rules.vocabulary import EFFECTS, bind, kinds_in
from jaxworld.worlds.level import Level
from jaxworld.worlds.spec import MAX_ENTITIES, KindSpec, RuleSpec, Source

DEFAULT_SLOTS = 16  # for a kind that rules spawn, and for a delayed rule, where the text does not say more
MAX_ESTIMATE = 4096
_MAX_ESTIMATE_WITH_PAIRS = 400  # a rule with `other` costs the square of the slots
_ARITHMETIC: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}


class Demand(NamedTuple):
    spare: dict[str, int]  # slots, for each kind that rules spawn
    waiting: list[int]  # for each rule, how many of its matches can wait for their delay


class _Schedule(NamedTuple):
    """When a condition can hold."""

    period: float  # ticks between two such times
    ticks: float  # during which that goes on
    is_certain: bool  # the clock alone decides it


def estimate_demand(source: Source, kinds: Mapping[str, KindSpec], levels: Sequence[Level]) -> Demand:
    """A spawn that the clock alone causes is counted over the whole episode, and any other for one tick."""
    spec, estimator = source.spec, _Estimator(source, kinds, levels)
    asked: Counter[str] = Counter()
    for index, rule in enumerate(spec.rules):
        with source.blaming(("rules", index, "then")):
            for kind, count in estimator.spawns(rule):
                asked[kind] += count * estimator.matches(rule, kind)
    if (slots := spec.episode.slots) is not None:
        return Demand(dict.fromkeys(asked, slots), [rule.slots or slots for rule in spec.rules])
    has_pairs = any(rule.other for rule in spec.rules)
    most = (_MAX_ESTIMATE_WITH_PAIRS if has_pairs else MAX_ESTIMATE) // max(len(asked), 1)
    spare = {kind: max(min(count, most), DEFAULT_SLOTS) for kind, count in asked.items()}
    return Demand(spare, [rule.slots or max(estimator.waiting(rule), DEFAULT_SLOTS) for rule in spec.rules])


class _Estimator:
    def __init__(self, source: Source, kinds: Mapping[str, KindSpec], levels: Sequence[Level]) -> None:
        self._spec, self._kinds = source.spec, kinds
        self._placed: Counter[str] = Counter()
        for level in levels:
            self._placed |= Counter(thing.kind for thing in level.things)
        for entry in self._spec.spawns:
            self._placed[entry.kind.casefold()] += entry.count
        self._placed["player"] = self._spec.episode.taken_seats
        removers = [rule for rule in self._spec.rules if any(_calls(rule, "remove"))]
        self._removed = {kind for rule in removers for kind in self._named_by(rule)}

    def spawns(self, rule: RuleSpec) -> Iterator[tuple[str, int]]:
        """Each kind that a match spawns, and how many."""
        for call in _calls(rule, "spawn"):
            given = bind(call, EFFECTS, "effect")
            count = self._constant(given["count"]) if "count" in given else None
            if count is not None and not 0 <= count <= MAX_ENTITIES:
                raise JaxworldValueError(f"`count` must be from 0 to {MAX_ENTITIES:,}, not {count:,g}")
            yield name_in(given["kind"], "one kind"), 1 if count is None else round(count)

    def matches(self, rule: RuleSpec, spawned: str) -> int:
        """How many matches' spawns can be there at once."""
        schedule = self._schedule(rule)
        stays = spawned not in self._removed and not self._kinds[spawned].impact
        is_known = stays and schedule.is_certain and math.isfinite(schedule.ticks) and not rule.once
        return self._subjects(rule) * (math.ceil(schedule.ticks / schedule.period) if is_known else 1)

    def waiting(self, rule: RuleSpec) -> int:
        delay = None if rule.after is None else self._constant(parse_expression(str(rule.after)))
        schedule = self._schedule(rule)
        is_few = schedule.is_certain or (self._members(rule.each) <= {"player"} and not rule.other)
        if delay is None or rule.once or not is_few:
            return 0
        times = math.ceil(min(delay + 1, schedule.ticks) / schedule.period)
        return min(self._subjects(rule) * times, MAX_ESTIMATE)

    def _subjects(self, rule: RuleSpec) -> int:
        """The entities, or the pairs of them, that a rule ranges over at the start."""
        groups = [self._members(names) for names in (rule.each, rule.other) if names]
        return math.prod(max(sum(self._placed[kind] for kind in group), 1) for group in groups)

    def _members(self, names: str | list[str] | None) -> set[str]:
        """The kinds that some names of kinds or categories stand for."""
        listed = {names} if isinstance(names, str) else set(names or ())
        categories = listed - self._kinds.keys()
        return {name for name, kind in self._kinds.items() if name in listed or kind.category in categories}

    def _named_by(self, rule: RuleSpec) -> set[str]:
        in_effects = [name for effect in _effects(rule) for name, use in kinds_in(effect) if use != "spawn"]
        return self._members(rule.each) | self._members(rule.other) | self._members(in_effects)

    def _schedule(self, rule: RuleSpec) -> _Schedule:
        when = parse_statement(rule.when)
        condition = when.value if isinstance(when, ast.Expr) else None
        is_conjunction = isinstance(condition, ast.BoolOp) and isinstance(condition.op, ast.And)
        parts = [self._clock_test(part) for part in (condition.values if is_conjunction else [condition])]  # type: ignore[union-attr]
        return _Schedule(
            period=max(part.period for part in parts),
            ticks=min(self._spec.episode.timeout or math.inf, *(part.ticks for part in parts)),
            is_certain=all(part.is_certain for part in parts),
        )

    def _clock_test(self, test: ast.expr | None) -> _Schedule:
        match test:
            case ast.Name("true"):
                return _Schedule(1, math.inf, True)
            case ast.Call(ast.Name("every"), [node]) | ast.Compare(
                ast.BinOp(ast.Name("tick"), ast.Mod(), node), [ast.Eq()], [_]
            ) if (period := self._constant(node)) is not None:
                return _Schedule(max(round(period), 1), math.inf, True)
            case ast.Compare(ast.Name("tick"), [comparison], [node]) if (bound := self._constant(node)) is not None:
                lasts = {ast.Eq: 1, ast.Lt: bound, ast.LtE: bound + 1}.get(type(comparison), math.inf)
                return _Schedule(1, max(lasts, 0), True)
        return _Schedule(1, math.inf, False)

    def _constant(self, node: ast.expr) -> float | None:
        """The value of an expression of literals and [params]."""
        match node:
            case ast.Constant(int() | float() as value) if abs(value) < 2**63:
                return value
            case ast.Name(name):
                return self._spec.params.get(name)
            case ast.UnaryOp(ast.USub(), operand) if (inner := self._constant(operand)) is not None:
                return -inner
            case ast.BinOp(left, operation, right) if type(operation) in _ARITHMETIC:
                first, second = self._constant(left), self._constant(right)
                if first is not None and second is not None:
                    return min(max(_ARITHMETIC[type(operation)](first, second), -(2**63)), 2**63)
        return None


def _effects(rule: RuleSpec) -> list[ast.stmt]:
    return [parse_statement(text) for text in ([rule.then] if isinstance(rule.then, str) else rule.then)]


def _calls(rule: RuleSpec, name: str) -> Iterator[ast.Call]:
    for effect in _effects(rule):
        match effect:
            case ast.Expr(ast.Call(ast.Name(called)) as call) if called == name:
                yield call
