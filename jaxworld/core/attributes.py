"""Typed handles for the entries of `state.entities.attributes` and `state.events`.

A state holds an attribute or an event only if some stage of its world adds it. The stage that owns one declares it
once, as a handle, and all other code goes through that handle:

    if HURT.is_in(entities):
        entities = HURT.write(entities, HURT.read(entities) + 5)

The attributes that the renderer reads are declared at the end of this file, because it cannot import the stages.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from jaxtyping import Array, Float

from jaxworld.core.kinds import Pool

if TYPE_CHECKING:
    from jaxworld.core.state import Entities, State


@dataclasses.dataclass(frozen=True)
class Attribute:
    """A number that an entity keeps from tick to tick. It is stored as a float, even if it is a count or a flag.

    Attributes:
        name: The key in `state.entities.attributes`. Saved states and world files use it, so it never changes.
        pool: The last pool that needs the attribute. The array covers that pool and all before it. It is longer if a
            kind of a later pool sets the attribute in its world file.
        unit: What the number measures.
        initial: The value of a newly spawned entity, unless the stage or the entity's kind gives another.
    """

    name: str
    pool: Pool
    unit: str = ""
    initial: float = 0.0

    @property
    def path(self) -> str:
        """The attribute's name in a stage's `reads` and `writes`."""
        return f"entities.attributes.{self.name}"

    def is_in(self, entities: Entities) -> bool:
        """Returns whether the world of these entities has the attribute."""
        return self.name in entities.attributes

    def read(self, entities: Entities) -> Float[Array, "*slots"]:
        """Returns the attribute's array."""
        return entities.attributes[self.name]

    def write(self, entities: Entities, values: Array) -> Entities:
        """Overwrites the attribute in the first `len(values)` slots."""
        return entities.with_head(**{self.name: values})


@dataclasses.dataclass(frozen=True)
class Event:
    """An array that says what happened in the current tick. It is set to zero before each tick.

    Attributes:
        name: The key in `state.events`. Saved states use it, so it never changes.
        pool: The array has a row for each slot of this pool and all before it. None if its rows are not entities.
        dtype: "bool", "int32", or "float" for JAX's default float.
        unit: What the values measure.
        columns: The length of the second axis, if there is one.
    """

    name: str
    pool: Pool | None
    dtype: str
    unit: str = ""
    columns: int | None = None

    @property
    def path(self) -> str:
        """The event's name in a stage's `reads` and `writes`."""
        return f"events.{self.name}"

    def is_in(self, state: State) -> bool:
        """Returns whether the world of this state has the event."""
        return self.name in state.events

    def read(self, state: State) -> Array:
        """Returns the event's array."""
        return state.events[self.name]

    def write(self, state: State, values: Array) -> State:
        """Replaces the event's array."""
        return state.replace(events=state.events | {self.name: values})


def paths(*fields: str | Attribute | Event) -> tuple[str, ...]:
    """Returns a stage's `reads` or `writes`, from handles and from paths such as "entities.yaw"."""
    return tuple(field if isinstance(field, str) else field.path for field in fields)


def by_name(values: Mapping[Attribute, Any]) -> dict[str, Any]:
    """Returns attributes' values as keyword arguments for `Entities.with_head`, `Entities.with_slot` and `spawn`."""
    return {attribute.name: value for attribute, value in values.items()}


# Owned by the movement stage: how a player's eye lags behind its feet. All three are 0 at rest.
EYE_OFFSET = Attribute("eye_offset", Pool.PLAYERS, "units above the standing eye height")
EYE_SINK = Attribute("eye_sink", Pool.PLAYERS, "units by which a step or a landing has lowered the eye")
EYE_RISE = Attribute("eye_rise", Pool.PLAYERS, "units per tick at which the eye recovers")

# Owned by the weapons stage: which frames of the held weapon to draw, and where.
WEAPON_ROW = Attribute("weapon_row", Pool.PLAYERS, "row of the weapons' clips, or -1", initial=-1)
FLASH_ROW = Attribute("flash_row", Pool.PLAYERS, "row of the weapons' clips, or -1", initial=-1)
WEAPON_X = Attribute("weapon_x", Pool.PLAYERS, "pixels to the right, on a 320x200 screen")
WEAPON_Y = Attribute("weapon_y", Pool.PLAYERS, "pixels down, on a 320x200 screen")

# Owned by the flashes stage.
DAMAGE_FLASH = Attribute("damage-flash", Pool.PLAYERS, "ticks left")
PICKUP_FLASH = Attribute("pickup-flash", Pool.PLAYERS, "ticks left")

# Owned by the powers stage.
NIGHT_VISION = Attribute("night_vision", Pool.PLAYERS, "ticks left")


class RenderStyle(enum.IntEnum):
    """How a sprite combines with what is behind it. The numbers are those of ViZDoom's scripts."""

    NONE = 0
    NORMAL = 1
    FUZZY = 2
    SOUL_TRANS = 3
    OPT_FUZZY = 4
    STENCIL = 5
    ADD_STENCIL = 6
    ADD_SHADED = 7
    TRANSLUCENT = 64
    ADD = 65
    SHADED = 66
    TRANSLUCENT_STENCIL = 67
    SHADOW = 68
    SUBTRACT = 69


# Properties, which `stages/properties.py` adds. A world file cannot give its own attributes a name with a hyphen, so
# one that it calls `height` or `speed` is never taken for a property.
RENDER_STYLE = Attribute("render-style", Pool.ITEMS, "a RenderStyle")
ALPHA = Attribute("render-alpha", Pool.ITEMS, "opacity from 0 to 1, in the render styles that use it")
SCALE_X = Attribute("scale-x", Pool.ITEMS, "multiplies the width of its sprite")
SCALE_Y = Attribute("scale-y", Pool.ITEMS, "multiplies the height of its sprite")
VIEW_HEIGHT = Attribute("view-height", Pool.PLAYERS, "units from the feet to the eye, when standing")
HEIGHT = Attribute("body-height", Pool.ITEMS, "units")
