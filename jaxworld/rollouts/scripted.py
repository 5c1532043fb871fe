"""A random player and a rule-based one, neither of which knows the task.

Every function takes the array module as `xp`, either `numpy` or `jax.numpy`. So exactly the same player runs in ViZDoom
and in jaxworld.
"""

from typing import Any, NamedTuple

from jaxworld.core.frame import Semantic

_HORIZON_ROW = 59  # the row of a 160x120 frame whose rays are horizontal

# Distances, in map units
_MAX_DEPTH = 400.0  # ViZDoom's depth buffer saturates soon after this
_MIN_FRONT_CLEARANCE = 56.0  # a nearer wall ahead blocks the way
_MIN_SIDE_CLEARANCE = 72.0  # the player does not dodge towards a nearer wall at the edge of the frame

# Half-widths of bands round the centre of the frame, in columns
_AIM_BAND = 3  # a monster in it is under the crosshair
_FRONT_BAND = 24  # what is in it lies ahead
_THREAT_BAND = 40  # a projectile in it is worth dodging

# Probabilities in each step
_RELEASE_TURN_PROBABILITY = 0.25
_WANDER_PROBABILITY = 0.3


class ColumnFeatures(NamedTuple):
    """All that the scripted player sees: four numbers for each column of a frame.

    Objects are counted in pixels, so a nearer one weighs more.
    """

    monsters: Any  # int32 [width], pixels
    projectiles: Any  # int32 [width], pixels
    pickups: Any  # int32 [width], pixels of items and goals
    depth: Any  # float [width], map units, at eye level


def column_features(xp: Any, semantic: Any, depth: Any) -> ColumnFeatures:
    """Reduces the segmentation and the depth of a 160x120 frame, each [height, width], to features of its columns."""

    def count_pixels(mask: Any) -> Any:
        return xp.sum(mask, axis=0, dtype=xp.int32)

    is_item = (semantic >= Semantic.WEAPON) & (semantic <= Semantic.POWERUP)
    return ColumnFeatures(
        monsters=count_pixels(semantic == Semantic.MONSTER),
        projectiles=count_pixels(semantic == Semantic.PROJECTILE),
        pickups=count_pixels(is_item | (semantic == Semantic.GOAL)),
        depth=xp.minimum(depth[_HORIZON_ROW], _MAX_DEPTH),
    )


def random_player(xp: Any, buttons: tuple[str, ...], uniform: Any) -> Any:
    """Presses one button at random.

    Args:
        xp: `numpy` or `jax.numpy`.
        buttons: The names of the available buttons.
        uniform: A random number in [0, 1).

    Returns:
        A bool [buttons] array of the buttons that are pressed.
    """
    index = xp.minimum(xp.floor(uniform * len(buttons)), len(buttons) - 1).astype(xp.int32)
    return xp.arange(len(buttons)) == index


def scripted_player(xp: Any, buttons: tuple[str, ...], uniform: Any, columns: ColumnFeatures) -> Any:
    """Shoots monsters if it can, else dodges projectiles, else walks to pickups, else explores. It has no memory.

    Args:
        xp: `numpy` or `jax.numpy`.
        buttons: The names of the available buttons. A behaviour that needs other buttons is left out.
        uniform: A random number in [0, 1).
        columns: What the player sees.

    Returns:
        A bool [buttons] array of the buttons that are pressed.
    """
    player = _ScriptedPlayer(xp, buttons, uniform, columns)
    # Each behaviour overrides those before it.
    pressed = player.explore()
    if player.can_walk:
        pressed = player.collect_pickups(otherwise=pressed)
    if player.can_strafe:
        pressed = player.dodge_projectiles(otherwise=pressed)
    if "attack" in buttons:
        pressed = player.fight_monsters(otherwise=pressed)
    return pressed


