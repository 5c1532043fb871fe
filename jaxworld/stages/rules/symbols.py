"""The names that rules can use: the language's built-ins, and the symbol table of one world."""

import ast
import keyword
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from jaxworld.core.frame import Semantic
from jaxworld.core.kinds import Kinds, Pool
from jaxworld.errors import JaxworldValueError, match_name, suggest_name
from jaxworld.stages.rules.parser import parse_names, quote
from jaxworld.stages.rules.program import KindGroup
from jaxworld.stages.rules.sector_calls import SECTOR_EFFECTS, SECTOR_FUNCTIONS, SectorNames

CATEGORIES = {semantic.name.lower(): int(semantic) for semantic in Semantic if semantic >= Semantic.PLAYER}
RESERVED = ("true", "false", "tick", "level", "self", "other", "player")
FIELDS = ("x", "y", "z", "angle", "speed", "health", "alive", "id")  # which every entity has, beside its attributes
_WRITABLE_FIELDS = ("angle", "health")
_READ_ONLY_HINTS = dict.fromkeys("xyz", " Use teleport().") | {"speed": " Use push().", "alive": " Use damage()."}

# The signatures of the built-ins. A parameter that ends in "?" is optional, those after "*" are keyword-only, and "..."
# accepts any other keyword.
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
    **SECTOR_FUNCTIONS,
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
    **SECTOR_EFFECTS,
}


@dataclass
class SymbolTable:
    """The names that one world defines. It also collects the literals and tag sets that the checker meets.

    Attributes:
        kinds: The world's kinds.
        attributes: For each attribute, the number of leading slots that have it.
        params: The names under `[params]`.
        variables: The names under `[variables]`.
        place_tags: For each level's name, the tags of its places.
        default_reach: How far a tagged place extends, in world units, unless a rule says.
        trigger_tags: The tags of the triggers in any level.
        literals: Collected: the value of each literal, by its name in `world.numbers`.
        trigger_sets: Collected: the tags in each set of triggers, by the set's name.
        place_sets: Collected: the tags in each set of places, by the set's name.
        sectors: The tags and textures that calls about sectors can name.
    """

    kinds: Kinds
    attributes: Mapping[str, int]
    params: Collection[str]
    variables: Collection[str]
    place_tags: Mapping[str, Collection[str]]
    default_reach: float
    trigger_tags: Collection[str] = ()
    literals: dict[str, float] = field(default_factory=dict)
    trigger_sets: dict[str, tuple[str, ...]] = field(default_factory=dict)
    place_sets: dict[str, tuple[str, ...]] = field(default_factory=dict)
    sectors: SectorNames = field(default_factory=SectorNames)

    def add_trigger_set(self, tags: Sequence[str]) -> str:
        """Registers the set of triggers that have any of the tags, and returns its name."""
        for tag in tags:
            if tag not in self.trigger_tags:
                raise JaxworldValueError(f"no special has the tag {tag!r}. {suggest_name(tag, self.trigger_tags)}")
        return _add_tag_set(self.trigger_sets, tags)

    def add_place_set(self, tags: Sequence[str]) -> str:
        """Registers the set of places that have any of the tags, and returns its name. Every level needs every tag."""
        for level, level_tags in self.place_tags.items():
            for tag in tags:
                if tag not in level_tags:
                    raise JaxworldValueError(f"{level} has no place tagged {tag!r}. {suggest_name(tag, level_tags)}")
        return _add_tag_set(self.place_sets, tags)

    def resolve_kinds(self, names: Iterable[str]) -> KindGroup:
        """Returns the kinds that some names stand for. Each is the name of a kind, or else of a category."""
        indices: set[int] = set()
        for spelling in names:
            name = match_name(spelling, [*self.kinds.names, *CATEGORIES], "kind")
            if name in self.kinds.names:
                indices.add(self.kinds.index(name))
            else:
                indices.update(np.flatnonzero(self.kinds.semantic == CATEGORIES[name]).tolist())
        return self._make_group(indices)

    @property
    def damageable_kinds(self) -> KindGroup:
        """The kinds that can be hurt: players and actors."""
        return self._make_group([kind for kind, pool in enumerate(self.kinds.pools) if pool <= Pool.ACTORS])

    def find_kind_outside(self, kinds: Iterable[int], pools: Collection[int]) -> str | None:
        """Returns the name of the first kind that is in none of the pools, if there is one."""
        return next((self.kinds.names[kind] for kind in kinds if self.kinds.pools[kind] not in pools), None)

    def check_field(self, name: str, kinds: Iterable[int], writing: bool) -> None:
        """Raises unless all the kinds have this field or attribute, and a rule may set it if it is `writing`."""
        if name in FIELDS:
            if writing and name not in _WRITABLE_FIELDS:
                raise JaxworldValueError(f"`{name}` cannot be set.{_READ_ONLY_HINTS.get(name, '')}")
            return
        if name not in self.attributes:
            fields = _WRITABLE_FIELDS if writing else FIELDS
            raise JaxworldValueError(f"unknown attribute {name!r}. {suggest_name(name, [*fields, *self.attributes])}")
        covered_pools = [pool for pool in Pool if self.kinds.pool_ends[pool] <= self.attributes[name]]
        if kind := self.find_kind_outside(kinds, covered_pools):
            raise JaxworldValueError(f"{kind!r} has no attribute {name!r}. Add it to that kind's `attributes`.")

    def _make_group(self, kinds: Collection[int]) -> KindGroup:
        ranges = [self.kinds.slots(self.kinds.pools[kind]) for kind in kinds]
        ranges = [slots for slots in ranges if slots]
        start = min((slots.start for slots in ranges), default=0)
        stop = max((slots.stop for slots in ranges), default=0)
        return KindGroup(tuple(sorted(kinds)), start, stop)


