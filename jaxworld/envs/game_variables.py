"""ViZDoom's game variables, in its units, read from a state."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.kinds import Activity
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, suggestion
from jaxworld.stages.player.weapons import Weapons

_WEAPON_SLOTS = range(10)


@standard_promotion()
def match_variables(world: World, names: Iterable[str], where: str) -> tuple[str, ...]:
    """As in a .cfg, letter case and underscores do not matter."""
    known = jax.eval_shape(lambda world: _readings(world, world.reset(jax.random.key(0)), 0), world)
    spellings = {name.replace("_", "").casefold(): name for name in reversed(known)}
    matched = []
    for name in map(str, names):
        if (found := name if name in known else spellings.get(name.replace("_", "").casefold())) is None:
            raise JaxworldValueError(
                f"{where}: jaxworld has no game variable {name!r}. {suggestion(name, known)} "
                "To list others than the task's, pass game_variables=[...]."
            )
        matched.append(found)
    return tuple(matched)


def read_variables(
    world: World, state: State, player: Int[Array, ""] | int, names: tuple[str, ...]
) -> Float[Array, " variables"]:
    readings = _readings(world, state, player)
    return jnp.array([readings[name] for name in names], jnp.float32)


def _readings(world: World, state: State, slot: Int[Array, ""] | int) -> dict[str, Any]:
    """The engine's, and then the world's own variables and the player's attributes. `jit` drops those not read."""
    player = jax.tree.map(lambda field: field[slot] if len(field) else None, state.entities)
    own = {name: value for name, value in player.attributes.items() if value is not None}
    readings = {
        "HEALTH": player.health,
        "ARMOR": own.get("armour", 0.0),
        "DEAD": player.activity >= Activity.DEATH,
        "ON_GROUND": player.grounded,
        "ANGLE": jnp.degrees(player.yaw) % 360,
        "PITCH": -jnp.degrees(player.pitch),
    }
    for index, axis in enumerate("XYZ"):
        readings |= {f"POSITION_{axis}": player.position[index], f"VELOCITY_{axis}": player.velocity[index]}
    return own | state.variables | readings | _arms(world, own)


def _arms(world: World, own: dict[str, Array]) -> dict[str, Any]:
    weapons = world.stages.get("weapons")
    if not isinstance(weapons, Weapons):
        empty = {f"{what}{slot}": 0.0 for what in ("AMMO", "WEAPON") for slot in _WEAPON_SLOTS}
        return empty | {"SELECTED_WEAPON": -1.0, "SELECTED_WEAPON_AMMO": -1.0}
    stock = jnp.array([own[ammo] if ammo else 0.0 for ammo in weapons.ammo])
    owned = jnp.array([own[f"has_{name}"] > 0 for name in weapons.names])
    in_hand = jnp.arange(len(weapons.names)) == own["weapon"]
    arms = {
        "SELECTED_WEAPON": jnp.max(jnp.where(in_hand, weapons.key_number, -1)),
        "SELECTED_WEAPON_AMMO": jnp.max(jnp.where(in_hand, stock, -1)),
    }
    for slot in _WEAPON_SLOTS:
        in_slot = weapons.key_number == slot
        arms |= {f"AMMO{slot}": jnp.max(jnp.where(in_slot, stock, 0)), f"WEAPON{slot}": jnp.sum(in_slot & owned)}
    return arms
