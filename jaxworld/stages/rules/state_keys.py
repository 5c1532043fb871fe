"""The attributes and events of other stages that the rule language uses.

No other module of the language spells these keys. Compiled rules hold them as strings, and checkpoints store those.
"""

# Keys of `state.entities.attributes`
HURT = "hurt"  # damage that lands in the next tick; `damage()` adds to it
ATTACKER = "attacker"  # the slot of whoever last hurt the entity; `killer()` reads it

# Keys of `state.events`
DAMAGE = "damage"
DIED = "died"
FIRED = "fired"
TAKEN = "taken"
TRIGGERED = "triggered"  # has an entry for each trigger; `activated()` reads it and `activate()` sets it

# The event that each of these functions tests
EVENT_BY_FUNCTION = {"died": DIED, "hurt": DAMAGE, "fired": FIRED, "taken": TAKEN}
