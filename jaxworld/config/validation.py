"""Checks tables against a model's schema, and says what is wrong in plain words.

Pydantic alone would take true for 1 and "3" for 3, and reports a union as one error for each of its branches.
"""

import functools
import json
import math
import re
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from pydantic import BaseModel, ValidationError

from jaxworld.core.action import BUTTONS
from jaxworld.errors import JaxworldValueError, match_name, suggestion
from jaxworld.worlds.spec import FORMAT_VERSION, MAX_LEVELS, Key, WorldSpec

Schema = dict[str, Any]
Where = Callable[[Key], str]
Model = TypeVar("Model", bound=BaseModel)

# The keys whose values are names, which match in any letter case.
_NAMES = {
    *("kind", "inherits", "drops", "projectile", "each", "other", "weapons", "ammo", "tag", "fast_clips"),
    *("category", "shape", "colour", "wall", "floor_texture", "ceiling_texture", "textures", "rises_as"),
    *("special", "target", "lock", "summons", "boost"),
}
_IDENTIFIER = re.compile(r"[a-z_][a-z0-9_]*")
_TYPES: dict[str, Any] = {"boolean": bool, "string": str, "array": list, "object": dict}
_WORDS = {"boolean": "true or false", "string": "text in quotes", "object": "a table"}
_LEVEL_COUNT = {"type": "integer", "minimum": 1, "maximum": MAX_LEVELS}
_LONGEST_SHOWN = 60


def check_tables(
    tables: dict[str, Any], where: Where, model: type[BaseModel] = WorldSpec, newest: int = FORMAT_VERSION
) -> dict[str, Any]:
    """One file's tables. A world's come back with names in lower case and `levels = N` written out."""
    if isinstance(version := tables.get("version"), int) and version > newest:
        raise JaxworldValueError(
            f"{where(('version',))}: this file has format version {_shown(version)}, and this jaxworld reads up to "
            f"version {newest}. Upgrade jaxworld."
        )
    return _Checker(where, model).check(tables, _schema(model), ())


def build_spec(tables: dict[str, Any], where: Where) -> WorldSpec:
    """Files that each keep a limit can pass it together, so the whole is checked again."""
    return build_model(WorldSpec, tables, where, FORMAT_VERSION)


def build_model(model: type[Model], tables: dict[str, Any], where: Where, newest: int) -> Model:
    """`newest` is the highest `version` that the tables may have."""
    try:
        return model(**check_tables(tables, where, model, newest))
    except ValidationError as error:
        first = error.errors()[0]
        raise JaxworldValueError(f"{where(first['loc'])}: {first['msg'].removeprefix('Value error, ')}") from None


@functools.cache
def _schema(model: type[BaseModel]) -> Schema:
    return model.model_json_schema()


def _branches(schema: Schema, root: Schema) -> list[Schema]:
    if "$ref" in schema:
        return [root["$defs"][schema["$ref"].rpartition("/")[2]]]
    if "anyOf" in schema:
        return [branch for option in schema["anyOf"] for branch in _branches(option, root)]
    return [] if schema.get("type") == "null" else [schema]


