"""Checks an effect, and makes a RuleEffect of it."""

import ast
from collections.abc import Mapping

from jaxworld.core.errors import JaxworldError, match_name, suggestion
from jaxworld.core.kinds import Pool
from jaxworld.rules.language.expressions import ENTITY, Expressions, certain_kinds
from jaxworld.rules.language.signatures import EFFECTS, FUNCTIONS, bind, callee
from jaxworld.rules.language.syntax import name_in, names_in, shown
from jaxworld.rules.language.tree import KindGroup, NamedTerms, RuleEffect, Term
from jaxworld.rules.language.vocabulary import check_new_name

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
    raise JaxworldError(f"{shown(node)} is not an effect. Write an assignment, or call one of: {', '.join(EFFECTS)}.")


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
            raise JaxworldError(f"{name!r} cannot change: only what is declared under [variables] can")
        case ast.Name(id=name):
            hint = suggestion(name, vocabulary.variables)
            raise JaxworldError(f"unknown variable {name!r}. {hint} Variables are declared under [variables].")
    raise JaxworldError(f"{shown(target)} cannot be set: only a variable or an entity's field can")


def _local(checker: Expressions, name: str, value: ast.expr) -> RuleEffect:
    check_new_name(name, [*checker.vocabulary.params, *checker.vocabulary.variables, *checker.locals])
    term, checker.locals[name] = checker.typed(value)
    if checker.locals[name] == ENTITY:
        raise JaxworldError(f"`let` names a number or a truth, and {shown(value)} is an entity")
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
                raise JaxworldError("damage() needs combat, which this world has switched off")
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
        raise JaxworldError("a place needs both x and y")
    if "x" in given and "tag" in given:
        raise JaxworldError("give either x and y or a tag, not both")
    return checker.vocabulary.place(names_in(given["tag"], "a tag")) if "tag" in given else ""


def _spawn(checker: Expressions, given: dict[str, ast.expr]) -> RuleEffect:
    vocabulary = checker.vocabulary
    kind = match_name(name_in(given["kind"], "one kind"), vocabulary.kinds.names, "kind")
    if kind == "player":
        raise JaxworldError("a rule cannot spawn a player. Use teleport(), or set `players` under [episode].")
    group = vocabulary.group([kind])
    for word in given:
        match_name(word, [*_SPAWN_WORDS, "health", *vocabulary.attributes], "argument of spawn")
        if word not in _SPAWN_WORDS:
            check_setting(checker, group, word)
    retry = checker.truth(given["retry"]).op if "retry" in given else "false"
    if retry not in ("true", "false"):
        raise JaxworldError(f"`retry` must be written as true or false, not {shown(given['retry'])}")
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
