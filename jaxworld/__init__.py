"""A differentiable first-person world simulator in JAX."""

from jaxworld.core.action import Action
from jaxworld.core.conformance import check_stage
from jaxworld.core.errors import JaxworldError, JaxworldWarning
from jaxworld.core.frame import Frame, Semantic
from jaxworld.core.policies import random_policy
from jaxworld.core.rollout import rollout
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.storage.checkpoints import load, save
from jaxworld.worlds.making import make

__all__ = [
    "Action",
    "Frame",
    "JaxworldError",
    "JaxworldWarning",
    "Semantic",
    "State",
    "World",
    "check_stage",
    "load",
    "make",
    "random_policy",
    "rollout",
    "save",
]
