"""Checks the names and types of an expression, and makes a Term of it.

MERGED: Checks an effect, and makes a RuleEffect of it."""

import ast
import functools
import itertools
from collections.abc import Collection, Mapping
from typing import NamedTuple

from jaxworld.core.kinds import Pool
from jaxworld.errors import JaxworldValueError, match_name, suggestion
from jaxworld.stages.rules.parser import name_in, names_in, shown
from jaxworld.stages.rules.program import LARGEST, KindGroup, NamedTerms, RuleEffect, Term
from jaxworld.stages.rules.vocabulary import EFFECTS, FUNCTIONS, RESERVED, Vocabulary, bind, callee, check_new_name

NUMBER, TRUTH, ENTITY = "a number", "true or false", "an entity"

_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%"}
_COMPARISONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_BUTTONS = ("use", "attack", "jump", "crouch", "sprint")
_HINTS = {
    (NUMBER, TRUTH): " Compare it with something, as in `> 0`.",
    (ENTITY, TRUTH): " Use one of its fields, such as `.alive`.",
    (ENTITY, NUMBER): " Use one of its fields, such as `.health`.",
}


class TypedTerm(NamedTuple):
    term: Term
    type: str


class Expressions:
    """The checker for one rule or spawn, whose label names its literals and its sources of chance."""

    def __init__(
        self, vocabulary: Vocabulary, label: str, each: KindGroup | None = None, other: KindGroup | None = None
    ) -> None:
        self.vocabulary, self.label = vocabulary, label
        self.locals: dict[str, str] = {}  # the type of each
        self.entities = {name: Term(name, group=group) for name, group in (("self", each), ("other", other)) if group}
        players = vocabulary.group(["player"])
        own = (term for term in self.entities.values() if term.group == players)
        self.entities["player"] = next(own, Term("player", group=players._replace(stop=1)))
        self._literals, self._sites = itertools.count(1), itertools.count(1)

    def number(self, node: ast.expr) -> Term:
        """A truth counts as 1 or 0."""
        return self._expect(node, NUMBER, TRUTH)

    def truth(self, node: ast.expr) -> Term:
        return self._expect(node, TRUTH)

    def entity(self, node: ast.expr) -> Term:
        return self._expect(node, ENTITY)

    def entity_in(self, node: ast.expr, pools: Collection[int], fault: str) -> Term:
        term = self.entity(node)
        if kind := self.vocabulary.outside(certain_kinds(term), pools):
            raise JaxworldValueError(f"{shown(node)} can be {kind!r}, which {fault}")
        return term

    def player(self, node: ast.expr | None) -> Term:
        return self.entities["player"] if node is None else self.entity_in(node, [Pool.PLAYERS], "is not a player")

    def fighter(self, node: ast.expr) -> Term:
        return self.entity_in(node, [Pool.PLAYERS, Pool.ACTORS], "cannot be hurt. Give that kind some `health`.")

    def site(self) -> str:
        return f"{self.label}#{next(self._sites)}"

    def _expect(self, node: ast.expr, *types: str) -> Term:
        term, found = self.typed(node)
        if found not in types:
            raise JaxworldValueError(
                f"{shown(node)} is {found}, where {types[0]} belongs.{_HINTS.get((found, types[0]), '')}"
            )
        return term

    def typed(self, node: ast.expr) -> TypedTerm:
        match node:
            case ast.Constant(value=int(value) | float(value)):
                return TypedTerm(self._literal(value), NUMBER)
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(value) | float(value))):
                return TypedTerm(self._literal(-value), NUMBER)
            case ast.Name(id=name):
                return self._name(name)
            case ast.Attribute(value=owner, attr=name):
                entity = self.entity(owner)
                self.vocabulary.check_field(name, certain_kinds(entity), writing=False)
                return TypedTerm(Term("field", (entity,), name), TRUTH if name == "alive" else NUMBER)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return TypedTerm(Term("not", (self.truth(operand),)), TRUTH)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return TypedTerm(Term("negative", (self.number(operand),)), NUMBER)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return TypedTerm(self.number(operand), NUMBER)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                return TypedTerm(Term(_ARITHMETIC[type(op)], (self.number(left), self.number(right))), NUMBER)
            case ast.BoolOp(op=joint, values=values):
                return TypedTerm(Term(type(joint).__name__.lower(), tuple(map(self.truth, values))), TRUTH)
            case ast.Compare(ops=ops) if all(type(op) in _COMPARISONS for op in ops):
                return TypedTerm(self._comparison(node), TRUTH)
            case ast.IfExp():
                return self._choice(node)
            case ast.Call():
                return self._call(node)
        raise JaxworldValueError(
            f"{shown(node)} is not part of the rule language, which has numbers, names, fields, calls, "
            "+ - * / // %, comparisons, and, or, not, and `a if c else b`"
        )

    def _literal(self, value: float) -> Term:
        if abs(value) > LARGEST:
            raise JaxworldValueError(f"a number must lie within ±{LARGEST:,.0f}")
        name = f"{self.label}/{next(self._literals)}"
        self.vocabulary.literals[name] = float(value)
        return Term("number", name=name)

    def _name(self, name: str) -> TypedTerm:
        params, variables = self.vocabulary.params, self.vocabulary.variables
        if name in self.entities:
            return TypedTerm(self.entities[name], ENTITY)
        if name in ("self", "other"):
            key = "each" if name == "self" else "other"
            raise JaxworldValueError(f"there is no `{name}` here: only a rule with the key `{key}` has one")
        if name in RESERVED:
            return TypedTerm(Term(name), TRUTH if name in ("true", "false") else NUMBER)
        if name in self.locals:
            return TypedTerm(Term("local", name=name), self.locals[name])
        if name in params or name in variables:
            return TypedTerm(Term("number" if name in params else "variable", name=name), NUMBER)
        if name in self.vocabulary.kinds.names:
            raise JaxworldValueError(f"{name!r} is a kind, not a value. Use count({name}), nearest({name}) or `each`.")
        if name in self.vocabulary.attributes:
            raise JaxworldValueError(f"{name!r} is an attribute. Say whose it is, as in player.{name}.")
        raise JaxworldValueError(
            f"unknown name {name!r}. {suggestion(name, [*variables, *params, *self.locals, *RESERVED])}"
        )

    def _comparison(self, node: ast.Compare) -> Term:
        sides, links = [self.typed(side) for side in (node.left, *node.comparators)], []
        for op, (left, right) in zip(node.ops, itertools.pairwise(sides), strict=True):
            symbol, pair = _COMPARISONS[type(op)], (left.term, right.term)
            if ENTITY not in (left.type, right.type):
                links.append(Term(symbol, pair))
            elif left.type == right.type and symbol in ("==", "!="):
                links.append(Term("same", pair) if symbol == "==" else Term("not", (Term("same", pair),)))
            else:
                raise JaxworldValueError(f"in {shown(node)}, an entity can only be compared with another, by == or !=")
        return links[0] if len(links) == 1 else Term("and", tuple(links))

    def _choice(self, node: ast.IfExp) -> TypedTerm:
        chosen, test, otherwise = self.typed(node.body), self.truth(node.test), self.typed(node.orelse)
        if ENTITY in (chosen.type, otherwise.type):
            raise JaxworldValueError(f"{shown(node)} chooses an entity; `if` can only choose a number or a truth")
        return TypedTerm(
            Term("if", (test, chosen.term, otherwise.term)), TRUTH if chosen.type == otherwise.type == TRUTH else NUMBER
        )

    def _call(self, call: ast.Call) -> TypedTerm:
        name = callee(call)
        if name in EFFECTS:
            raise JaxworldValueError(f"{name}() is an effect and has no value. Give it a string of its own in `then`.")
        if name in ("min", "max") and len(call.args) > 2 and not call.keywords:
            return TypedTerm(Term(name, tuple(map(self.number, call.args))), NUMBER)
        given = bind(call, FUNCTIONS, "function")
        if {"kind", "entity", "button"} & given.keys() or name == "fired":
            return self._question(name, given)
        if name == "activated":
            return TypedTerm(Term(name, name=self.vocabulary.wire(names_in(given["tag"], "a tag"))), TRUTH)
        about_entities = name in ("distance", "touching", "sees", "in_sight")
        checked = {word: (self.entity if about_entities else self.number)(node) for word, node in given.items()}
        args = tuple(checked[word] for word in FUNCTIONS[name].split())
        site = self.site() if name in ("uniform", "integer", "chance") else ""
        is_truth = name in ("touching", "sees", "in_sight", "chance", "every")
        return TypedTerm(Term(name, args, site), TRUTH if is_truth else NUMBER)

    def _question(self, name: str, given: dict[str, ast.expr]) -> TypedTerm:
        vocabulary = self.vocabulary
        group = vocabulary.group(names_in(given["kind"], "a kind")) if "kind" in given else None
        term = functools.partial(Term, name, group=group)
        match name:
            case "count":
                return TypedTerm(term(), NUMBER)
            case "nearest":
                usual = self.entities.get("self", self.entities["player"])
                return TypedTerm(term((self.entity(given["entity"]) if "entity" in given else usual,)), ENTITY)
            case "killer":
                return TypedTerm(term((self.fighter(given["entity"]),), group=vocabulary.fighters), ENTITY)
            case "is_kind":
                return TypedTerm(term((self.entity(given["entity"]),)), TRUTH)
            case "inside":
                gap = Term("gap", (self.entity(given["entity"]),), vocabulary.place(names_in(given["tag"], "a tag")))
                reach = self.number(given["reach"]) if "reach" in given else self._literal(vocabulary.reach)
                return TypedTerm(Term("<=", (gap, reach)), TRUTH)
            case "pressed":
                button = match_name(name_in(given["button"], "a button"), _BUTTONS, "button")
                return TypedTerm(term((self.player(given.get("player")),), button), TRUTH)
            case "fired":
                subject = self.player(given.get("player"))
            case "taken":
                subject = self.entity_in(given["entity"], [Pool.ITEMS], "is not an item")
            case _:
                subject = self.fighter(given["entity"])
        return TypedTerm(Term("event", (subject,), "damage" if name == "hurt" else name), TRUTH)


