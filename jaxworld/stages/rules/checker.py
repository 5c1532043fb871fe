"""Checks the names and types in a rule's syntax trees, and lowers them to `Term`s and `RuleEffect`s.

Literals and random draws are numbered in the order in which they are checked. Those numbers name entries of
`world.params` and seed the draws, so the order in which this module visits operands must not change.
"""

import ast
import itertools
from collections.abc import Collection, Mapping
from typing import NamedTuple

from jaxworld.core.kinds import Pool
from jaxworld.errors import JaxworldValueError, match_name, suggest_name
from jaxworld.stages.rules import sector_calls, state_keys
from jaxworld.stages.rules.parser import parse_name, parse_names, quote
from jaxworld.stages.rules.program import MAX_NUMBER, KindGroup, NamedTerms, RuleEffect, Term
from jaxworld.stages.rules.symbols import (
    EFFECTS,
    FUNCTIONS,
    RESERVED,
    SymbolTable,
    bind_arguments,
    callee_name,
    check_new_name,
)

# The three types, as error messages name them
NUMBER = "a number"
BOOLEAN = "true or false"
ENTITY = "an entity"

_CONVERSION_HINTS = {  # by the actual type and the expected one
    (NUMBER, BOOLEAN): " Compare it with something, as in `> 0`.",
    (ENTITY, BOOLEAN): " Use one of its fields, such as `.alive`.",
    (ENTITY, NUMBER): " Use one of its fields, such as `.health`.",
}
_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%"}
_COMPARISONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_BUTTONS = ("use", "attack", "jump", "crouch", "sprint")
_PAIR_FUNCTIONS = ("distance", "touching", "sees", "in_sight")  # which take two entities
_RANDOM_FUNCTIONS = ("uniform", "integer", "chance")
_BOOLEAN_FUNCTIONS = ("touching", "sees", "in_sight", "chance", "every")
_PLACEMENT_PARAMETERS = ("x", "y", "z", "angle", "count")
_SPAWN_PARAMETERS = ("kind", "tag", "retry", *_PLACEMENT_PARAMETERS)

Arguments = Mapping[str, ast.expr]  # of a call, by parameter


class TypedTerm(NamedTuple):
    """An expression with its type: `NUMBER`, `BOOLEAN` or `ENTITY`."""

    term: Term
    type: str


