"""The attributes and events of other stages that the rule language uses.

The language uses the names of their handles, because compiled rules hold strings, which checkpoints store.
"""

from jaxworld.stages import attributes
from jaxworld.stages.level import triggers
from jaxworld.stages.player import weapons

# Keys of `state.entities.attributes`
HURT = attributes.HURT.name  # damage that lands in the next tick; `damage()` adds to it
ATTACKER = attributes.ATTACKER.name  # the slot of whoever last hurt the entity; `killer()` reads it
TARGET = attributes.TARGET.name  # the slot that a monster hunts; `hunt()` sets it

# Keys of `state.events`
DAMAGE = attributes.DAMAGE.name
DIED = attributes.DIED.name
FIRED = weapons.FIRED.name
TAKEN = attributes.TAKEN.name
TRIGGERED = triggers.TRIGGERED.name  # has an entry for each trigger; `activated()` reads it and `activate()` sets it

# The event that each of these functions tests
EVENT_BY_FUNCTION = {"died": DIED, "hurt": DAMAGE, "fired": FIRED, "taken": TAKEN}
