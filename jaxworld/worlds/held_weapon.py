"""Infers how the held weapon looks in a recording from ViZDoom, which does not report that."""

import jax
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core import step
from jaxworld.core.attributes import FLASH_ROW, WEAPON_ROW, WEAPON_X, WEAPON_Y
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.trees import is_under
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import actions_of, states_of

_PREFIX = "state/entities/attributes/"
_SHOWN = tuple(attribute.name for attribute in (WEAPON_ROW, FLASH_ROW, WEAPON_X, WEAPON_Y))
_STAGES = ("weapons", "pickups")
_CHUNK_ROWS = 16  # in one call, so that an episode of any length compiles once

Attributes = dict[str, Array]


def infer_held_weapon(world: World, like: State, episode: Fields, repeat: int) -> Fields:
    """Replays the world's rules for weapons and pickups along an episode's recorded states and actions.

    Args:
        world: The recording's world.
        like: A first state of that world.
        episode: The `state/...` and `action/...` fields of one episode.
        repeat: The ticks between its rows.

    Returns:
        The fields of the attributes from which the weapon is drawn, or nothing if the episode already has them.
    """
    if "weapons" not in world.stages or f"{_PREFIX}{WEAPON_ROW.name}" in episode:
        return {}
    rows = {name: field for name, field in episode.items() if is_under(name, ("state", "action"), "/")}
    unrecorded = {name: values for name, values in like.entities.attributes.items() if _PREFIX + name not in rows}
    num_rows = len(rows["state/tick"])
    parts = [{name: np.asarray(unrecorded[name])[None] for name in _SHOWN}]
    for start in range(0, num_rows - 1, _CHUNK_ROWS):
        indices = np.minimum(np.arange(start, start + _CHUNK_ROWS + 1), num_rows - 1)
        chunk = {name: field[indices] for name, field in rows.items()}
        unrecorded, shown = _replay(step.without_unused_renderer(world), like, unrecorded, chunk, repeat)
        parts.append(shown)
    return {_PREFIX + name: np.concatenate([part[name] for part in parts])[:num_rows] for name in _SHOWN}


@jax.jit(static_argnums=4)
@standard_promotion()
def _replay(
    world: World, like: State, unrecorded: Attributes, rows: Fields, repeat: int
) -> tuple[Attributes, Attributes]:
    """Returns the unrecorded attributes after the last row, and the shown ones at every row but the first."""
    stages = tuple(name for name in world.stage_order if name in _STAGES)

    def advance(unrecorded: Attributes, pair: tuple[Fields, Fields]) -> tuple[Attributes, Attributes]:
        before = states_of(pair[0], like)
        after = states_of(pair[1], like).entities
        # The weapon bobs with the player's speed at the end of the step.
        entities = before.entities.with_slot(0, position=after.position[0], velocity=after.velocity[0])
        state = before.replace(entities=entities.replace(attributes=entities.attributes | unrecorded))
        action = actions_of(pair[0]).for_players(world.players)

        def tick(state: State, _: None) -> tuple[State, None]:
            return step.run_stages(world, state.cleared(), action, stages)[-1].replace(tick=state.tick + 1), None

        attributes = lax.scan(tick, state, length=repeat)[0].entities.attributes
        return {name: attributes[name] for name in unrecorded}, {name: attributes[name] for name in _SHOWN}

    pairs = (jax.tree.map(lambda field: field[:-1], rows), jax.tree.map(lambda field: field[1:], rows))
    return lax.scan(advance, unrecorded, pairs)