def certain_kinds(entity: Term) -> tuple[int, ...]:
    """The kinds that must all suit a use of the entity. A killer can be anything, so it is checked as it runs."""
    return entity.group.kinds if entity.group and entity.op != "killer" else ()


_PLACING = ("x", "y", "z", "angle", "count")
_SPAWN_WORDS = ("kind", "tag", "retry", *_PLACING)


def check_effect(checker: Expressions, node: ast.stmt) -> RuleEffect:
    match node:
        case ast.Assign(targets=[target], value=value):
            return _assignment(checker, "set", target, value)
        case ast.AugAssign(target=target, op=ast.Add(), value=value):
            return _assignment(checker, "add", target, value)
        case ast.AugAssign(target=target, op=ast.Sub(), value=value):
            effect = _assignment(checker, "add", target, value)
            return effect._replace(values=(("value", Term("negative", (effect.values[0][1],))),))
        case ast.AugAssign(target=target, op=op, value=value):
            return _assignment(checker, "set", target, ast.BinOp(target, op, value))
        case ast.Expr(value=ast.NamedExpr(target=ast.Name(id=name), value=value)):
            return _local(checker, name, value)
        case ast.Expr(value=ast.Call() as call) if callee(call) not in FUNCTIONS:
            given = bind(call, EFFECTS, "effect")
            return _call(checker, callee(call), given)
    raise JaxworldValueError(
        f"{shown(node)} is not an effect. Write an assignment, or call one of: {', '.join(EFFECTS)}."
    )


