"""What training knows about the game beyond its reward: a potential for reward shaping, and scores for the metrics.

The shaped reward of a step is

    reward + potential_weight * (potential(next_state) - potential(state))

Here the potential is a player's health, so healing is rewarded and damage is penalised. Unlike in the potential-based
shaping of Ng et al. (1999), the next potential is not discounted, nor set to zero when the episode ends, so the shaping
can change which policy is best. It affects only the loss: the `return` metric leaves it out.
"""

from typing import Annotated

from jaxtyping import Array, Float
from pydantic import Field

from jaxworld.config.tables import Table
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.stages.player.multiplayer import FRAGS


class RewardShapingTable(Table):
    """The keys of reward shaping, which a learner's table inherits.

    Attributes:
        health_weight: The reward for each point of health gained, and the penalty for each point lost.
    """

    health_weight: Annotated[float, Field(ge=0)] = 0.0

    @property
    def potential_weight(self) -> float:
        """The reward for each unit by which `potential` rises."""
        return self.health_weight


def potential(world: World, state: State) -> Float[Array, " players"]:
    """Returns each player's health. It stops at 0, so that damage beyond death costs nothing more."""
    return state.entities.health[: world.players].clip(0)


def game_scores(world: World, state: State) -> dict[str, Float[Array, " players"]]:
    """Returns the scores that the game keeps for each player. Their values at an episode's end become metrics."""
    if not FRAGS.is_in(state.entities):
        return {}
    return {"frags": FRAGS.read(state.entities)[: world.players]}