class TypeChecker:
    """Checks and lowers the expressions of one rule or one spawn.

    Attributes:
        symbols: The world's names.
        label: The rule's name, which prefixes the names of its literals and its random draws.
        locals: The type of each name that a `let` has declared so far.
    """

    def __init__(
        self, symbols: SymbolTable, label: str, each: KindGroup | None = None, other: KindGroup | None = None
    ) -> None:
        self.symbols = symbols
        self.label = label
        self.locals: dict[str, str] = {}
        self._literal_numbers = itertools.count(1)
        self._site_numbers = itertools.count(1)

        self._entities: dict[str, Term] = {}
        if each:
            self._entities["self"] = Term("self", group=each)
        if other:
            self._entities["other"] = Term("other", group=other)
        # `player` is `self` or `other` if that ranges over the players, and otherwise the first player.
        players = symbols.resolve_kinds(["player"])
        first_player = Term("player", group=players._replace(stop=1))
        matched_players = (term for term in self._entities.values() if term.group == players)
        self._entities["player"] = next(matched_players, first_player)

    def check_number(self, node: ast.expr) -> Term:
        """Lowers an expression that must be a number. A boolean counts as 1 or 0."""
        return self._check_type(node, NUMBER, BOOLEAN)

    def check_boolean(self, node: ast.expr) -> Term:
        """Lowers an expression that must be a boolean."""
        return self._check_type(node, BOOLEAN)

    def check_entity(self, node: ast.expr) -> Term:
        """Lowers an expression that must be an entity."""
        return self._check_type(node, ENTITY)

    def check_entity_in(self, node: ast.expr, pools: Collection[int], complaint: str) -> Term:
        """Lowers an entity that must be in one of the pools. `complaint` ends the error message if it may not be."""
        term = self.check_entity(node)
        if kind := self.symbols.find_kind_outside(_static_kinds(term), pools):
            raise JaxworldValueError(f"{quote(node)} can be {kind!r}, which {complaint}")
        return term

    def check_player(self, node: ast.expr | None) -> Term:
        """Lowers an optional argument that must be a player. The default is `player`."""
        if node is None:
            return self._entities["player"]
        return self.check_entity_in(node, [Pool.PLAYERS], "is not a player")

    def check_damageable(self, node: ast.expr) -> Term:
        """Lowers an entity that must be one that can be hurt."""
        return self.check_entity_in(node, [Pool.PLAYERS, Pool.ACTORS], "cannot be hurt. Give that kind some `health`.")

    def new_site(self) -> str:
        """Returns a unique name for a call that draws random numbers."""
        return f"{self.label}#{next(self._site_numbers)}"

    def infer(self, node: ast.expr) -> TypedTerm:
        """Lowers an expression of any type."""
        match node:
            case ast.Constant(value=int(value) | float(value)):
                return TypedTerm(self._add_literal(value), NUMBER)
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(value) | float(value))):
                return TypedTerm(self._add_literal(-value), NUMBER)
            case ast.Name(id=name):
                return self._resolve_name(name)
            case ast.Attribute(value=owner, attr=name):
                entity = self.check_entity(owner)
                self.symbols.check_field(name, _static_kinds(entity), writing=False)
                return TypedTerm(Term("field", (entity,), name), BOOLEAN if name == "alive" else NUMBER)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return TypedTerm(Term("not", (self.check_boolean(operand),)), BOOLEAN)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return TypedTerm(Term("negative", (self.check_number(operand),)), NUMBER)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return TypedTerm(self.check_number(operand), NUMBER)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                operands = (self.check_number(left), self.check_number(right))
                return TypedTerm(Term(_ARITHMETIC[type(op)], operands), NUMBER)
            case ast.BoolOp(op=connective, values=values):
                name = "and" if isinstance(connective, ast.And) else "or"
                return TypedTerm(Term(name, tuple(map(self.check_boolean, values))), BOOLEAN)
            case ast.Compare(ops=ops) if all(type(op) in _COMPARISONS for op in ops):
                return TypedTerm(self._lower_comparison(node), BOOLEAN)
            case ast.IfExp():
                return self._lower_conditional(node)
            case ast.Call():
                return self._lower_call(node)
        raise JaxworldValueError(
            f"{quote(node)} is not part of the rule language, which has numbers, names, fields, calls, "
            "+ - * / // %, comparisons, and, or, not, and `a if c else b`"
        )

    def _check_type(self, node: ast.expr, expected: str, *also_allowed: str) -> Term:
        term, actual = self.infer(node)
        if actual != expected and actual not in also_allowed:
            hint = _CONVERSION_HINTS.get((actual, expected), "")
            raise JaxworldValueError(f"{quote(node)} is {actual}, where {expected} belongs.{hint}")
        return term

    def _add_literal(self, value: float) -> Term:
        if abs(value) > MAX_NUMBER:
            raise JaxworldValueError(f"a number must lie within ±{MAX_NUMBER:,.0f}")
        name = f"{self.label}/{next(self._literal_numbers)}"
        self.symbols.literals[name] = float(value)
        return Term("number", name=name)

    def _resolve_name(self, name: str) -> TypedTerm:
        symbols = self.symbols
        if name in self._entities:
            return TypedTerm(self._entities[name], ENTITY)
        if name in ("self", "other"):
            key = "each" if name == "self" else "other"
            raise JaxworldValueError(f"there is no `{name}` here: only a rule with the key `{key}` has one")
        if name in RESERVED:
            return TypedTerm(Term(name), BOOLEAN if name in ("true", "false") else NUMBER)
        if name in self.locals:
            return TypedTerm(Term("local", name=name), self.locals[name])
        if name in symbols.params:
            return TypedTerm(Term("number", name=name), NUMBER)
        if name in symbols.variables:
            return TypedTerm(Term("variable", name=name), NUMBER)
        if name in symbols.kinds.names:
            raise JaxworldValueError(f"{name!r} is a kind, not a value. Use count({name}), nearest({name}) or `each`.")
        if name in symbols.attributes:
            raise JaxworldValueError(f"{name!r} is an attribute. Say whose it is, as in player.{name}.")
        known = [*symbols.variables, *symbols.params, *self.locals, *RESERVED]
        raise JaxworldValueError(f"unknown name {name!r}. {suggest_name(name, known)}")

    def _lower_comparison(self, node: ast.Compare) -> Term:
        """A chain such as `0 < a <= 5` becomes `0 < a and a <= 5`."""
        operands = [self.infer(operand) for operand in (node.left, *node.comparators)]
        comparisons = []
        for op, (left, right) in zip(node.ops, itertools.pairwise(operands), strict=True):
            symbol = _COMPARISONS[type(op)]
            pair = (left.term, right.term)
            if ENTITY not in (left.type, right.type):
                comparisons.append(Term(symbol, pair))
            elif left.type == right.type and symbol == "==":
                comparisons.append(Term("same", pair))
            elif left.type == right.type and symbol == "!=":
                comparisons.append(Term("not", (Term("same", pair),)))
            else:
                raise JaxworldValueError(f"in {quote(node)}, an entity can only be compared with another, by == or !=")
        return comparisons[0] if len(comparisons) == 1 else Term("and", tuple(comparisons))

    def _lower_conditional(self, node: ast.IfExp) -> TypedTerm:
        if_true = self.infer(node.body)
        condition = self.check_boolean(node.test)
        if_false = self.infer(node.orelse)
        if ENTITY in (if_true.type, if_false.type):
            raise JaxworldValueError(f"{quote(node)} chooses an entity; `if` can only choose a number or a truth")
        result_type = BOOLEAN if if_true.type == if_false.type == BOOLEAN else NUMBER
        return TypedTerm(Term("if", (condition, if_true.term, if_false.term)), result_type)

    def _lower_call(self, call: ast.Call) -> TypedTerm:
        name = callee_name(call)
        if name in EFFECTS:
            raise JaxworldValueError(f"{name}() is an effect and has no value. Give it a string of its own in `then`.")
        if name in ("min", "max") and len(call.args) > 2 and not call.keywords:
            return TypedTerm(Term(name, tuple(map(self.check_number, call.args))), NUMBER)

        arguments = bind_arguments(call, FUNCTIONS, "function")
        if name in state_keys.EVENT_BY_FUNCTION:
            return TypedTerm(self._lower_event(name, arguments), BOOLEAN)
        if "kind" in arguments:
            return self._lower_kind_query(name, arguments)
        match name:
            case "killer":
                victim = self.check_damageable(arguments["entity"])
                return TypedTerm(Term(name, (victim,), group=self.symbols.damageable_kinds), ENTITY)
            case "inside":
                return TypedTerm(self._lower_inside(arguments), BOOLEAN)
            case "moving":
                return TypedTerm(sector_calls.lower_moving(self.symbols.sectors, arguments), BOOLEAN)
            case "pressed":
                button = match_name(parse_name(arguments["button"], "a button"), _BUTTONS, "button")
                return TypedTerm(Term(name, (self.check_player(arguments.get("player")),), button), BOOLEAN)
            case "activated":
                trigger_set = self.symbols.add_trigger_set(parse_names(arguments["tag"], "a tag"))
                return TypedTerm(Term(name, name=trigger_set), BOOLEAN)

        # The rest take only numbers, or only entities.
        check = self.check_entity if name in _PAIR_FUNCTIONS else self.check_number
        terms = {parameter: check(node) for parameter, node in arguments.items()}
        operands = tuple(terms[parameter] for parameter in FUNCTIONS[name].split())
        site = self.new_site() if name in _RANDOM_FUNCTIONS else ""
        return TypedTerm(Term(name, operands, site), BOOLEAN if name in _BOOLEAN_FUNCTIONS else NUMBER)

    def _lower_event(self, name: str, arguments: Arguments) -> Term:
        if name == "fired":
            entity = self.check_player(arguments.get("player"))
        elif name == "taken":
            entity = self.check_entity_in(arguments["entity"], [Pool.ITEMS], "is not an item")
        else:
            entity = self.check_damageable(arguments["entity"])
        return Term("event", (entity,), state_keys.EVENT_BY_FUNCTION[name])

    def _lower_kind_query(self, name: str, arguments: Arguments) -> TypedTerm:
        """Lowers `count`, `nearest` or `is_kind`."""
        group = self.symbols.resolve_kinds(parse_names(arguments["kind"], "a kind"))
        if name == "count":
            return TypedTerm(Term(name, group=group), NUMBER)
        if "entity" in arguments:
            entity = self.check_entity(arguments["entity"])
        else:
            entity = self._entities.get("self", self._entities["player"])
        return TypedTerm(Term(name, (entity,), group=group), ENTITY if name == "nearest" else BOOLEAN)

    def _lower_inside(self, arguments: Arguments) -> Term:
        """`inside` becomes a comparison of the entity's distance from the places with the reach."""
        entity = self.check_entity(arguments["entity"])
        place_set = self.symbols.add_place_set(parse_names(arguments["tag"], "a tag"))
        if "reach" in arguments:
            reach = self.check_number(arguments["reach"])
        else:
            reach = self._add_literal(self.symbols.default_reach)
        return Term("<=", (Term("gap", (entity,), place_set), reach))


