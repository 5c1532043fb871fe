"""A few sentences about each state: how the player moves, what it sees and what has just happened."""

from collections.abc import Iterator, Mapping

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxworld.core.frame import Semantic
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.angles import wrap_angle
from jaxworld.stages.collision import in_sight

_HALF_VIEW, _AHEAD = np.radians(45.0), np.radians(15.0)
_MOVING, _TURNING = 0.5, 1e-3  # units a tick, and radians between two rows
_CLOSE, _FAR = 160.0, 640.0
_MOST_NAMED = 3
_LONGEST_NAME = 40
_DIRECTIONS = (
    *("forward", "forward and left", "left", "back and left"),
    *("back", "back and right", "right", "forward and right"),
)


def in_view(world: World, state: State) -> Bool[Array, " slots"]:
    """What lies within the first player's field of view with no terrain in between."""
    entities, slots = state.entities, jnp.arange(len(state.entities.id), dtype=jnp.int32)
    dx, dy, _ = (entities.position - entities.position[:1]).T
    ahead = jnp.abs(wrap_angle(jnp.arctan2(dy, dx) - entities.yaw[0])) < _HALF_VIEW
    return in_sight(world, state, jnp.zeros_like(slots), slots, entities.active & ahead & (slots > 0))


def captions_of(world: World, states: Mapping[str, np.ndarray], visible: Bool[np.ndarray, "rows slots"]) -> np.ndarray:
    """`states` has the fields of one episode. What acts is named before what does not, and the nearer first."""
    kind, position, velocity, yaw, health, activity = (
        states[f"state/entities/{name}"] for name in ("kind", "position", "velocity", "yaw", "health", "activity")
    )
    names = [name.replace("_", " ")[:_LONGEST_NAME] for name in world.kinds.names]
    acts = np.isin(np.asarray(world.kinds.semantic), [Semantic.PLAYER, Semantic.MONSTER, Semantic.PROJECTILE])
    shot = np.array(world.kinds.pools) == Pool.PROJECTILES
    dx, dy = np.moveaxis(position[..., :2] - position[:, :1, :2], -1, 0)
    bearing, distance = _wrapped(np.arctan2(dy, dx) - yaw[:, :1]), np.hypot(dx, dy)
    heading = np.round((np.arctan2(velocity[:, 0, 1], velocity[:, 0, 0]) - yaw[:, 0]) / (np.pi / 4)).astype(int) % 8
    speed, turn = np.hypot(*velocity[:, 0, :2].T), _wrapped(np.diff(yaw[:, 0], prepend=yaw[0, 0]))
    over = activity >= Activity.DEATH

    def happened(event: str, row: int) -> list[int]:
        field = states.get(f"state/events/{event}")
        return [] if field is None else np.flatnonzero(field[row]).tolist()

    def sighted(row: int, slot: int) -> str:
        state = ("bursting " if shot[kind[row, slot]] else "dead ") * bool(over[row, slot])
        reach = "close " if distance[row, slot] < _CLOSE else "far " * bool(distance[row, slot] > _FAR)
        side = "on the left" if bearing[row, slot] > 0 else "on the right"
        return f"{_a(state + names[kind[row, slot]])} {reach}{'ahead' if abs(bearing[row, slot]) < _AHEAD else side}"

    def sentences(row: int) -> Iterator[str]:
        motion = f"moves {_DIRECTIONS[heading[row]]}" if speed[row] > _MOVING else "stands"
        turning = f", turning {'left' if turn[row] > 0 else 'right'}" * bool(abs(turn[row]) > _TURNING)
        yield (
            "The player is dead."
            if over[row, 0]
            else f"The player {motion}{turning}, with {health[row, 0]:.0f} health."
        )
        seen = sorted(
            np.flatnonzero(visible[row]).tolist(),
            key=lambda slot: (over[row, slot] or not acts[kind[row, slot]], distance[row, slot]),
        )
        if named := list(dict.fromkeys(sighted(row, slot) for slot in seen[:_MOST_NAMED])):
            *first, last = named + [f"{len(seen) - len(named)} more"] * (len(seen) > len(named))
            yield f"It sees {', '.join(first)}{' and ' * bool(first)}{last}."
        if 0 in happened("fired", row):
            yield "It attacks."
        if 0 in happened("damage", row):
            yield f"It takes {states['state/events/damage'][row, 0]:.0f} damage."
        for event, ending in (("died", "dies"), ("taken", "is picked up")):
            for slot in [slot for slot in happened(event, row) if slot][:_MOST_NAMED]:
                yield f"{_a(names[kind[row, slot]]).capitalize()} {ending}."

    return np.array([" ".join(sentences(row)) for row in range(len(kind))])


def _a(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


def _wrapped(angle: np.ndarray) -> np.ndarray:
    return (angle + np.pi) % (2 * np.pi) - np.pi
