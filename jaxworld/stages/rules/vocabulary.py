"""The names that one world's rules can use.

MERGED: What each function and effect takes, and the matching of a call to that."""

import ast
import keyword
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from jaxworld.core.frame import Semantic
from jaxworld.core.kinds import Kinds, Pool
from jaxworld.errors import JaxworldValueError, match_name, suggestion
from jaxworld.stages.rules.parser import names_in, shown
from jaxworld.stages.rules.program import KindGroup

CATEGORIES = {semantic.name.lower(): int(semantic) for semantic in Semantic if semantic >= Semantic.PLAYER}
RESERVED = ("true", "false", "tick", "level", "self", "other", "player")
FIELDS = ("x", "y", "z", "angle", "speed", "health", "alive", "id")
_WRITABLE = ("angle", "health")


def check_new_name(name: str, taken: Collection[str]) -> None:
    if not name.isidentifier() or keyword.iskeyword(name) or name in RESERVED:
        raise JaxworldValueError(
            f"{name!r} cannot be a name in rules. Use letters, digits and underscores, and no word of the language."
        )
    if name in taken:
        raise JaxworldValueError(f"the name {name!r} is already in use")


@dataclass
class Vocabulary:
    """It also gathers the numbers and the sets of tags that checked text refers to."""

    kinds: Kinds
    attributes: Mapping[str, int]  # how many slots have each
    params: Collection[str]
    variables: Collection[str]
    tags: Mapping[str, Collection[str]]  # of each level, by its name
    reach: float  # how far a tagged place extends, unless a rule says
    specials: Collection[str] = ()  # the tags of the triggers in any level
    literals: dict[str, float] = field(default_factory=dict)
    wires: dict[str, tuple[str, ...]] = field(default_factory=dict)
    places: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def wire(self, tags: Sequence[str]) -> str:
        """The name of the set of triggers that have any of the tags."""
        if missing := [tag for tag in tags if tag not in self.specials]:
            raise JaxworldValueError(f"no special has the tag {missing[0]!r}. {suggestion(missing[0], self.specials)}")
        distinct = tuple(sorted(set(tags)))
        self.wires[name := repr(list(distinct))] = distinct
        return name

    def group(self, names: Iterable[str]) -> KindGroup:
        """A name is that of a kind, or else of a category."""
        numbers: set[int] = set()
        for given in names:
            name = match_name(given, [*self.kinds.names, *CATEGORIES], "kind")
            if name in self.kinds.names:
                numbers.add(self.kinds.index(name))
            else:
                numbers.update(np.flatnonzero(self.kinds.semantic == CATEGORIES[name]).tolist())
        return self._spanning(numbers)

    @property
    def fighters(self) -> KindGroup:
        return self._spanning([kind for kind, pool in enumerate(self.kinds.pools) if pool <= Pool.ACTORS])

    def _spanning(self, kinds: Collection[int]) -> KindGroup:
        runs = [run for kind in kinds if (run := self.kinds.slots(self.kinds.pools[kind]))] or [range(0)]
        return KindGroup(tuple(sorted(kinds)), min(run.start for run in runs), max(run.stop for run in runs))

    def outside(self, kinds: Iterable[int], pools: Collection[int]) -> str | None:
        """The name of a kind that lives in none of the pools, if there is one."""
        return next((self.kinds.names[kind] for kind in kinds if self.kinds.pools[kind] not in pools), None)

    def check_field(self, name: str, kinds: Iterable[int], writing: bool) -> None:
        """All the kinds must have it."""
        if writing and name in FIELDS and name not in _WRITABLE:
            hints = dict.fromkeys("xyz", " Use teleport().") | {"speed": " Use push().", "alive": " Use damage()."}
            raise JaxworldValueError(f"`{name}` cannot be set.{hints.get(name, '')}")
        if name in FIELDS:
            return
        if name not in self.attributes:
            known = [*(_WRITABLE if writing else FIELDS), *self.attributes]
            raise JaxworldValueError(f"unknown attribute {name!r}. {suggestion(name, known)}")
        if lacking := self.outside(kinds, [p for p in Pool if self.kinds.pool_ends[p] <= self.attributes[name]]):
            raise JaxworldValueError(f"{lacking!r} has no attribute {name!r}. Add it to that kind's `attributes`.")

    def place(self, tags: Sequence[str]) -> str:
        """The name of the set of places that have any of the tags."""
        for level, known in self.tags.items():
            if missing := [tag for tag in tags if tag not in known]:
                raise JaxworldValueError(f"{level} has no place tagged {missing[0]!r}. {suggestion(missing[0], known)}")
        distinct = tuple(sorted(set(tags)))
        self.places[name := repr(list(distinct))] = distinct
        return name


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
        raise JaxworldValueError(f"{shown(call.func)} is not a function")
    return call.func.id


def bind(call: ast.Call, signatures: Mapping[str, str], what: str) -> dict[str, ast.expr]:
    """The arguments by name, in the order in which they are written."""
    name = match_name(callee(call), signatures, what)
    words = signatures[name].split()
    usage = f"{name}({', '.join(word.rstrip('?') + '=' * word.endswith('?') for word in words if word != '*')})"
    known = [word.rstrip("?") for word in words if word not in ("*", "...")]
    most = words.index("*") if "*" in words else len(known)
    if len(call.args) > most:
        raise JaxworldValueError(f"{shown(call)} has too many arguments without a name. Write {usage}.")
    given = dict(zip(known, call.args, strict=False))
    for argument in call.keywords:
        if argument.arg is None or argument.arg in given:
            raise JaxworldValueError(f"{shown(call)} gives an argument twice or unpacks some. Write {usage}.")
        given[argument.arg if "..." in words else match_name(argument.arg, known, f"argument of {name}")] = (
            argument.value
        )
    if missing := [word for word in words if word.isalpha() and word not in given]:
        raise JaxworldValueError(f"{shown(call)} lacks `{missing[0]}`. Write {usage}.")
    return given


def kinds_in(root: ast.AST) -> Iterator[tuple[str, str]]:
    """Each name that stands where a kind belongs, with the function that it is given to."""
    signatures = FUNCTIONS | EFFECTS
    for node in ast.walk(root):
        if isinstance(node, ast.Call) and "kind" in signatures.get(callee(node), "").split():
            for name in names_in(bind(node, signatures, "function")["kind"], "a kind"):
                yield name, callee(node)
