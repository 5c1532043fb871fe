"""Players that know no task. Each is written once, for NumPy and for JAX, so both simulators face the same one."""

from typing import Any, NamedTuple

from jaxworld.core.frame import Semantic

_HORIZON = 59  # the row of a 160x120 frame whose rays are level
_FARTHEST = 400.0  # units; the engine's depth saturates soon after
_ELBOW_ROOM, _SIDE_ROOM = 56.0, 72.0  # units to a wall, ahead and at the frame's edges
_ON_TARGET, _AHEAD, _THREATENING = 3, 24, 40  # columns from the centre
_PAUSE, _WANDER = 0.25, 0.3  # chances in a step


class Columns(NamedTuple):
    """All that the scripted player sees. The counts are of pixels, so a nearer thing weighs more."""

    monsters: Any
    projectiles: Any
    pickups: Any
    room: Any  # the depth at eye level


def columns_of(xp: Any, semantic: Any, depth: Any) -> Columns:
    """Reduces a 160x120 frame. `xp` is `numpy` or `jax.numpy`."""
    pickups = (semantic >= Semantic.WEAPON) & (semantic <= Semantic.POWERUP) | (semantic == Semantic.GOAL)
    masks = (semantic == Semantic.MONSTER, semantic == Semantic.PROJECTILE, pickups)
    monsters, projectiles, pickups = (xp.sum(mask, axis=0, dtype=xp.int32) for mask in masks)
    return Columns(monsters, projectiles, pickups, xp.minimum(depth[_HORIZON], _FARTHEST))


def random_player(xp: Any, buttons: tuple[str, ...], chance: Any) -> Any:
    """Holds one button. `chance` is uniform in [0, 1)."""
    return xp.arange(len(buttons)) == xp.minimum(xp.floor(chance * len(buttons)), len(buttons) - 1).astype(xp.int32)


def scripted_player(xp: Any, buttons: tuple[str, ...], chance: Any, seen: Columns) -> Any:
    """Shoots monsters if it can, else dodges projectiles, else walks to pickups, else explores. It has no memory."""
    width = len(seen.room)
    offsets = xp.arange(width) - width // 2
    turns, walks = "turn_left" in buttons or "turn_right" in buttons, "move_forward" in buttons
    strafes = "move_left" in buttons or "move_right" in buttons

    def hold(**wishes: Any) -> Any:
        return xp.stack([xp.asarray(wishes.get(button, False)) for button in buttons])

    def steer(offset: Any, active: Any) -> dict[str, Any]:
        left, right = ("turn_left", "turn_right") if turns else ("move_left", "move_right")
        return {left: active & (offset < 0), right: active & (offset > 0)}

    def largest(counts: Any) -> Any:
        """The offset of the tallest thing; of two alike, the more central."""
        padded = xp.pad(counts, 2)
        blurred = sum(padded[shift : shift + width] for shift in range(5))
        return offsets[xp.argmax(blurred * (2 * width - xp.abs(offsets)))]

    # A turn key speeds up while it is held, so letting go now and then keeps the aim fine.
    steering = (chance >= _PAUSE) | (not turns)
    blocked = xp.min(xp.where(xp.abs(offsets) <= _AHEAD, seen.room, _FARTHEST)) < _ELBOW_ROOM
    opening = xp.sum(xp.sign(offsets) * xp.floor(seen.room / 32).astype(xp.int32))
    if turns and walks:
        wanders = ~blocked & (chance < _WANDER)
        turn_left, turn_right = blocked | (wanders & (opening < 0)), wanders & (opening > 0)
        held = hold(move_forward=~blocked, turn_left=turn_left, turn_right=turn_right)
    elif turns:
        held = hold(turn_left=True)
    else:
        held = hold(move_forward=True, **steer(opening, xp.abs(opening) > width // 8))

    if walks:
        offset = largest(seen.pickups)
        fetch = hold(move_forward=xp.abs(offset) <= _AHEAD, **steer(offset, steering & (xp.abs(offset) > _AHEAD // 3)))
        held = xp.where(xp.any(seen.pickups > 0) & ~(blocked & (chance < _WANDER)), fetch, held)
    if strafes:
        threats = xp.where(xp.abs(offsets) <= _THREATENING, seen.projectiles, 0)
        leftwards = (seen.room[-1] < _SIDE_ROOM) | ((largest(threats) >= 0) & (seen.room[0] >= _SIDE_ROOM))
        held = xp.where(xp.any(threats > 0), hold(move_left=leftwards, move_right=~leftwards), held)
    if "attack" in buttons:
        aimed = xp.any((seen.monsters > 0) & (xp.abs(offsets) <= _ON_TARGET))
        offset = largest(seen.monsters)
        fight = hold(attack=aimed, **steer(offset, steering & (xp.abs(offset) > _ON_TARGET) & (~aimed | (not turns))))
        held = xp.where(xp.any(seen.monsters > 0), fight, held)
    return held
