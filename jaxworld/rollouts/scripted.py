"""A random player and a rule-based one, neither of which knows the task.

Every function takes the array module as `xp`, either `numpy` or `jax.numpy`. So exactly the same player runs in ViZDoom
and in jaxworld.
"""

from typing import Any, NamedTuple

from jaxworld.core.action import DELTA_BUTTONS
from jaxworld.core.frame import Semantic
from jaxworld.core.world import World

_HORIZON_ROW = 59  # the row of a 160x120 frame whose rays are horizontal
_HORIZON_ROW_OVER_STATUS_BAR = 49
_MODIFIERS = ("speed", "strafe")  # these do nothing but change other buttons
_MAX_RANDOM_DELTA = 2.0  # as a multiple of what a key does

# For each key: the delta that does the same in a task that lacks the key, and its sign.
_DELTA_BY_KEY = {
    "move_forward": ("move_forward_backward_delta", 1),
    "move_left": ("move_left_right_delta", -1),
    "move_right": ("move_left_right_delta", 1),
    "turn_left": ("turn_left_right_delta", -1),
    "turn_right": ("turn_left_right_delta", 1),
}
_TURN_PER_COLUMN = 0.125  # degrees a tick; four ticks of it cover most of the angle to that column

# Distances, in map units
_MAX_DEPTH = 400.0  # ViZDoom's depth buffer saturates soon after this
_MIN_FRONT_CLEARANCE = 56.0  # a nearer wall ahead blocks the way
_MIN_RUNNING_CLEARANCE = 200.0  # the player runs only towards a farther wall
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


def has_status_bar(world: World) -> bool:
    """Returns whether the world's frames show the status bar, which moves their horizon up."""
    return getattr(world.renderer, "status_bar", None) is not None


def column_features(xp: Any, semantic: Any, depth: Any, has_status_bar: bool = False) -> ColumnFeatures:
    """Reduces the segmentation and the depth of a 160x120 frame, each [height, width], to features of its columns."""

    def count_pixels(mask: Any) -> Any:
        return xp.sum(mask, axis=0, dtype=xp.int32)

    is_item = (semantic >= Semantic.WEAPON) & (semantic <= Semantic.POWERUP)
    return ColumnFeatures(
        monsters=count_pixels(semantic == Semantic.MONSTER),
        projectiles=count_pixels(semantic == Semantic.PROJECTILE),
        pickups=count_pixels(is_item | (semantic == Semantic.GOAL)),
        depth=xp.minimum(depth[_HORIZON_ROW_OVER_STATUS_BAR if has_status_bar else _HORIZON_ROW], _MAX_DEPTH),
    )


def random_player(xp: Any, buttons: tuple[str, ...], uniform: Any) -> Any:
    """Presses one button at random. A delta gets a random value, and SPEED and STRAFE are each added half of the time.

    Args:
        xp: `numpy` or `jax.numpy`.
        buttons: The names of the available buttons.
        uniform: A random number in [0, 1).

    Returns:
        A float [buttons] array of the buttons' values, as ViZDoom takes them.
    """
    modifiers = [button for button in buttons if button in _MODIFIERS]
    choices = [button for button in buttons if button not in modifiers]
    values = {}
    chosen, uniform = _draw(xp, uniform, len(choices))
    for button in modifiers:
        values[button], uniform = _draw(xp, uniform, 2)
    for index, button in enumerate(choices):
        value = (2 * uniform - 1) * _MAX_RANDOM_DELTA * DELTA_BUTTONS[button] if button in DELTA_BUTTONS else 1.0
        values[button] = xp.where(chosen == index, value, 0.0)
    return xp.asarray([values[button] for button in buttons], xp.float32)


def _draw(xp: Any, uniform: Any, count: int) -> tuple[Any, Any]:
    """Splits a random number in [0, 1) into a whole number below `count`, and an independent number in [0, 1)."""
    count = max(count, 1)
    number = xp.minimum(xp.floor(uniform * count), count - 1)
    return number, uniform * count - number