class _Checker:
    def __init__(self, where: Where, model: type[BaseModel]) -> None:
        self.where, self.root, self.is_world = where, _schema(model), model is WorldSpec

    def refuse(self, key: Key, cause: str) -> NoReturn:
        raise JaxworldValueError(f"{self.where(key)}: {cause}")

    def check(self, value: Any, schema: Schema, key: Key) -> Any:
        is_levels = key == ("terrain", "levels")
        branches = [_LEVEL_COUNT] * is_levels + _branches(schema, self.root)
        if any("type" not in branch or branch.get("additionalProperties") is True for branch in branches):
            return value  # the model takes anything here
        fitting = next((branch for branch in branches if _fits(value, branch)), None)
        if fitting is None:
            wanted = ", or ".join(map(_wanted, branches))
            self.refuse(key, f"{_label(key)} must be {wanted}, not {_shown(value)}{_hint(value, branches, key)}")
        if isinstance(value, dict):
            return self.table(value, fitting, key)
        if isinstance(value, list):
            return self.array(value, fitting, key)
        if isinstance(value, str):
            choices = [choice for branch in branches for choice in _choices(branch)]
            return self.text(value, {"enum": choices} if choices else fitting, key)
        if is_levels:
            return list(range(int(value)))
        return int(value) if fitting["type"] == "integer" else value

    def table(self, table: dict[str, Any], schema: Schema, key: Key) -> dict[str, Any]:
        if len(table) > (most := schema.get("maxProperties", math.inf)):
            self.refuse(key, f"{_label(key)} has {len(table):,} entries; the limit is {most:,}")
        fields = schema.get("properties")
        for name in table:
            if fields is not None and name not in fields:
                inside = f" in {_label(key)}" if key else ""
                self.refuse(
                    (*key, name), f"unknown key {_shown(name)}{inside}. {_advice(name, fields, key, self.root)}"
                )
            if self.is_world and fields is None and key != ("terrain", "legend") and not _IDENTIFIER.fullmatch(name):
                self.refuse(
                    (*key, name),
                    f"{_shown(name)} cannot be a name in {_label(key)}: use the letters a to z, digits and "
                    "underscores, and do not begin with a digit",
                )
        for name in schema.get("required", ()):
            if name not in table:
                self.refuse(key, f"{_label(key) if key else 'it'} needs the key `{name}`")
        return {
            name: self.check(value, fields[name] if fields else schema["additionalProperties"], (*key, name))
            for name, value in table.items()
        }

    def array(self, items: list[Any], schema: Schema, key: Key) -> list[Any]:
        least, most = schema.get("minItems", 0), schema.get("maxItems", math.inf)
        if not least <= len(items) <= most:
            needed = f"it needs {'' if least == most else 'at least '}{least}"
            limit = f"the limit is {most:,}" if least < most < len(items) else needed
            self.refuse(key, f"{_label(key)} has {len(items):,} item{'s' * (len(items) != 1)}; {limit}")
        schemas = schema.get("prefixItems") or [schema["items"]] * len(items)
        return [self.check(item, schemas[index], (*key, index)) for index, item in enumerate(items)]

    def text(self, text: str, schema: Schema, key: Key) -> str:
        field = next(part for part in key[::-1] if isinstance(part, str))
        if self.is_world and field == "buttons":
            return match_name(text, BUTTONS, "button", self.where(key))
        if choices := _choices(schema):
            return match_name(text, choices, str(field), self.where(key))
        is_users_key = len(key) > 1 and key[-2] in ("set", "clips")
        return text.strip().lower() if self.is_world and field in _NAMES and not is_users_key else text


def _choices(schema: Schema) -> list[str]:
    return schema.get("enum") or ([schema["const"]] if "const" in schema else [])


def _fits(value: Any, schema: Schema) -> bool:
    if schema["type"] in _TYPES:
        return isinstance(value, _TYPES[schema["type"]])
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 2**63:
        return False
    above = value >= schema.get("minimum", -math.inf) and value > schema.get("exclusiveMinimum", -math.inf)
    below = value <= schema.get("maximum", math.inf) and value < schema.get("exclusiveMaximum", math.inf)
    return above and below and (schema["type"] == "number" or value == int(value))


def _wanted(schema: Schema) -> str:
    if choices := _choices(schema):
        return " or ".join(map(_shown, choices))
    if schema["type"] in _WORDS:
        return _WORDS[schema["type"]]
    if schema["type"] == "array":
        return f"a list of {len(schema['prefixItems'])} numbers" if "prefixItems" in schema else "a list"
    noun = "a whole number" if schema["type"] == "integer" else "a number"
    phrases = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "up to", "exclusiveMaximum": "and below"}
    bounds = [f"{phrase} {schema[bound]:,.10g}" for bound, phrase in phrases.items() if bound in schema]
    words = " ".join([noun, *bounds])
    return words.replace("up to", "to" if "minimum" in schema else "and up to")


def _hint(value: Any, branches: list[Schema], key: Key) -> str:
    types = {branch["type"] for branch in branches}
    if isinstance(value, dict) and key in (("rules",), ("spawns",)):
        return f". Begin each entry with [[{key[0]}]], in double brackets."
    if isinstance(value, str) and "array" in types and types <= {"array", "boolean"}:
        return ". A list is written in square brackets."
    if isinstance(value, str) and re.fullmatch(r"true|false|[-+.\d]+", value.lower()) and "object" not in types:
        return ". Leave out the quotes."
    return ""


def _advice(name: str, fields: dict[str, Schema], key: Key, root: Schema) -> str:
    """A key that is right but in the wrong table is more common than its spelling suggests."""
    top = root["properties"]
    homes = [table for table, schema in top.items() if name in _branches(schema, root)[0].get("properties", ())]
    if key and name in top:
        return "It belongs at the top of the file, before any table."
    return f"It belongs in [{homes[0]}]." if homes and len(key) < 2 else suggestion(name[:_LONGEST_SHOWN], fields)


def _label(key: Key) -> str:
    if isinstance(key[-1], int):
        return f"item {key[-1] + 1} of {_label(key[:-1])}"
    return f"`{key[-1]}`"


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a table" if isinstance(value, dict) else "a list"
    if isinstance(value, int) and abs(value) >= 2**63:
        return "a number this large"
    text = json.dumps(value) if isinstance(value, bool) else repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "..."