def check_effect(checker: TypeChecker, node: ast.stmt) -> RuleEffect:
    """Checks and lowers one statement of a rule's `then`."""
    match node:
        case ast.Assign(targets=[target], value=value):
            return _lower_assignment(checker, "set", target, value)
        case ast.AugAssign(target=target, op=ast.Add(), value=value):
            return _lower_assignment(checker, "add", target, value)
        case ast.AugAssign(target=target, op=ast.Sub(), value=value):
            effect = _lower_assignment(checker, "add", target, value)
            negated = Term("negative", (dict(effect.values)["value"],))
            return effect._replace(values=(("value", negated),))
        case ast.AugAssign(target=target, op=op, value=value):
            return _lower_assignment(checker, "set", target, ast.BinOp(target, op, value))
        case ast.Expr(value=ast.NamedExpr(target=ast.Name(id=name), value=value)):
            return _lower_let(checker, name, value)
        case ast.Expr(value=ast.Call() as call) if callee_name(call) not in FUNCTIONS:
            arguments = bind_arguments(call, EFFECTS, "effect")
            return _lower_effect_call(checker, callee_name(call), arguments)
    raise JaxworldValueError(
        f"{quote(node)} is not an effect. Write an assignment, or call one of: {', '.join(EFFECTS)}."
    )