def scripted_player(xp: Any, buttons: tuple[str, ...], uniform: Any, columns: ColumnFeatures) -> Any:
    """Shoots monsters if it can, else dodges projectiles, else walks to pickups, else explores. It has no memory.

    It uses a delta where the task lacks the key for that move. It never looks up or down, or selects a weapon.

    Args:
        xp: `numpy` or `jax.numpy`.
        buttons: The names of the available buttons. A behaviour that needs other buttons is left out.
        uniform: A random number in [0, 1).
        columns: What the player sees.

    Returns:
        A float [buttons] array of the buttons' values, as ViZDoom takes them.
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
    """The behaviours of `scripted_player` for one step. Each returns the buttons' values."""

    def __init__(self, xp: Any, buttons: tuple[str, ...], uniform: Any, columns: ColumnFeatures) -> None:
        self.xp = xp
        self.buttons = buttons
        self.columns = columns
        self.can_turn = self._can("turn_left") or self._can("turn_right")
        self.can_walk = self._can("move_forward")
        self.can_strafe = self._can("move_left") or self._can("move_right")

        self.width = len(columns.depth)
        self.offsets = xp.arange(self.width) - self.width // 2  # of each column from the centre; negative is left
        depth_ahead = xp.min(xp.where(xp.abs(self.offsets) <= _FRONT_BAND, columns.depth, _MAX_DEPTH))
        self.is_blocked = depth_ahead < _MIN_FRONT_CLEARANCE
        self.has_room_to_run = depth_ahead > _MIN_RUNNING_CLEARANCE
        self.wants_to_wander = uniform < _WANDER_PROBABILITY
        # Turning speeds up while the button is held, so releasing it now and then keeps the aim fine.
        self.may_steer = (uniform >= _RELEASE_TURN_PROBABILITY) | (not self.can_turn)

    def explore(self) -> Any:
        """Walks forward, turns away from a wall ahead, and drifts towards the side with more open space.

        It runs where there is room. At a wall it also tries to use it and to jump.
        """
        xp = self.xp
        openness = xp.sum(xp.sign(self.offsets) * xp.floor(self.columns.depth / 32).astype(xp.int32))  # right - left
        if self.can_turn and self.can_walk:
            wanders = ~self.is_blocked & self.wants_to_wander
            return self._press(
                move_forward=~self.is_blocked,
                turn_left=self.is_blocked | (wanders & (openness < 0)),
                turn_right=wanders & (openness > 0),
                speed=self.has_room_to_run,
                use=self.is_blocked,
                jump=self.is_blocked,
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

    def _can(self, key: str) -> bool:
        return key in self.buttons or _DELTA_BY_KEY[key][0] in self.buttons

    def _press(self, **amounts: Any) -> Any:
        """Turns flags by key into the buttons' values. A number in place of a flag scales the key's delta.

        A key is ignored if the task has neither it nor its delta.
        """
        xp = self.xp
        values: dict[str, Any] = dict.fromkeys(self.buttons, 0.0)
        for key, amount in amounts.items():
            if key in values:
                values[key] = xp.asarray(amount, bool).astype(xp.float32)
            elif key in _DELTA_BY_KEY and self._can(key):
                delta, sign = _DELTA_BY_KEY[key]
                values[delta] += sign * DELTA_BUTTONS[delta] * xp.asarray(amount, xp.float32)
        return xp.asarray([values[button] for button in self.buttons], xp.float32)

    def _steer(self, offset: Any, enabled: Any) -> dict[str, Any]:
        """Returns the keys that turn towards a column, or strafe towards it if the player cannot turn."""
        if not self.can_turn:
            return {"move_left": enabled & (offset < 0), "move_right": enabled & (offset > 0)}
        xp = self.xp
        gain = _TURN_PER_COLUMN / DELTA_BUTTONS["turn_left_right_delta"]
        turn = xp.where(enabled, gain * offset.astype(xp.float32), 0.0)
        return {"turn_left": xp.maximum(-turn, 0.0), "turn_right": xp.maximum(turn, 0.0)}

    def _find_tallest(self, pixel_counts: Any) -> Any:
        """Returns the offset of the tallest object, which is usually the nearest. Central columns weigh a bit more."""
        xp = self.xp
        margin = xp.zeros(2, pixel_counts.dtype)
        padded = xp.concatenate([margin, pixel_counts, margin])  # NumPy's `pad` would take a third of a step's time
        blurred = sum(padded[shift : shift + self.width] for shift in range(5))
        return self.offsets[xp.argmax(blurred * (2 * self.width - xp.abs(self.offsets)))]
