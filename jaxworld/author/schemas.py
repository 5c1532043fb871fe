"""The JSON schemas that constrain an answer: the whole format, and a subset that a small model can hardly get wrong."""

from collections.abc import Iterable
from typing import Any

from jaxworld.author.replies import FILE_KEYS, GAME_KEYS, LIMITS
from jaxworld.config.messages import JsonSchema
from jaxworld.config.tables import KeyPath
from jaxworld.core.action import BUTTONS
from jaxworld.worlds.art import textures
from jaxworld.worlds.art.sprites import SHAPES
from jaxworld.worlds.catalogue import GAMES
from jaxworld.worlds.spec import WorldSpec

COLOURS = (
    *("red", "orange", "yellow", "gold", "green", "lime", "cyan", "blue", "purple", "pink", "brown", "white"),
    *("silver", "grey", "black"),
)
_NAME = "[a-z_]{1,20}"
_NUMBER = r"-?[0-9]{1,5}(\.[0-9]{1,4})?"
_LIMIT_KEYWORDS = {"array": "maxItems", "object": "maxProperties", "integer": "maximum", "number": "maximum"}


def full_schema() -> JsonSchema:
    """Returns the schema of a world file, without the keys that name files, with `LIMITS`, and with `remove`."""
    source = WorldSpec.model_json_schema()
    schema = _simplify(source, source["$defs"])
    for *table, name in (*FILE_KEYS, ("version",), ("ignore_scripts",)):
        del _subschema(schema, tuple(table))["properties"][name]
    for key in GAME_KEYS:
        _subschema(schema, key)["enum"] = list(GAMES)
    _subschema(schema, ("episode", "buttons", "*"))["enum"] = list(BUTTONS)
    # llama.cpp puts required keys first, so the model would have to write `then` before its condition.
    del _subschema(schema, ("rules", "*"))["required"]
    for key, limit in LIMITS.items():
        limited = _subschema(schema, key)
        for branch in limited.get("anyOf", [limited]):
            if branch["type"] in _LIMIT_KEYWORDS:
                branch[_LIMIT_KEYWORDS[branch["type"]]] = limit
    schema["properties"]["remove"] = _array({"type": "string"}, LIMITS[("rules",)])
    return schema


def small_schema(edited_world: dict[str, Any] | None) -> JsonSchema:
    """Returns the narrow schema, in which names are enums and rules follow fixed patterns.

    Args:
        edited_world: The tables of the world to edit, or None for a new world.
    """
    full = full_schema()
    world = edited_world or {}

    def subset(key: KeyPath, names: str, **overrides: JsonSchema) -> JsonSchema:
        """Returns a table's schema with only the named keys, of which some get a narrower schema."""
        table = _subschema(full, key)
        properties = {name: overrides.get(name) or table["properties"][name] for name in names.split()}
        return table | {"properties": properties}

    texture = _enum(textures.NAMES)
    cell = ("terrain", "legend", "*")
    legend = {
        ".": subset(
            cell, "floor_texture ceiling_texture light ceiling damage", floor_texture=texture, ceiling_texture=texture
        ),
        "#": subset(cell, "wall", wall=texture),
    }
    kind = subset(
        ("kinds", "*"),
        "shape colour radius height solid health hunts speed melee",
        shape=_enum(SHAPES),
        colour=_enum(COLOURS),
        melee=subset(("kinds", "*", "melee"), "damage"),
    )
    removable = [f"spawns.{spawn['kind']}" for spawn in world.get("spawns", [])]
    removable += [f"rules.{name}" for name in _rule_names(world)]
    properties = {
        "extends": None if edited_world else _enum(["maze"]),
        "terrain": subset(("terrain",), "size legend", legend=_object(legend)),
        "episode": subset(("episode",), "players bots timeout living_reward death_penalty"),
        "view": subset(("view",), "crosshair greyscale"),
        "movement": subset(("movement",), "thrust friction gravity jump_speed"),
        "params": _object(dict.fromkeys(world["params"], _number())) if world.get("params") else None,
        "kinds": _subschema(full, ("kinds",)) | {"additionalProperties": kind},
        "spawns": _array(subset(("spawns", "*"), "kind count", kind=_pattern([_NAME])), 3),
        "rules": _array({"anyOf": _small_rule_schemas(world)}, 3),
        "remove": _array(_enum(dict.fromkeys(removable)), 3) if removable else None,
    }
    return _object({key: schema for key, schema in properties.items() if schema})