def check_spawn_setting(checker: TypeChecker, group: KindGroup, name: str) -> None:
    """Raises unless a spawn of these kinds can set this field, which must be `health` or one of their attributes."""
    match_name(name, ["health", *checker.symbols.attributes], "attribute")
    checker.symbols.check_field(name, group.kinds, writing=True)


def _static_kinds(entity: Term) -> tuple[int, ...]:
    """Returns the kinds that must all suit a use of the entity. A killer can be anything, and is checked as it runs."""
    return entity.group.kinds if entity.group and entity.op != "killer" else ()


def _lower_assignment(checker: TypeChecker, op: str, target: ast.expr, value: ast.expr) -> RuleEffect:
    symbols = checker.symbols
    match target:
        case ast.Attribute(value=owner, attr=name):
            entity = checker.check_entity(owner)
            symbols.check_field(name, _static_kinds(entity), writing=True)
            return RuleEffect(op, entity, name, (("value", checker.check_number(value)),))
        case ast.Name(id=name) if name in symbols.variables:
            return RuleEffect(op, None, name, (("value", checker.check_number(value)),))
        case ast.Name(id=name) if name in symbols.params or name in checker.locals:
            raise JaxworldValueError(f"{name!r} cannot change: only what is declared under [variables] can")
        case ast.Name(id=name):
            hint = suggest_name(name, symbols.variables)
            raise JaxworldValueError(f"unknown variable {name!r}. {hint} Variables are declared under [variables].")
    raise JaxworldValueError(f"{quote(target)} cannot be set: only a variable or an entity's field can")


