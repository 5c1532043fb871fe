"""The operations by which scripts move floors and ceilings, change textures, damage and light, and work doors."""

import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxworld.core.state import State
from jaxworld.ops.indexing import level_row
from jaxworld.stages.acs.operations import Call, effect, query
from jaxworld.stages.level import sector_changes
from jaxworld.stages.level.movers import HeightReference
from jaxworld.stages.level.triggers import TRIGGERED

# The flags of `SectorChanges` that each operation needs
NEEDED_CHANGES = {
    "move_by:floor": ("floors",),
    "move_to:floor": ("floors",),
    "crush:floor": ("floors", "crush"),
    "move_by:ceiling": ("ceilings",),
    "move_to:ceiling": ("ceilings",),
    "crush:ceiling": ("ceilings", "crush"),
    "is_moving": ("floors",),
    "waggle_floor": ("floors", "waggle"),
    "set_floor_damage": ("damage",),
    "change_light": ("lights",),
    "fade_light": ("lights",),
    "glow_light": ("lights",),
}

_SPEED_UNIT = 1 / 8  # units per tick
_CRUSHER_GAP = 8  # units that a crusher leaves open
_STOPPING_CRUSHER = 2  # the crush mode in which a body in the way halts the plane
_WAGGLE_FREQUENCY_UNIT = 1 / 4096  # turns per tick
_WAGGLE_PHASE_UNIT = 1 / 64  # turns


@effect
def move_by(call: Call, plane: str) -> State:
    """Raises or lowers the "floor" or the "ceiling" by a distance times a factor, whose sign is the direction."""
    tag, speed, distance, factor, *_ = call.arguments
    return _move(call, tag, plane, distance * factor, speed, HeightReference.START, 0, jnp.sign(factor))


@effect
def move_to(call: Call, plane: str) -> State:
    """Moves it to a height."""
    tag, speed, height, is_negative, *_ = call.arguments
    return _move(call, tag, plane, jnp.where(is_negative != 0, -height, height), speed, HeightReference.ZERO, 0, 0)


@effect
def crush(call: Call, plane: str) -> State:
    """Moves it almost to the opposite plane, and hurts what is between."""
    tag, speed, damage, mode, *_ = call.arguments
    damage = jnp.where(mode == _STOPPING_CRUSHER, -damage, damage)
    if plane == "floor":
        return _move(call, tag, plane, -_CRUSHER_GAP, speed, HeightReference.CEILING, damage, 1)
    return _move(call, tag, plane, _CRUSHER_GAP, speed, HeightReference.FLOOR, damage, -1)


@effect
def waggle_floor(call: Call) -> State:
    """Makes floors bob up and down."""
    tag, amplitude, frequency, phase, seconds, *_ = call.arguments
    wave = amplitude * _SPEED_UNIT, frequency * _WAGGLE_FREQUENCY_UNIT, phase * _WAGGLE_PHASE_UNIT
    return sector_changes.waggle_floor(call.world, call.state, tag, *wave, seconds)


@query
def is_moving(call: Call) -> Bool[Array, ""]:
    """Returns whether a floor or a ceiling with a tag is on the move."""
    return sector_changes.is_moving(call.world, call.state, call.arguments[0])


@effect
def set_flat(call: Call) -> State:
    """Changes the texture of floors or ceilings."""
    tag, name, is_ceiling, *_ = call.arguments
    index = call.look_up(call.stage.strings.flat, name)
    return sector_changes.set_flat(call.world, call.state, _tag_if(index >= 0, tag), is_ceiling, index)


@effect
def set_wall_texture(call: Call) -> State:
    """Changes one texture of the lines with an id."""
    line_id, name, side, part, *_ = call.arguments
    index = call.look_up(call.stage.strings.wall_texture, name)
    return sector_changes.set_wall_texture(call.world, call.state, _tag_if(index >= 0, line_id), side, part, index)


@effect
def set_floor_damage(call: Call) -> State:
    """Sets how much, and how often, floors hurt."""
    return sector_changes.set_damage(call.world, call.state, *call.arguments[:4])


@effect
def change_light(call: Call) -> State:
    """Sets the light of sectors, or raises or lowers it if the third argument is 1 or -1."""
    tag, value, sign, *_ = call.arguments
    return sector_changes.set_light(call.world, call.state, tag, jnp.where(sign < 0, -value, value), sign != 0)


@effect
def fade_light(call: Call) -> State:
    """Fades the light of sectors to a value."""
    return sector_changes.fade_light(call.world, call.state, *call.arguments[:3])


@effect
def glow_light(call: Call) -> State:
    """Makes the light of sectors swing between two values."""
    return sector_changes.glow_light(call.world, call.state, *call.arguments[:4])


@effect
def activate(call: Call) -> State:
    """Activates one of the level's triggers, such as a door, on behalf of the activator or else the first player."""
    triggered = TRIGGERED.read(call.state)
    trigger = level_row(call.stage.code.first_trigger, call.state.terrain.index) + call.arguments[0]
    is_trigger = jnp.arange(len(triggered)) == trigger
    return TRIGGERED.write(call.state, jnp.where(is_trigger, 1 + jnp.maximum(call.activator, 0), triggered))


def _move(
    call: Call,
    tag: Array,
    plane: str,
    amount: Array | int,
    speed: Array,
    reference: HeightReference,
    damage: Array | int,
    direction: Array | int,
) -> State:
    return sector_changes.move_plane(
        call.world, call.state, tag, plane == "ceiling", amount, speed * _SPEED_UNIT, int(reference), damage, direction
    )


def _tag_if(flag: Bool[Array, ""], tag: Array) -> Array:
    return jnp.where(flag, tag, sector_changes.NO_TAG)
