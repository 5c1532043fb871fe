"""What each function and effect takes, and the matching of a call to that."""

import ast
from collections.abc import Iterator, Mapping

from jaxworld.core.errors import JaxworldError, match_name
from jaxworld.rules.language.syntax import names_in, shown

# A parameter that ends in "?" is optional, those after "*" need their keyword, and "..." takes any other keyword.
FUNCTIONS = {
    **dict.fromkeys(("abs", "floor", "sqrt", "sin", "cos"), "value"),
    **dict.fromkeys(("min", "max", "distance", "touching", "sees", "in_sight"), "a b"),
    **dict.fromkeys(("uniform", "integer"), "low high"),
    **dict.fromkeys(("died", "hurt", "killer", "taken"), "entity"),
    "clamp": "value low high",
    "chance": "probability",
    "every": "ticks",
    "count": "kind",
    "nearest": "kind entity?",
    "is_kind": "entity kind",
    "inside": "entity tag reach?",
    "activated": "tag",
    "fired": "player?",
    "pressed": "button player?",
}
EFFECTS = {
    "spawn": "kind * x? y? z? tag? angle? count? retry? ...",
    "remove": "entity",
    "damage": "entity amount",
    "give": "entity attribute amount limit?",
    "teleport": "entity * x? y? z? tag? angle?",
    "push": "entity * x? y? z?",
    "reward": "amount player?",
    "activate": "tag",
    "end": "",
}


def callee(call: ast.Call) -> str:
    if not isinstance(call.func, ast.Name):
        raise JaxworldError(f"{shown(call.func)} is not a function")
    return call.func.id


def bind(call: ast.Call, signatures: Mapping[str, str], what: str) -> dict[str, ast.expr]:
    """The arguments by name, in the order in which they are written."""
    name = match_name(callee(call), signatures, what)
    words = signatures[name].split()
    usage = f"{name}({', '.join(word.rstrip('?') + '=' * word.endswith('?') for word in words if word != '*')})"
    known = [word.rstrip("?") for word in words if word not in ("*", "...")]
    most = words.index("*") if "*" in words else len(known)
    if len(call.args) > most:
        raise JaxworldError(f"{shown(call)} has too many arguments without a name. Write {usage}.")
    given = dict(zip(known, call.args, strict=False))
    for keyword in call.keywords:
        if keyword.arg is None or keyword.arg in given:
            raise JaxworldError(f"{shown(call)} gives an argument twice or unpacks some. Write {usage}.")
        given[keyword.arg if "..." in words else match_name(keyword.arg, known, f"argument of {name}")] = keyword.value
    if missing := [word for word in words if word.isalpha() and word not in given]:
        raise JaxworldError(f"{shown(call)} lacks `{missing[0]}`. Write {usage}.")
    return given


def kinds_in(root: ast.AST) -> Iterator[tuple[str, str]]:
    """Each name that stands where a kind belongs, with the function that it is given to."""
    signatures = FUNCTIONS | EFFECTS
    for node in ast.walk(root):
        if isinstance(node, ast.Call) and "kind" in signatures.get(callee(node), "").split():
            for name in names_in(bind(node, signatures, "function")["kind"], "a kind"):
                yield name, callee(node)
