"""The built-in stages, in the order in which they run. No other file decides that order."""

from collections.abc import Callable
from typing import Any

from jaxworld.core.stage import Stage
from jaxworld.stages.combat.damage import Damage
from jaxworld.stages.combat.explosions import Explosions
from jaxworld.stages.combat.projectiles import Projectiles
from jaxworld.stages.combat.splashes import SplashMemory
from jaxworld.stages.context import BuildContext
from jaxworld.stages.falling import Falling
from jaxworld.stages.level.hazards import Hazards
from jaxworld.stages.level.movers import SectorMovers
from jaxworld.stages.level.plane_motion import PlaneMotion
from jaxworld.stages.level.teleports_and_exits import TeleportsAndExits
from jaxworld.stages.level.triggers import StartPositions, Triggers
from jaxworld.stages.monsters.behaviour import Behaviour
from jaxworld.stages.monsters.charging import Charges
from jaxworld.stages.monsters.resurrection import MonsterRespawn, Resurrection
from jaxworld.stages.monsters.summoning import Summoning
from jaxworld.stages.outcome import Outcome
from jaxworld.stages.player.control import Control
from jaxworld.stages.player.digging import Digging
from jaxworld.stages.player.flashes import Flashes
from jaxworld.stages.player.movement import Movement
from jaxworld.stages.player.multiplayer import PlayerAnimation, Respawning
from jaxworld.stages.player.pickups import Pickups, Powers
from jaxworld.stages.player.rewards import build_counters
from jaxworld.stages.player.voodoo_dolls import VoodooDolls
from jaxworld.stages.player.weapons import Weapons

# Each stage's name, and the function that builds it or returns None. A name seeds the stage's random numbers and
# prefixes its parameters, so it never changes.
STAGES: dict[str, Callable[[BuildContext], Any]] = {
    # Before anything moves
    "footprints": StartPositions.build,
    "floor_damage": Hazards.build_timed,
    # Players act. They shoot before they move.
    "control": Control.build,
    "weapons": Weapons.build,
    "movement": Movement.build,
    # Monsters act. The abilities react to the attacks that "behaviour" has just made.
    "behaviour": Behaviour.build,
    "charges": Charges.build,
    "summoning": Summoning.build,
    "healing": Resurrection.build,
    # What neither "movement" nor "behaviour" moves can still fall.
    "falling": Falling.build,
    # What was fired flies and explodes.
    "projectiles": Projectiles.build,
    "blasts": Explosions.build,
    "splashes": SplashMemory.build,
    # The level responds to where the bodies are now.
    "triggers": Triggers.build,
    "digging": Digging.build,
    "planes": PlaneMotion.build,
    "hazards": Hazards.build,
    "voodoo_dolls": VoodooDolls.build,
    # The consequences. "damage" applies what the stages above have dealt.
    "damage": Damage.build,
    "counters": build_counters,
    "rising": MonsterRespawn.build,
    "pickups": Pickups.build,
    "powers": Powers.build,
    "posture": PlayerAnimation.build,
    "respawning": Respawning.build,
    # A map's ACS runs when everything else has moved, as in ViZDoom.
    "scripts": lambda context: context.build_scripts(),
    "flashes": Flashes.build,
    # The world file's rules see all of this tick's events. The stages below must add no attributes.
    "rules": lambda context: context.build_rules(),
    # Specials take effect after the rules, which can activate them too.
    "transits": TeleportsAndExits.build,
    "machinery": SectorMovers.build,
    "new_planes": PlaneMotion.build_for_new,
    "outcome": Outcome.build,
}


def build_stages(context: BuildContext) -> dict[str, Stage]:
    """Builds the stages that a world needs, in running order, and records in `context` what they add to the state."""
    for name, build in STAGES.items():
        stage = build(context)
        if stage is not None:
            context.stages[name] = stage
            context.add(*getattr(stage, "adds", ()))
    return context.stages