class _ScriptedPlayer:
    """The behaviours of `scripted_player` for one step. Each returns a bool [buttons] array."""

    def __init__(self, xp: Any, buttons: tuple[str, ...], uniform: Any, columns: ColumnFeatures) -> None:
        self.xp = xp
        self.buttons = buttons
        self.columns = columns
        self.can_turn = "turn_left" in buttons or "turn_right" in buttons
        self.can_walk = "move_forward" in buttons
        self.can_strafe = "move_left" in buttons or "move_right" in buttons

        self.width = len(columns.depth)
        self.offsets = xp.arange(self.width) - self.width // 2  # of each column from the centre; negative is left
        depth_ahead = xp.min(xp.where(xp.abs(self.offsets) <= _FRONT_BAND, columns.depth, _MAX_DEPTH))
        self.is_blocked = depth_ahead < _MIN_FRONT_CLEARANCE
        self.wants_to_wander = uniform < _WANDER_PROBABILITY
        # Turning speeds up while the button is held, so releasing it now and then keeps the aim fine.
        self.may_steer = (uniform >= _RELEASE_TURN_PROBABILITY) | (not self.can_turn)

    def explore(self) -> Any:
        """Walks forward, turns away from a wall ahead, and drifts towards the side with more open space."""
        xp = self.xp
        openness = xp.sum(xp.sign(self.offsets) * xp.floor(self.columns.depth / 32).astype(xp.int32))  # right - left
        if self.can_turn and self.can_walk:
            wanders = ~self.is_blocked & self.wants_to_wander
            return self._press(
                move_forward=~self.is_blocked,
                turn_left=self.is_blocked | (wanders & (openness < 0)),
                turn_right=wanders & (openness > 0),
            )
        if self.can_turn:
            return self._press(turn_left=True)
        return self._press(move_forward=True, **self._steer(openness, xp.abs(openness) > self.width // 8))

    def collect_pickups(self, otherwise: Any) -> Any:
        """Heads for the nearest pickup in view. If a wall is in the way, it sometimes explores instead."""
        xp = self.xp
        offset = self._find_tallest(self.columns.pickups)
        steering = self._steer(offset, self.may_steer & (xp.abs(offset) > _FRONT_BAND // 3))
        pressed = self._press(move_forward=xp.abs(offset) <= _FRONT_BAND, **steering)
        gives_up = self.is_blocked & self.wants_to_wander
        return xp.where(xp.any(self.columns.pickups > 0) & ~gives_up, pressed, otherwise)

    def dodge_projectiles(self, otherwise: Any) -> Any:
        """Strafes away from the nearest projectile, unless a wall is on that side."""
        xp = self.xp
        threats = xp.where(xp.abs(self.offsets) <= _THREAT_BAND, self.columns.projectiles, 0)
        right_is_blocked = self.columns.depth[-1] < _MIN_SIDE_CLEARANCE
        left_is_clear = self.columns.depth[0] >= _MIN_SIDE_CLEARANCE
        goes_left = right_is_blocked | ((self._find_tallest(threats) >= 0) & left_is_clear)
        return xp.where(xp.any(threats > 0), self._press(move_left=goes_left, move_right=~goes_left), otherwise)

    def fight_monsters(self, otherwise: Any) -> Any:
        """Aims at the nearest monster in view, and fires when any monster is under the crosshair."""
        xp = self.xp
        is_aimed = xp.any((self.columns.monsters > 0) & (xp.abs(self.offsets) <= _AIM_BAND))
        offset = self._find_tallest(self.columns.monsters)
        steers = self.may_steer & (xp.abs(offset) > _AIM_BAND) & (~is_aimed | (not self.can_turn))
        pressed = self._press(attack=is_aimed, **self._steer(offset, steers))
        return xp.where(xp.any(self.columns.monsters > 0), pressed, otherwise)

    def _press(self, **is_pressed: Any) -> Any:
        """Turns flags by button name into an array. A button that the world lacks is ignored."""
        return self.xp.stack([self.xp.asarray(is_pressed.get(button, False)) for button in self.buttons])

    def _steer(self, offset: Any, enabled: Any) -> dict[str, Any]:
        """Returns the flags that turn towards a column, or strafe towards it if the player cannot turn."""
        left, right = ("turn_left", "turn_right") if self.can_turn else ("move_left", "move_right")
        return {left: enabled & (offset < 0), right: enabled & (offset > 0)}

    def _find_tallest(self, pixel_counts: Any) -> Any:
        """Returns the offset of the tallest object, which is usually the nearest. Central columns weigh a bit more."""
        xp = self.xp
        padded = xp.pad(pixel_counts, 2)
        blurred = sum(padded[shift : shift + self.width] for shift in range(5))
        return self.offsets[xp.argmax(blurred * (2 * self.width - xp.abs(self.offsets)))]
