"""A differentiable first-person world simulator in JAX.

Importing this package loads only what `make`, `step` and `render` need. The other names are imported on first use.
"""

import importlib as _importlib
from typing import TYPE_CHECKING, Any

from jaxworld.backend import use_backend, use_chunks
from jaxworld.core.action import Action
from jaxworld.core.frame import Frame, Semantic
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.envs.registration import register_with_gymnasium as _register_with_gymnasium
from jaxworld.errors import JaxworldError, JaxworldWarning
from jaxworld.worlds.make import make

if TYPE_CHECKING:
    from jaxworld.core.conformance import check_stage
    from jaxworld.envs.collect import collect
    from jaxworld.envs.env import Env
    from jaxworld.learned.agent.agent import Agent
    from jaxworld.rollouts.policies import random_policy
    from jaxworld.rollouts.rollout import rollout
    from jaxworld.storage.checkpoints.checkpoint import load, save
    from jaxworld.storage.pretrained import pretrained
    from jaxworld.storage.recordings.reader import Recording
    from jaxworld.storage.recordings.writer import Recorder

_LAZY_MODULES = {
    "Agent": "jaxworld.learned.agent.agent",
    "Env": "jaxworld.envs.env",
    "Recorder": "jaxworld.storage.recordings.writer",
    "Recording": "jaxworld.storage.recordings.reader",
    "check_stage": "jaxworld.core.conformance",
    "collect": "jaxworld.envs.collect",
    "load": "jaxworld.storage.checkpoints.checkpoint",
    "pretrained": "jaxworld.storage.pretrained",
    "random_policy": "jaxworld.rollouts.policies",
    "rollout": "jaxworld.rollouts.rollout",
    "save": "jaxworld.storage.checkpoints.checkpoint",
}

__all__ = [
    "Action",
    "Agent",
    "Env",
    "Frame",
    "JaxworldError",
    "JaxworldWarning",
    "Recorder",
    "Recording",
    "Semantic",
    "State",
    "World",
    "check_stage",
    "collect",
    "load",
    "make",
    "pretrained",
    "random_policy",
    "rollout",
    "save",
    "use_backend",
    "use_chunks",
]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def _import_lazily(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'jaxworld' has no attribute {name!r}")
    globals()[name] = getattr(_importlib.import_module(_LAZY_MODULES[name]), name)
    return globals()[name]


if not TYPE_CHECKING:  # or type checkers would accept any misspelt name
    __getattr__ = _import_lazily

_register_with_gymnasium()
