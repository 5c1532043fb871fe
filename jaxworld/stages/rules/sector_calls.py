"""The signatures of the rule language's calls about sectors, and their lowering. `sector_effects` runs them.

A call names a set of the map's integer tags, which a compiled rule holds as text such as "3 100-388".
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from jaxworld.errors import JaxworldValueError, match_name, suggest_name
from jaxworld.stages.rules import state_keys
from jaxworld.stages.rules.parser import parse_name, parse_names, quote
from jaxworld.stages.rules.program import RuleEffect, Term
from jaxworld.terrain.sectors.changes import MAX_TAG
from jaxworld.terrain.sectors.layout import SKY

if TYPE_CHECKING:
    from jaxworld.stages.rules.checker import TypeChecker

SECTOR_FUNCTIONS = {"moving": "tag"}
SECTOR_EFFECTS = {
    **dict.fromkeys(("move_floor", "move_ceiling"), "tag * to? by? speed? crush? where? under?"),
    "waggle_floor": "tag amplitude period * phase? ticks? where? under?",
    **dict.fromkeys(("set_floor_texture", "set_ceiling_texture"), "tag texture * where? under?"),
    "set_wall_texture": "tag texture * side? part? where?",
    "set_floor_damage": "tag amount * interval? leakiness? where? under?",
    "set_light": "tag light * ticks? where? under?",
    "glow_light": "tag high low ticks * where? under?",
}
MOVES = ("move_floor", "move_ceiling", "waggle_floor")
ROLL = "roll"  # in an effect's arguments: a random number for each tag, which all effects of a tick share

_CHOICES = {"side": ("front", "back"), "part": ("upper", "middle", "lower")}


@dataclass(frozen=True)
class SectorNames:
    """What the calls can name in one world."""

    sector_tags: Mapping[str, Sequence[int]] = field(default_factory=dict)  # the integer tags behind each name
    line_ids: Mapping[str, Sequence[int]] = field(default_factory=dict)
    flats: Mapping[str, int] = field(default_factory=dict)  # the index of each in every level's `SectorChanges`
    wall_textures: Mapping[str, int] = field(default_factory=dict)


def parse_tags(node: ast.expr) -> tuple[list[str], bool]:
    """Returns the names in a `tag` argument, and whether it is a range, of which not every tag needs to exist."""
    match node:
        case ast.Call(func=ast.Name(id="range"), args=[ast.Constant(int(start)), ast.Constant(int(stop))], keywords=[]):
            return [str(tag) for tag in range(start, min(stop, MAX_TAG + 1))], True
        case ast.Call():
            raise JaxworldValueError(
                f"expected a tag, a list of tags or a range such as range(1, 9), not {quote(node)}"
            )
    return parse_names(node, "a tag"), False


def parse_texture(effect: str, node: ast.expr) -> str:
    """Returns the texture that an effect names, as a layout spells it."""
    name = parse_name(node, "a texture")
    if effect == "set_wall_texture":
        return "" if name == "-" else name
    return SKY if name in ("sky", "f_sky1") else name


def lower_moving(names: SectorNames, arguments: Mapping[str, ast.expr]) -> Term:
    """Lowers `moving(tag)`."""
    if not names.sector_tags:
        raise JaxworldValueError("only a rule can ask whether a sector is moving")
    return Term("moving", name=encode_tags(_resolve_tags(arguments["tag"], names.sector_tags, "sector")))


def lower_sector_effect(
    checker: TypeChecker, name: str, arguments: Mapping[str, ast.expr], number_type: str
) -> RuleEffect:
    """Checks and lowers one of `SECTOR_EFFECTS`. `number_type` is the checker's name for the type of a number."""
    symbols = checker.symbols
    is_wall = name == "set_wall_texture"
    known_tags = symbols.sectors.line_ids if is_wall else symbols.sectors.sector_tags
    tags = _resolve_tags(arguments["tag"], known_tags, "wall" if is_wall else "sector")
    if name in MOVES and 0 in tags:
        raise JaxworldValueError("the tag 0 stands for the untagged sectors, which cannot move")
    if name.startswith("move") and ("to" in arguments) == ("by" in arguments):
        raise JaxworldValueError(f"{name}() needs either `to`, a height, or `by`, a distance upwards")
    if (name == "set_floor_damage" or "crush" in arguments) and state_keys.HURT not in symbols.attributes:
        raise JaxworldValueError(f"this {name}() does damage, which needs combat. This world has switched that off.")

    def lower(parameter: str, node: ast.expr) -> Term:
        if parameter == "texture":
            textures = symbols.sectors.wall_textures if is_wall else symbols.sectors.flats
            return Term("index", name=str(textures[parse_texture(name, node)]))
        if parameter in _CHOICES:
            choice = match_name(parse_name(node, f"a {parameter}"), _CHOICES[parameter], parameter)
            return Term("index", name=str(_CHOICES[parameter].index(choice)))
        check = {"where": checker.check_boolean, "under": checker.check_entity}.get(parameter, checker.check_number)
        return check(node)

    # A world's own `roll` takes precedence.
    adds_roll = ROLL not in [*symbols.params, *symbols.variables, *checker.locals]
    if adds_roll:
        checker.locals[ROLL] = number_type
    values = tuple((key, lower(key, node)) for key, node in arguments.items() if key != "tag")
    if adds_roll:
        del checker.locals[ROLL]
    return RuleEffect(name, name=encode_tags(tags), values=values)


def _resolve_tags(node: ast.expr, known: Mapping[str, Sequence[int]], what: str) -> set[int]:
    names, is_range = parse_tags(node)
    if is_range and not any(name in known for name in names):
        raise JaxworldValueError(f"no {what} has a tag in {quote(node)}")
    for name in () if is_range else names:
        if name not in known:
            raise JaxworldValueError(f"no {what} has the tag {name!r}. {suggest_name(name, known)}")
    return {tag for name in names for tag in known.get(name, ())}


def encode_tags(tags: Collection[int]) -> str:
    """Writes tags as runs."""
    runs = []
    for _, pairs in itertools.groupby(enumerate(sorted(tags)), lambda pair: pair[1] - pair[0]):
        run = [tag for _, tag in pairs]
        runs.append(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}")
    return " ".join(runs)


def decode_tags(text: str) -> list[int]:
    """Reads what `encode_tags` wrote."""
    runs = [run.split("-") for run in text.split()]
    return [tag for run in runs for tag in range(int(run[0]), int(run[-1]) + 1)]
