"""A config file, or a mapping of the same shape, as plain tables that know their places."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxworld.config.files import find_file
from jaxworld.config.layers import Layer
from jaxworld.config.toml_scanner import MAX_NESTING, outline
from jaxworld.errors import JaxworldValueError
from jaxworld.storage.atomic import PathLike
from jaxworld.worlds.formats.world_file import read_toml
from jaxworld.worlds.spec import Key


class Document(NamedTuple):
    """Check one with `worlds.checking.build_model(Model, document.tables, document.where, version)`."""

    tables: dict[str, Any]
    places: dict[Key, str]  # such as "run.toml, line 12"
    name: str
    folder: Path  # what its paths are relative to

    def where(self, key: Key) -> str:
        return Layer(self.tables, self.places).where(key, self.name)


def read_document(source: PathLike | Mapping[str, Any]) -> Document:
    if isinstance(source, Mapping):
        return Document(as_tables(source, "the config"), {}, "the config", Path())
    if not isinstance(source, str | os.PathLike):
        raise JaxworldValueError(f"a config must be the path of a .toml file or a mapping, not {source!r:.80}")
    path = find_file(os.fsdecode(source), Path())
    if path.is_dir():
        raise JaxworldValueError(f"{path}: this is a directory. Pass a config, which is a .toml file.")
    layer = read_toml(path)
    return Document(layer.tables, layer.places, str(path), path.parent)


def read_setting(text: str, where: str) -> tuple[str, Any]:
    """KEY=VALUE from a command line. The value is TOML, or else text whose quotes the shell has taken."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value) or "\n" in value:
        raise JaxworldValueError(f"{where} takes KEY=VALUE, such as ppo.learning_rate=3e-4, not {text!r:.80}")
    if re.fullmatch(r"-?\.\d+", value):
        return key, float(value)
    try:
        return key, tomllib.loads(outline(f"value = {value}", where)[0])["value"]
    except ValueError:
        if value[0] in "[{\"'":
            raise JaxworldValueError(
                f"{where}: {value!r:.80} is not valid TOML. Quote it for the shell, as in 'agent.hidden=[64, 64]'"
            ) from None
        return key, value


def as_tables(value: Any, name: str, depth: int = 0) -> Any:
    """Python's values as TOML would give them: keys in lower case, lists for all sequences, and no None."""
    if depth > MAX_NESTING:
        raise JaxworldValueError(f"{name}: this is nested too deeply; the limit is {MAX_NESTING}")
    if isinstance(value, Mapping):
        return {str(key).lower(): as_tables(item, name, depth + 1) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple | range):
        return [as_tables(item, name, depth + 1) for item in value]
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return value.tolist() if hasattr(value, "tolist") else value