def _lower_let(checker: TypeChecker, name: str, value: ast.expr) -> RuleEffect:
    check_new_name(name, [*checker.symbols.params, *checker.symbols.variables, *checker.locals])
    term, value_type = checker.infer(value)
    if value_type == ENTITY:
        raise JaxworldValueError(f"`let` names a number or a truth, and {quote(value)} is an entity")
    checker.locals[name] = value_type
    return RuleEffect("let", None, name, (("value", term),))


def _lower_effect_call(checker: TypeChecker, name: str, arguments: Arguments) -> RuleEffect:
    def check_numbers(*parameters: str) -> NamedTerms:
        return tuple((key, checker.check_number(node)) for key, node in arguments.items() if key in parameters)

    if name in sector_calls.SECTOR_EFFECTS:
        return sector_calls.lower_sector_effect(checker, name, arguments, NUMBER)
    match name:
        case "spawn":
            return _lower_spawn(checker, arguments)
        case "teleport":
            target = checker.check_entity(arguments["entity"])
            place_set = _check_destination(checker, arguments)
            return RuleEffect(name, target, place_set, check_numbers(*_PLACEMENT_PARAMETERS), checker.new_site())
        case "remove":
            pools = [pool for pool in Pool if pool != Pool.PLAYERS]
            target = checker.check_entity_in(arguments["entity"], pools, "cannot be removed. Use damage() or end().")
            return RuleEffect(name, target)
        case "damage":
            target = checker.check_damageable(arguments["entity"])
            if state_keys.HURT not in checker.symbols.attributes:
                raise JaxworldValueError("damage() needs combat, which this world has switched off")
            return RuleEffect(name, target, state_keys.HURT, check_numbers("amount"))
        case "give":
            target = checker.check_entity(arguments["entity"])
            field = parse_name(arguments["attribute"], "an attribute")
            checker.symbols.check_field(field, _static_kinds(target), writing=True)
            return RuleEffect(name, target, field, check_numbers("amount", "limit"))
        case "push":
            return RuleEffect(name, checker.check_entity(arguments["entity"]), values=check_numbers("x", "y", "z"))
        case "activate":
            return RuleEffect(name, name=checker.symbols.add_trigger_set(parse_names(arguments["tag"], "a tag")))
        case "reward":
            return RuleEffect(name, checker.check_player(arguments.get("player")), values=check_numbers("amount"))
    return RuleEffect(name)  # end()


def _check_destination(checker: TypeChecker, arguments: Arguments) -> str:
    """Checks where a spawn or a teleport goes. Returns the name of its place set, or "" if it has no tag."""
    if ("x" in arguments) != ("y" in arguments):
        raise JaxworldValueError("a place needs both x and y")
    if "tag" not in arguments:
        return ""
    if "x" in arguments:
        raise JaxworldValueError("give either x and y or a tag, not both")
    return checker.symbols.add_place_set(parse_names(arguments["tag"], "a tag"))


def _lower_spawn(checker: TypeChecker, arguments: Arguments) -> RuleEffect:
    symbols = checker.symbols
    kind = match_name(parse_name(arguments["kind"], "one kind"), symbols.kinds.names, "kind")
    if kind == "player":
        raise JaxworldValueError("a rule cannot spawn a player. Use teleport(), or set `players` under [episode].")
    group = symbols.resolve_kinds([kind])
    for parameter in arguments:
        match_name(parameter, [*_SPAWN_PARAMETERS, "health", *symbols.attributes], "argument of spawn")
        if parameter not in _SPAWN_PARAMETERS:
            check_spawn_setting(checker, group, parameter)

    retry = checker.check_boolean(arguments["retry"]).op if "retry" in arguments else "false"
    if retry not in ("true", "false"):
        raise JaxworldValueError(f"`retry` must be written as true or false, not {quote(arguments['retry'])}")

    values = []
    settings = []
    for parameter, node in arguments.items():
        if parameter in _PLACEMENT_PARAMETERS:
            values.append((parameter, checker.check_number(node)))
        elif parameter not in _SPAWN_PARAMETERS:
            settings.append((parameter, checker.check_number(node)))
    return RuleEffect(
        "spawn",
        name=_check_destination(checker, arguments),
        values=tuple(values),
        site=checker.new_site(),
        group=group,
        settings=tuple(settings),
        retry=retry == "true",
    )