def _assignment(checker: Expressions, op: str, target: ast.expr, value: ast.expr) -> RuleEffect:
    vocabulary = checker.vocabulary
    match target:
        case ast.Attribute(value=owner, attr=name):
            entity = checker.entity(owner)
            vocabulary.check_field(name, certain_kinds(entity), writing=True)
            return RuleEffect(op, entity, name, (("value", checker.number(value)),))
        case ast.Name(id=name) if name in vocabulary.variables:
            return RuleEffect(op, None, name, (("value", checker.number(value)),))
        case ast.Name(id=name) if name in vocabulary.params or name in checker.locals:
            raise JaxworldValueError(f"{name!r} cannot change: only what is declared under [variables] can")
        case ast.Name(id=name):
            hint = suggestion(name, vocabulary.variables)
            raise JaxworldValueError(f"unknown variable {name!r}. {hint} Variables are declared under [variables].")
    raise JaxworldValueError(f"{shown(target)} cannot be set: only a variable or an entity's field can")


def _local(checker: Expressions, name: str, value: ast.expr) -> RuleEffect:
    check_new_name(name, [*checker.vocabulary.params, *checker.vocabulary.variables, *checker.locals])
    term, checker.locals[name] = checker.typed(value)
    if checker.locals[name] == ENTITY:
        raise JaxworldValueError(f"`let` names a number or a truth, and {shown(value)} is an entity")
    return RuleEffect("let", None, name, (("value", term),))


