"""A differentiable first-person world simulator in JAX."""

from jaxworld.backend import use_backend, use_chunks
from jaxworld.core.action import Action
from jaxworld.core.conformance import check_stage
from jaxworld.core.frame import Frame, Semantic
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.envs.env import Env
from jaxworld.envs.registration import register_ids as _register_ids
from jaxworld.errors import JaxworldError, JaxworldWarning
from jaxworld.learned.agent.agent import Agent
from jaxworld.rollouts.policies import random_policy
from jaxworld.rollouts.rollout import rollout
from jaxworld.storage import notebooks as _notebooks  # noqa: F401 (it registers how values are shown)
from jaxworld.storage.checkpoints.checkpoint import load, save
from jaxworld.storage.pretrained import pretrained
from jaxworld.storage.recordings.reader import Recording
from jaxworld.storage.recordings.writer import Recorder
from jaxworld.worlds.make import make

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
    "load",
    "make",
    "pretrained",
    "random_policy",
    "rollout",
    "save",
    "use_backend",
    "use_chunks",
]

_register_ids()
