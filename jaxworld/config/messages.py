"""Words the errors of validation for someone who writes TOML and has never heard of pydantic."""

import json
import math
import re
from typing import Any

from pydantic import BaseModel, TypeAdapter

from jaxworld.config.schema import table_type
from jaxworld.config.tables import KeyPath
from jaxworld.errors import suggest_name

MAX_SHOWN_LENGTH = 60  # characters of a value that a message quotes
MAX_MAGNITUDE = 2**63  # of any number in a file

JsonSchema = dict[str, Any]  # in the JSON Schema format

_TYPE_NAMES = {"boolean": "true or false", "string": "text in quotes", "object": "a table"}
_BOUND_PHRASES = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "up to", "exclusiveMaximum": "and below"}


def format_key(key: KeyPath) -> str:
    """Names the last part of a key, as in "`radius`" or "item 2 of `then`"."""
    if isinstance(key[-1], int):
        return f"item {key[-1] + 1} of {format_key(key[:-1])}"
    return f"`{key[-1]}`"


def format_value(value: Any) -> str:
    """Shows a value as TOML writes it, or describes one that is too large to show."""
    if isinstance(value, dict):
        return "a table"
    if isinstance(value, list | tuple):
        return "a list"
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, int) and abs(value) >= MAX_MAGNITUDE:
        return "a number this large"
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= MAX_SHOWN_LENGTH else text[:MAX_SHOWN_LENGTH] + "..."


def describe_missing_key(key: KeyPath) -> str:
    """Says that a required key is absent from its table."""
    table = format_key(key[:-1]) if len(key) > 1 else "it"
    return f"{table} needs the key `{key[-1]}`"


def describe_unknown_key(root: type[BaseModel], key: KeyPath) -> str:
    """Says that a key is unknown, and which was probably meant. `root` is the class of the whole document."""
    name = str(key[-1])
    table = table_type(root)
    for part in key[:-1]:
        table = table.child(part)
    advice = (
        _look_up_synonym(table.table, name)
        or _misplaced_key_advice(root, key)
        or suggest_name(name[:MAX_SHOWN_LENGTH], table.fields)
    )
    inside = f" in {format_key(key[:-1])}" if len(key) > 1 else ""
    return f"unknown key {format_value(name)}{inside}. {advice}"


def _look_up_synonym(table: type[BaseModel] | None, name: str, home: str = "") -> str | None:
    """Looks in one table's synonyms. `home` says where that table is, if the key was typed in another."""
    ours = getattr(table, "synonyms", {}).get(name)
    if ours is None or " " in ours:  # with spaces, it is already a sentence
        return ours
    if home and "." not in ours:
        return f"Here it is called `{ours}`, {home}."
    return f"Here it is called `{ours}`."


def _misplaced_key_advice(root: type[BaseModel], key: KeyPath) -> str | None:
    """Looks for the key among other tables' keys and synonyms. The wrong table is likelier than a misspelling."""
    name = str(key[-1])
    top_fields = table_type(root).fields
    if len(key) > 1 and name in top_fields:
        return "It belongs at the top of the file, before any table."
    if len(key) > 2:
        return None
    for table_name, table in top_fields.items():
        if name in table.fields:
            return f"It belongs in [{table_name}]."
    if advice := _look_up_synonym(root, name, home="at the top of the file"):
        return advice
    for table_name, table in top_fields.items():
        if advice := _look_up_synonym(table.table, name, home=f"in [{table_name}]"):
            return advice
    return None


def describe_wrong_value(value: Any, annotation: Any, key: KeyPath) -> str:
    """Says what a key takes, given a value whose type, range or length does not fit the key's annotation."""
    members = _union_members(TypeAdapter(annotation).json_schema())
    for member in members:
        if isinstance(value, list | tuple) and member["type"] == "array":
            return _describe_wrong_length(len(value), member, key)
        if isinstance(value, dict) and len(value) > member.get("maxProperties", math.inf):
            return f"{format_key(key)} has {len(value):,} entries; the limit is {member['maxProperties']:,}"
    expected = ", or ".join(_describe_type(member) for member in members)
    return f"{format_key(key)} must be {expected}, not {format_value(value)}{_syntax_hint(value, members, key)}"


def _union_members(schema: JsonSchema) -> list[JsonSchema]:
    """Lists the alternatives of a schema, apart from null, which TOML cannot write."""
    if "$ref" in schema:
        return [{"type": "object"}]
    if "anyOf" in schema:
        return [member for option in schema["anyOf"] for member in _union_members(option)]
    return [] if schema.get("type") == "null" else [schema]


def _describe_wrong_length(length: int, schema: JsonSchema, key: KeyPath) -> str:
    min_length = schema.get("minItems", 0)
    max_length = schema.get("maxItems", math.inf)
    if min_length == max_length:
        requirement = f"it needs {min_length}"
    elif length > max_length:
        requirement = f"the limit is {max_length:,}"
    else:
        requirement = f"it needs at least {min_length}"
    noun = "item" if length == 1 else "items"
    return f"{format_key(key)} has {length:,} {noun}; {requirement}"


def _describe_type(schema: JsonSchema) -> str:
    if "enum" in schema:
        return " or ".join(format_value(choice) for choice in schema["enum"])
    if "const" in schema:
        return format_value(schema["const"])
    if schema["type"] in _TYPE_NAMES:
        return _TYPE_NAMES[schema["type"]]
    if schema["type"] == "array":
        return f"a list of {len(schema['prefixItems'])} numbers" if "prefixItems" in schema else "a list"

    noun = "a whole number" if schema["type"] == "integer" else "a number"
    bounds = [f"{phrase} {schema[bound]:,.10g}" for bound, phrase in _BOUND_PHRASES.items() if bound in schema]
    description = " ".join([noun, *bounds])
    return description.replace("up to", "to" if "minimum" in schema else "and up to")


def _syntax_hint(value: Any, members: list[JsonSchema], key: KeyPath) -> str:
    """Returns advice on TOML's syntax if the value looks like a slip in it, and otherwise an empty string."""
    types = {member["type"] for member in members}
    is_array_of_tables = any("$ref" in member.get("items", {}) for member in members)
    if isinstance(value, dict) and is_array_of_tables:
        header = ".".join(part for part in key if isinstance(part, str))
        return f". Begin each entry with [[{header}]], in double brackets."
    if isinstance(value, str) and "array" in types and types <= {"array", "boolean"}:
        return ". A list is written in square brackets."
    if isinstance(value, str) and re.fullmatch(r"true|false|[-+.\d]+", value.lower()) and "object" not in types:
        return ". Leave out the quotes."
    return ""
