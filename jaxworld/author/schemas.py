"""The JSON schemas of an answer: the whole format, and a part of it in which a small model can hardly go wrong."""

from collections.abc import Iterable
from typing import Any

from jaxworld.author.replies import FILE_KEYS, GAME_KEYS, LIMITS
from jaxworld.config.validation import Schema
from jaxworld.core.action import BUTTONS
from jaxworld.worlds.art import textures
from jaxworld.worlds.art.sprites import SHAPES
from jaxworld.worlds.catalogue import GAMES
from jaxworld.worlds.spec import Key, WorldSpec

COLOURS = (
    *("red", "orange", "yellow", "gold", "green", "lime", "cyan", "blue", "purple", "pink", "brown", "white"),
    *("silver", "grey", "black"),
)
_NAME, _NUMBER = "[a-z_]{1,20}", r"-?[0-9]{1,5}(\.[0-9]{1,4})?"


def full_schema() -> Schema:
    """That of a world file, with no key that names a file, with an answer's limits, and with `remove`."""
    source = WorldSpec.model_json_schema()
    schema = _plain(source, source["$defs"])
    for *table, name in (*FILE_KEYS, ("version",), ("ignore_scripts",)):
        del part_of(schema, tuple(table))["properties"][name]
    for key in GAME_KEYS:
        part_of(schema, key)["enum"] = list(GAMES)
    part_of(schema, ("episode", "buttons", "*"))["enum"] = list(BUTTONS)
    del part_of(schema, ("rules", "*"))["required"]  # llama.cpp would have `then` written before its condition
    bounds = {"array": "maxItems", "object": "maxProperties", "integer": "maximum", "number": "maximum"}
    for key, most in LIMITS.items():
        for branch in part_of(schema, key).get("anyOf", [part_of(schema, key)]):
            branch.update({bounds[branch["type"]]: most} if branch["type"] in bounds else {})
    schema["properties"]["remove"] = _list({"type": "string"}, LIMITS["rules",])
    return schema


def small_schema(edited: dict[str, Any] | None) -> Schema:
    """Names are choices and rules follow patterns. `edited` has the tables of the world that is changed, if any."""
    full, world = full_schema(), edited or {}

    def some(key: Key, names: str, **narrowed: Schema) -> Schema:
        table = part_of(full, key)
        kept = {name: narrowed.get(name) or table["properties"][name] for name in names.split()}
        return table | {"properties": kept}

    texture, name, number = _choice(textures.NAMES), _matching([_NAME]), {"type": "number"}
    ground = "floor_texture ceiling_texture light ceiling damage"
    cell = ("terrain", "legend", "*")
    legend = {
        ".": some(cell, ground, floor_texture=texture, ceiling_texture=texture),
        "#": some(cell, "wall", wall=texture),
    }
    kind = some(
        ("kinds", "*"),
        "shape colour radius height solid health hunts speed melee",
        shape=_choice(SHAPES),
        colour=_choice(COLOURS),
        melee=some(("kinds", "*", "melee"), "damage"),
    )
    removable = [f"spawns.{spawn['kind']}" for spawn in world.get("spawns", [])]
    removable += [f"rules.{rule['name']}" for rule in world.get("rules", []) if "name" in rule]
    parts = {
        "extends": None if edited else _choice(["maze"]),
        "terrain": some(("terrain",), "size legend", legend=_table(legend)),
        "episode": some(("episode",), "players bots timeout living_reward death_penalty"),
        "view": some(("view",), "crosshair greyscale"),
        "movement": some(("movement",), "thrust friction gravity jump_speed"),
        "params": _table(dict.fromkeys(world["params"], number)) if world.get("params") else None,
        "kinds": part_of(full, ("kinds",)) | {"additionalProperties": kind},
        "spawns": _list(some(("spawns", "*"), "kind count", kind=name), 3),
        "rules": _list({"anyOf": _rule_forms(world)}, 3),
        "remove": _list(_choice(dict.fromkeys(removable)), 3) if removable else None,
    }
    return _table({key: part for key, part in parts.items() if part})


def _rule_forms(world: dict[str, Any]) -> list[Schema]:
    """With and without `each`. A rule can only use numbers that the world has, and replace a rule that it has."""
    attributes = ["health", *world.get("kinds", {}).get("player", {}).get("attributes", {})]
    number = "|".join([*(rf"player\.{name}" for name in attributes), *world.get("variables", {})])
    conditions = [rf"every\({_NUMBER}\)", r"pressed\((use|attack|jump|crouch)\)"]
    conditions += [rf"(tick|count\({_NAME}\)|{number}) (==|<|<=|>|>=) {_NUMBER}"]
    effects = [r"end\(\)", r"teleport\(player\)", rf"reward\({_NUMBER}\)", rf"spawn\({_NAME}\)"]
    effects += [rf"damage\(player, {_NUMBER}\)", rf"({number}) (\+=|-=|=) {_NUMBER}"]
    of_each = [r"touching\(self, player\)", r"died\(self\)", rf"distance\(self, player\) (<|>) {_NUMBER}"]
    forms = [
        {"each": _matching([_NAME]), "when": _matching(of_each), "then": _matching([r"remove\(self\)", *effects])},
        {"when": _matching(conditions), "then": _matching(effects)},
    ]
    forms = [form | {"then": _list(form["then"], 4) | {"minItems": 1}} for form in forms]
    if names := [rule["name"] for rule in world.get("rules", []) if "name" in rule]:
        forms += [{"name": _choice(names)} | form for form in forms]
    return [_table(form) | {"required": list(form)} for form in forms]


def in_order(value: Any, schema: Schema) -> Any:
    """A server that enforces a schema also enforces the order of its keys, so examples must teach that order."""
    if isinstance(value, list):
        return [in_order(item, schema.get("items", {})) for item in value]
    if not isinstance(value, dict):
        return value
    fields: dict[str, Any] = schema.get("properties") or dict.fromkeys(value, schema.get("additionalProperties", {}))
    return {name: in_order(value[name], field) for name, field in fields.items() if name in value}


def part_of(schema: Schema, key: Key) -> Schema:
    for name in key:
        schema = schema.get("items") or schema["additionalProperties"] if name == "*" else schema["properties"][name]
    return schema


def _plain(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    """Without references, nulls, tuples and titles, which servers understand unevenly."""
    if "$ref" in schema:
        return _plain(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    plain = {word: value for word, value in schema.items() if word not in ("$defs", "title", "description")}
    if plain.get("default", 0) is None:
        del plain["default"]
    if pair := plain.pop("prefixItems", None):
        plain["items"] = pair[0] if all(item == pair[0] for item in pair) else {"type": "number"}
    for word in ("items", "additionalProperties"):
        if isinstance(plain.get(word), dict):
            plain[word] = _plain(plain[word], definitions)
    if "properties" in plain:
        plain["properties"] = {name: _plain(part, definitions) for name, part in plain["properties"].items()}
    branches = [_plain(one, definitions) for one in plain.pop("anyOf", []) if one.get("type") != "null"]
    return plain | ({"anyOf": branches} if len(branches) > 1 else branches[0] if branches else {})


def _table(properties: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _list(item: Schema, most: int) -> Schema:
    return {"type": "array", "items": item, "maxItems": most}


def _choice(names: Iterable[str]) -> Schema:
    return {"type": "string", "enum": list(names)}


def _matching(patterns: Iterable[str]) -> Schema:
    return {"type": "string", "pattern": f"^({'|'.join(patterns)})$"}