def _call(checker: Expressions, name: str, given: dict[str, ast.expr]) -> RuleEffect:
    def numbers(*words: str) -> NamedTerms:
        return tuple((word, checker.number(node)) for word, node in given.items() if word in words)

    match name:
        case "spawn":
            return _spawn(checker, given)
        case "teleport":
            target = checker.entity(given["entity"])
            return RuleEffect(name, target, _tags(checker, given), numbers(*_PLACING), checker.site())
        case "remove":
            fault = "cannot be removed. Use damage() or end()."
            return RuleEffect(name, checker.entity_in(given["entity"], list(Pool)[1:], fault))
        case "damage":
            target = checker.fighter(given["entity"])
            if "hurt" not in checker.vocabulary.attributes:
                raise JaxworldValueError("damage() needs combat, which this world has switched off")
            return RuleEffect(name, target, "hurt", numbers("amount"))
        case "give":
            target, field = checker.entity(given["entity"]), name_in(given["attribute"], "an attribute")
            checker.vocabulary.check_field(field, certain_kinds(target), writing=True)
            return RuleEffect(name, target, field, numbers("amount", "limit"))
        case "push":
            return RuleEffect(name, checker.entity(given["entity"]), values=numbers("x", "y", "z"))
        case "activate":
            return RuleEffect(name, name=checker.vocabulary.wire(names_in(given["tag"], "a tag")))
        case "reward":
            return RuleEffect(name, checker.player(given.get("player")), values=numbers("amount"))
    return RuleEffect(name)


def _tags(checker: Expressions, given: Mapping[str, ast.expr]) -> str:
    if ("x" in given) != ("y" in given):
        raise JaxworldValueError("a place needs both x and y")
    if "x" in given and "tag" in given:
        raise JaxworldValueError("give either x and y or a tag, not both")
    return checker.vocabulary.place(names_in(given["tag"], "a tag")) if "tag" in given else ""


def _spawn(checker: Expressions, given: dict[str, ast.expr]) -> RuleEffect:
    vocabulary = checker.vocabulary
    kind = match_name(name_in(given["kind"], "one kind"), vocabulary.kinds.names, "kind")
    if kind == "player":
        raise JaxworldValueError("a rule cannot spawn a player. Use teleport(), or set `players` under [episode].")
    group = vocabulary.group([kind])
    for word in given:
        match_name(word, [*_SPAWN_WORDS, "health", *vocabulary.attributes], "argument of spawn")
        if word not in _SPAWN_WORDS:
            check_setting(checker, group, word)
    retry = checker.truth(given["retry"]).op if "retry" in given else "false"
    if retry not in ("true", "false"):
        raise JaxworldValueError(f"`retry` must be written as true or false, not {shown(given['retry'])}")
    terms = [(word, checker.number(node)) for word, node in given.items() if word not in ("kind", "tag", "retry")]
    return RuleEffect(
        "spawn",
        name=_tags(checker, given),
        values=tuple(pair for pair in terms if pair[0] in _PLACING),
        site=checker.site(),
        group=group,
        settings=tuple(pair for pair in terms if pair[0] not in _PLACING),
        retry=retry == "true",
    )


def check_setting(checker: Expressions, group: KindGroup, name: str) -> None:
    """What a spawn can set at birth."""
    match_name(name, ["health", *checker.vocabulary.attributes], "attribute")
    checker.vocabulary.check_field(name, group.kinds, writing=True)
