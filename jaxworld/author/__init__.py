"""Has a language model write or edit a world file. It needs the `author` extra.

The model answers with a change in JSON. That is checked, applied to a draft and play-tested, and any problem goes back
to the model for another attempt. The public names are `author` and `Endpoint`.

- `loop`: `author` itself, and the loop of attempts.
- `endpoint`: the client for OpenAI-compatible servers.
- `prompts`, `examples` and `schemas`: what the model is sent. `privacy` keeps local paths out of it.
- `replies`: parses and checks an answer.
- `drafts`: applies a change to a world file, and keeps its comments.
- `sandbox` and `playtest`: play a draft in a subprocess with limits on time and memory.
"""

import importlib.util

from jaxworld.errors import JaxworldError

if not all(map(importlib.util.find_spec, ("openai", "tomlkit"))):
    raise JaxworldError('Authoring needs the `author` extra (`pip install ".[author]"` in a checkout).')

from jaxworld.author.endpoint import Endpoint
from jaxworld.author.loop import author

__all__ = ["Endpoint", "author"]
