"""Writes a caption for each state: how the player moves, what it sees and what has just happened."""

from collections.abc import Iterator, Mapping

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxworld.core.frame import Semantic
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.angles import wrap_angle
from jaxworld.stages.collision import has_line_of_sight

_HALF_FIELD_OF_VIEW = np.radians(45.0)
_MAX_AHEAD_BEARING = np.radians(15.0)
_MIN_SPEED = 0.5  # map units a tick, above which the player "moves"
_MIN_TURN = 1e-3  # radians between two rows, above which it is "turning"
_CLOSE_DISTANCE = 160.0  # map units
_FAR_DISTANCE = 640.0
_MAX_NAMED_ENTITIES = 3
_MAX_NAME_LENGTH = 40
# Directions of travel relative to the heading, counter-clockwise in steps of 45 degrees.
_DIRECTIONS = (
    "forward",
    "forward and left",
    "left",
    "back and left",
    "back",
    "back and right",
    "right",
    "forward and right",
)


def visible_entities(world: World, state: State) -> Bool[Array, " slots"]:
    """Returns which entities lie in the first player's field of view, with no terrain in between."""
    entities = state.entities
    slots = jnp.arange(len(entities.id), dtype=jnp.int32)
    dx, dy, _ = (entities.position - entities.position[:1]).T
    is_ahead = jnp.abs(wrap_angle(jnp.arctan2(dy, dx) - entities.yaw[0])) < _HALF_FIELD_OF_VIEW
    return has_line_of_sight(world, state, jnp.zeros_like(slots), slots, entities.active & is_ahead & (slots > 0))


def make_captions(
    world: World, states: Mapping[str, np.ndarray], visible: Bool[np.ndarray, "rows slots"]
) -> np.ndarray:
    """Returns a string for each row of an episode.

    Args:
        world: The world that was played.
        states: The episode's "state/..." fields.
        visible: The result of `visible_entities` for each row.
    """
    captioner = _Captioner(world, states, visible)
    return np.array([" ".join(captioner.sentences(row)) for row in range(len(visible))])


class _Captioner:
    """Describes the rows of one episode, from the first player's point of view."""

    def __init__(self, world: World, states: Mapping[str, np.ndarray], visible: Bool[np.ndarray, "rows slots"]) -> None:
        self._states = states
        self._visible = visible

        # By kind
        self._names = [name.replace("_", " ")[:_MAX_NAME_LENGTH] for name in world.kinds.names]
        animate_classes = [Semantic.PLAYER, Semantic.MONSTER, Semantic.PROJECTILE]
        self._is_animate = np.isin(np.asarray(world.kinds.semantic), animate_classes)
        self._is_projectile = np.array(world.kinds.pools) == Pool.PROJECTILES

        # By row and slot
        position = states["state/entities/position"]
        yaw = states["state/entities/yaw"][:, 0]
        dx, dy = np.moveaxis(position[..., :2] - position[:, :1, :2], -1, 0)
        self._kind = states["state/entities/kind"]
        self._is_dead = states["state/entities/activity"] >= Activity.DEATH
        self._bearing = _wrap(np.arctan2(dy, dx) - yaw[:, None])
        self._distance = np.hypot(dx, dy)

        # By row, for the player
        vx, vy, _ = states["state/entities/velocity"][:, 0].T
        self._direction = np.round((np.arctan2(vy, vx) - yaw) / (np.pi / 4)).astype(int) % 8
        self._speed = np.hypot(vx, vy)
        self._turn = _wrap(np.diff(yaw, prepend=yaw[0]))
        self._health = states["state/entities/health"][:, 0]

    def sentences(self, row: int) -> Iterator[str]:
        yield self._describe_player(row)
        if self._visible[row].any():
            yield self._describe_view(row)
        yield from self._describe_events(row)

    def _describe_player(self, row: int) -> str:
        if self._is_dead[row, 0]:
            return "The player is dead."
        motion = f"moves {_DIRECTIONS[self._direction[row]]}" if self._speed[row] > _MIN_SPEED else "stands"
        if abs(self._turn[row]) > _MIN_TURN:
            motion += ", turning left" if self._turn[row] > 0 else ", turning right"
        return f"The player {motion}, with {self._health[row]:.0f} health."

    def _describe_view(self, row: int) -> str:
        """Names a few visible entities: living monsters, players and projectiles first, and then the nearest."""

        def priority(slot: int) -> tuple[bool, float]:
            is_inert = self._is_dead[row, slot] or not self._is_animate[self._kind[row, slot]]
            return is_inert, self._distance[row, slot]

        slots = sorted(np.flatnonzero(self._visible[row]).tolist(), key=priority)
        phrases = list(dict.fromkeys(self._describe_entity(row, slot) for slot in slots[:_MAX_NAMED_ENTITIES]))
        if len(slots) > len(phrases):
            phrases.append(f"{len(slots) - len(phrases)} more")
        if len(phrases) == 1:
            return f"It sees {phrases[0]}."
        return f"It sees {', '.join(phrases[:-1])} and {phrases[-1]}."

    def _describe_entity(self, row: int, slot: int) -> str:
        """Returns a phrase such as "a dead imp close on the left"."""
        kind = self._kind[row, slot]
        noun = self._names[kind]
        if self._is_dead[row, slot]:
            noun = f"bursting {noun}" if self._is_projectile[kind] else f"dead {noun}"
        words = [_with_article(noun)]

        distance = self._distance[row, slot]
        if distance < _CLOSE_DISTANCE:
            words.append("close")
        elif distance > _FAR_DISTANCE:
            words.append("far")

        bearing = self._bearing[row, slot]
        if abs(bearing) < _MAX_AHEAD_BEARING:
            words.append("ahead")
        else:
            words.append("on the left" if bearing > 0 else "on the right")
        return " ".join(words)

    def _describe_events(self, row: int) -> Iterator[str]:
        if 0 in self._event_slots("fired", row):
            yield "It attacks."
        if 0 in self._event_slots("damage", row):
            yield f"It takes {self._states['state/events/damage'][row, 0]:.0f} damage."
        for event, predicate in (("died", "dies"), ("taken", "is picked up")):
            others = [slot for slot in self._event_slots(event, row) if slot != 0]
            for slot in others[:_MAX_NAMED_ENTITIES]:
                yield f"{_with_article(self._names[self._kind[row, slot]]).capitalize()} {predicate}."

    def _event_slots(self, event: str, row: int) -> list[int]:
        """Returns the slots to which an event happened. A world that lacks the event has none."""
        values = self._states.get(f"state/events/{event}")
        return [] if values is None else np.flatnonzero(values[row]).tolist()


def _with_article(noun: str) -> str:
    return f"an {noun}" if noun[0] in "aeiou" else f"a {noun}"


def _wrap(angle: np.ndarray) -> np.ndarray:
    return (angle + np.pi) % (2 * np.pi) - np.pi
