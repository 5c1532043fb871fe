"""Checks the names and types of an expression, and makes a Term of it."""

import ast
import functools
import itertools
from collections.abc import Collection
from typing import NamedTuple

from jaxworld.core.errors import JaxworldError, match_name, suggestion
from jaxworld.core.kinds import Pool
from jaxworld.rules.language.signatures import EFFECTS, FUNCTIONS, bind, callee
from jaxworld.rules.language.syntax import name_in, names_in, shown
from jaxworld.rules.language.tree import LARGEST, KindGroup, Term
from jaxworld.rules.language.vocabulary import RESERVED, Vocabulary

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
            raise JaxworldError(f"{shown(node)} can be {kind!r}, which {fault}")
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
            raise JaxworldError(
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
        raise JaxworldError(
            f"{shown(node)} is not part of the rule language, which has numbers, names, fields, calls, "
            "+ - * / // %, comparisons, and, or, not, and `a if c else b`"
        )

    def _literal(self, value: float) -> Term:
        if abs(value) > LARGEST:
            raise JaxworldError(f"a number must lie within ±{LARGEST:,.0f}")
        name = f"{self.label}/{next(self._literals)}"
        self.vocabulary.literals[name] = float(value)
        return Term("number", name=name)

    def _name(self, name: str) -> TypedTerm:
        params, variables = self.vocabulary.params, self.vocabulary.variables
        if name in self.entities:
            return TypedTerm(self.entities[name], ENTITY)
        if name in ("self", "other"):
            key = "each" if name == "self" else "other"
            raise JaxworldError(f"there is no `{name}` here: only a rule with the key `{key}` has one")
        if name in RESERVED:
            return TypedTerm(Term(name), TRUTH if name in ("true", "false") else NUMBER)
        if name in self.locals:
            return TypedTerm(Term("local", name=name), self.locals[name])
        if name in params or name in variables:
            return TypedTerm(Term("number" if name in params else "variable", name=name), NUMBER)
        if name in self.vocabulary.kinds.names:
            raise JaxworldError(f"{name!r} is a kind, not a value. Use count({name}), nearest({name}) or `each`.")
        if name in self.vocabulary.attributes:
            raise JaxworldError(f"{name!r} is an attribute. Say whose it is, as in player.{name}.")
        raise JaxworldError(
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
                raise JaxworldError(f"in {shown(node)}, an entity can only be compared with another, by == or !=")
        return links[0] if len(links) == 1 else Term("and", tuple(links))

    def _choice(self, node: ast.IfExp) -> TypedTerm:
        chosen, test, otherwise = self.typed(node.body), self.truth(node.test), self.typed(node.orelse)
        if ENTITY in (chosen.type, otherwise.type):
            raise JaxworldError(f"{shown(node)} chooses an entity; `if` can only choose a number or a truth")
        return TypedTerm(
            Term("if", (test, chosen.term, otherwise.term)), TRUTH if chosen.type == otherwise.type == TRUTH else NUMBER
        )

    def _call(self, call: ast.Call) -> TypedTerm:
        name = callee(call)
        if name in EFFECTS:
            raise JaxworldError(f"{name}() is an effect and has no value. Give it a string of its own in `then`.")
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