def _add_tag_set(tag_sets: dict[str, tuple[str, ...]], tags: Sequence[str]) -> str:
    distinct = sorted(set(tags))
    name = repr(distinct)
    tag_sets[name] = tuple(distinct)
    return name


def check_new_name(name: str, taken: Collection[str]) -> None:
    """Raises unless a parameter, a variable or a local can be declared under this name."""
    if not name.isidentifier() or keyword.iskeyword(name) or name in RESERVED:
        raise JaxworldValueError(
            f"{name!r} cannot be a name in rules. Use letters, digits and underscores, and no word of the language."
        )
    if name in taken:
        raise JaxworldValueError(f"the name {name!r} is already in use")


def callee_name(call: ast.Call) -> str:
    """Returns the name of the function or effect that is called."""
    if not isinstance(call.func, ast.Name):
        raise JaxworldValueError(f"{quote(call.func)} is not a function")
    return call.func.id


def bind_arguments(call: ast.Call, signatures: Mapping[str, str], what: str) -> dict[str, ast.expr]:
    """Matches a call to its signature.

    Args:
        call: The call.
        signatures: `FUNCTIONS`, `EFFECTS` or both.
        what: "function" or "effect", for the error about an unknown name.

    Returns:
        The arguments by their parameters' names, in the order in which they are written.
    """
    name = match_name(callee_name(call), signatures, what)
    signature = signatures[name].split()
    usage = _format_usage(name, signature)
    parameters = [token.rstrip("?") for token in signature if token not in ("*", "...")]
    max_positional = signature.index("*") if "*" in signature else len(parameters)
    if len(call.args) > max_positional:
        raise JaxworldValueError(f"{quote(call)} has too many arguments without a name. Write {usage}.")

    arguments = dict(zip(parameters, call.args, strict=False))
    for argument in call.keywords:
        parameter = argument.arg
        if parameter is None or parameter in arguments:
            raise JaxworldValueError(f"{quote(call)} gives an argument twice or unpacks some. Write {usage}.")
        if "..." not in signature:
            parameter = match_name(parameter, parameters, f"argument of {name}")
        arguments[parameter] = argument.value

    for token in signature:
        is_required = token.isalpha()
        if is_required and token not in arguments:
            raise JaxworldValueError(f"{quote(call)} lacks `{token}`. Write {usage}.")
    return arguments


def _format_usage(name: str, signature: Sequence[str]) -> str:
    """Returns a signature as the manual writes it, such as `nearest(kind, entity=)`."""
    parameters = [token.replace("?", "=") for token in signature if token != "*"]
    return f"{name}({', '.join(parameters)})"


def find_kind_arguments(root: ast.AST) -> Iterator[tuple[str, str]]:
    """Yields each name that is passed as a `kind`, with the name of the function or effect that takes it."""
    signatures = FUNCTIONS | EFFECTS
    for node in ast.walk(root):
        if isinstance(node, ast.Call) and "kind" in signatures.get(callee_name(node), "").split():
            arguments = bind_arguments(node, signatures, "function")
            for name in parse_names(arguments["kind"], "a kind"):
                yield name, callee_name(node)
