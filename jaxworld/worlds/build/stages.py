"""Chooses the written stages that a world needs, and what they keep in its state."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxworld.core.kinds import Kinds, Pool
from jaxworld.core.state import EYE_ATTRIBUTES
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.outcome import Outcome
from jaxworld.stages.player.control import Control
from jaxworld.stages.player.movement import Head, Movement
from jaxworld.stages.player.multiplayer import SCORES, Posture, Respawning
from jaxworld.stages.rules.scope import Marks
from jaxworld.worlds.spec import WorldSpec

_FIRST_MOVE = 8  # the tick of the level's own clock at which players can first move
_STEEPEST = 89.9  # degrees; a pitch needs a tangent


@dataclass
class Staging:
    """Stages in the order in which they run. A state holds only what these ask for."""

    kinds: Kinds
    stages: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, int] = field(default_factory=dict)  # how many slots have each
    first_values: dict[str, np.ndarray] = field(default_factory=dict)  # by kind, of those that do not start at 0
    events: dict[str, tuple[int | tuple[int, int], str]] = field(default_factory=dict)  # shape and dtype

    def need(self, pool: Pool, *names: str) -> None:
        """Attributes for a pool and those before it."""
        for name in names:
            self.attributes[name] = max(self.attributes.get(name, 0), self.kinds.pool_ends[pool])

    def start_at(self, **values: Any) -> None:
        """The value of attributes at birth, for all kinds or for each."""
        self.first_values |= {name: np.broadcast_to(value, len(self.kinds.names)) for name, value in values.items()}

    def report(self, pool: Pool, **dtypes: str) -> None:
        self.events |= {name: (self.kinds.pool_ends[pool], dtype) for name, dtype in dtypes.items()}


def add_walking(staging: Staging, spec: WorldSpec) -> None:
    figures, players = spec.movement, spec.episode.taken_seats
    staging.need(Pool.PLAYERS, "still_until", "turn_held", "crouch", "jump_wait", *EYE_ATTRIBUTES)
    staging.start_at(still_until=max(_FIRST_MOVE - spec.episode.start_tick, 0))
    staging.stages["control"] = from_numpy(Control)(
        np.radians(figures.turn_speed),
        np.float64(figures.slow_turn_ticks),
        np.radians(np.clip(figures.pitch_range, -_STEEPEST, _STEEPEST)),
        players,
    )
    shared = figures.model_dump(include=set(Movement.__dataclass_fields__) - {"sneaks"})
    staging.stages["movement"] = from_numpy(Movement)(
        **{name: np.array(value, float) for name, value in shared.items()},
        head=from_numpy(Head)(np.float64(figures.bob), np.float64(figures.eye_height)),
        sneaks=figures.sneaks,
        slots=players,
    )


def add_company(staging: Staging, spec: WorldSpec, starts: Marks) -> None:
    """What players need in each other's company."""
    episode = spec.episode
    if episode.taken_seats > 1:
        staging.stages["posture"] = Posture(episode.taken_seats)
    if episode.respawn and "damage" in staging.stages:
        staging.stages["respawning"] = from_numpy(Respawning)(starts, np.float64(episode.respawn), episode.taken_seats)
        staging.need(Pool.PLAYERS, *SCORES)


def add_outcome(staging: Staging, spec: WorldSpec) -> None:
    episode = spec.episode
    staging.stages["outcome"] = from_numpy(Outcome)(
        *np.array([episode.living_reward, episode.death_penalty, episode.timeout], float), episode.respawn is None
    )
