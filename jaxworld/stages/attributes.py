"""The attributes and events that shared helpers such as `inflict` and `spawn` use.

A handle is normally declared in the file of the stage that owns it. These are here because their owners import those
helpers, or stages that use them, and the imports would be circular.
"""

from jaxworld.core.attributes import Attribute, Event
from jaxworld.core.kinds import Pool

# Owned by the damage stage. Other stages add to HURT, and the damage stage applies and clears it.
HURT = Attribute("hurt", Pool.ACTORS, "damage not yet applied")
ATTACKER = Attribute("attacker", Pool.ACTORS, "slot of the last attacker, or -1", initial=-1)
STRUCK = Event("struck", Pool.ACTORS, "bool")  # an attacker hit it, as opposed to a floor or a rule
HITS = Event("hits", Pool.ACTORS, "float", "hits by attackers")  # only where the counters need it
DAMAGE = Event("damage", Pool.ACTORS, "float", "health lost")
DIED = Event("died", Pool.ACTORS, "bool")

# Owned by the behaviour stage. Its ATTACKED event exists only if an ability that reacts to it adds it.
TARGET = Attribute("target", Pool.ACTORS, "slot of the entity that a monster hunts, or -1", initial=-1)
ATTACKED = Event("attacked", Pool.ACTORS, "bool")  # a monster made its ranged attack

# Owned by the projectiles stage.
HOMING_TARGET = Attribute("quarry", Pool.PROJECTILES, "slot of the entity that it follows, or -1", initial=-1)

# Owned by the pickups stage.
TAKEN = Event("taken", Pool.ITEMS, "bool")  # a player picked the item up

# Owned by the stage for teleports and exits.
SECRETS = Attribute("secrets", Pool.PLAYERS, "secrets found")