def sort_keys_by_schema(value: Any, schema: JsonSchema) -> Any:
    """Orders an example's keys as the schema does, since a server that enforces a schema also enforces its order."""
    if isinstance(value, list):
        return [sort_keys_by_schema(item, schema.get("items", {})) for item in value]
    if not isinstance(value, dict):
        return value
    fields: dict[str, Any] = schema.get("properties") or dict.fromkeys(value, schema.get("additionalProperties", {}))
    return {name: sort_keys_by_schema(value[name], field) for name, field in fields.items() if name in value}


def _small_rule_schemas(world: dict[str, Any]) -> list[JsonSchema]:
    """Returns the forms of a rule: with and without `each`, and each again with the name of a rule that it replaces."""
    attributes = ["health", *world.get("kinds", {}).get("player", {}).get("attributes", {})]
    quantity = "|".join([*(rf"player\.{name}" for name in attributes), *world.get("variables", {})])
    world_conditions = [
        rf"every\({_NUMBER}\)",
        r"pressed\((use|attack|jump|crouch)\)",
        rf"(tick|count\({_NAME}\)|{quantity}) (==|<|<=|>|>=) {_NUMBER}",
    ]
    entity_conditions = [r"touching\(self, player\)", r"died\(self\)", rf"distance\(self, player\) (<|>) {_NUMBER}"]
    effects = [
        r"end\(\)",
        r"teleport\(player\)",
        rf"reward\({_NUMBER}\)",
        rf"spawn\({_NAME}\)",
        rf"damage\(player, {_NUMBER}\)",
        rf"({quantity}) (\+=|-=|=) {_NUMBER}",
    ]

    def effect_list(patterns: list[str]) -> JsonSchema:
        return _array(_pattern(patterns), 4) | {"minItems": 1}

    forms = [
        {
            "each": _pattern([_NAME]),
            "when": _pattern(entity_conditions),
            "then": effect_list([r"remove\(self\)", *effects]),
        },
        {"when": _pattern(world_conditions), "then": effect_list(effects)},
    ]
    if names := _rule_names(world):
        forms += [{"name": _enum(names)} | form for form in forms]
    return [_object(form) | {"required": list(form)} for form in forms]


def _rule_names(world: dict[str, Any]) -> list[str]:
    return [rule["name"] for rule in world.get("rules", []) if "name" in rule]


def _subschema(schema: JsonSchema, key: KeyPath) -> JsonSchema:
    """Returns the part of a schema at a key, in which "*" stands for any index or name."""
    for name in key:
        schema = (schema.get("items") or schema["additionalProperties"]) if name == "*" else schema["properties"][name]
    return schema


def _simplify(schema: JsonSchema, definitions: dict[str, JsonSchema]) -> JsonSchema:
    """Removes references, nulls, tuples and titles, which not all servers understand."""
    if "$ref" in schema:
        return _simplify(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    simple = {keyword: value for keyword, value in schema.items() if keyword not in ("$defs", "title", "description")}
    if "default" in simple and simple["default"] is None:
        del simple["default"]
    if tuple_items := simple.pop("prefixItems", None):
        is_uniform = all(item == tuple_items[0] for item in tuple_items)
        simple["items"] = tuple_items[0] if is_uniform else _number()
    for keyword in ("items", "additionalProperties"):
        if isinstance(simple.get(keyword), dict):
            simple[keyword] = _simplify(simple[keyword], definitions)
    if "properties" in simple:
        simple["properties"] = {name: _simplify(part, definitions) for name, part in simple["properties"].items()}
    branches = [_simplify(branch, definitions) for branch in simple.pop("anyOf", []) if branch.get("type") != "null"]
    if len(branches) > 1:
        return simple | {"anyOf": branches}
    return simple | branches[0] if branches else simple


def _object(properties: dict[str, JsonSchema]) -> JsonSchema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _array(item: JsonSchema, max_items: int) -> JsonSchema:
    return {"type": "array", "items": item, "maxItems": max_items}


def _number() -> JsonSchema:
    return {"type": "number"}


def _enum(names: Iterable[str]) -> JsonSchema:
    return {"type": "string", "enum": list(names)}


def _pattern(alternatives: Iterable[str]) -> JsonSchema:
    return {"type": "string", "pattern": f"^({'|'.join(alternatives)})$"}
