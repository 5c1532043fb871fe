"""A language model writes or edits a world file."""

import importlib.util

from jaxworld.errors import JaxworldError

if not all(map(importlib.util.find_spec, ("openai", "tomlkit"))):
    raise JaxworldError('Authoring needs the `author` extra (`pip install ".[author]"` in a checkout).')

from jaxworld.author.endpoint import Endpoint
from jaxworld.author.loop import author

__all__ = ["Endpoint", "author"]
