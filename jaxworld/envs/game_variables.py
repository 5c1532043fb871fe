"""Reads ViZDoom's game variables, such as HEALTH and AMMO2, from a state, in ViZDoom's units."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.kinds import Activity
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, suggest_name
from jaxworld.stages.player.weapons import Weapons

_WEAPON_SLOTS = range(10)  # the number keys that select weapons


@standard_promotion()
def match_variables(world: World, names: Iterable[str], where: str) -> tuple[str, ...]:
    """Returns the exact spelling of each game variable's name. As in a .cfg, letter case and underscores are ignored.

    Args:
        world: The world, whose own variables and player attributes also count as game variables.
        names: The names as the user wrote them.
        where: The file or option that lists them, for the error message.
    """
    known = jax.eval_shape(lambda world: _read_all(world, world.reset(jax.random.key(0)), 0), world)
    spellings = {_normalise(name): name for name in reversed(known)}  # of two that look alike, the first wins
    matched = []
    for name in map(str, names):
        spelling = name if name in known else spellings.get(_normalise(name))
        if spelling is None:
            raise JaxworldValueError(
                f"{where}: jaxworld has no game variable {name!r}. {suggest_name(name, known)} "
                "To list others than the task's, pass game_variables=[...]."
            )
        matched.append(spelling)
    return tuple(matched)


def _normalise(name: str) -> str:
    return name.replace("_", "").casefold()


def read_variables(
    world: World, state: State, player: Int[Array, ""] | int, names: tuple[str, ...]
) -> Float[Array, " variables"]:
    """Returns one player's game variables. `names` must be spelt as `match_variables` returns them."""
    variables = _read_all(world, state, player)  # `jit` removes the work for those that are not used
    return jnp.array([variables[name] for name in names], jnp.float32)


def _read_all(world: World, state: State, player: Int[Array, ""] | int) -> dict[str, Any]:
    """Returns ViZDoom's variables, the world's own variables and the player's attributes, by name."""
    entity = jax.tree.map(lambda field: field[player] if len(field) else None, state.entities)
    attributes = {name: value for name, value in entity.attributes.items() if value is not None}
    variables = {
        "HEALTH": entity.health,
        "ARMOR": attributes.get("armour", 0.0),
        "DEAD": entity.activity >= Activity.DEATH,
        "ON_GROUND": entity.grounded,
        "ANGLE": jnp.degrees(entity.yaw) % 360,
        "PITCH": -jnp.degrees(entity.pitch),
    }
    for index, axis in enumerate("XYZ"):
        variables[f"POSITION_{axis}"] = entity.position[index]
        variables[f"VELOCITY_{axis}"] = entity.velocity[index]
    return attributes | state.variables | variables | _read_weapon_variables(world, attributes)


def _read_weapon_variables(world: World, attributes: dict[str, Array]) -> dict[str, Any]:
    """Returns AMMO0 to AMMO9, WEAPON0 to WEAPON9 and the selected weapon's variables, from a player's attributes."""
    weapons = world.stages.get("weapons")
    if not isinstance(weapons, Weapons):
        empty_slots = {f"{prefix}{slot}": 0.0 for prefix in ("AMMO", "WEAPON") for slot in _WEAPON_SLOTS}
        return empty_slots | {"SELECTED_WEAPON": -1.0, "SELECTED_WEAPON_AMMO": -1.0}

    # Each of these has shape [weapons].
    ammo = jnp.array([attributes[ammo_name] if ammo_name else 0.0 for ammo_name in weapons.ammo])
    is_owned = jnp.array([attributes[f"has_{name}"] > 0 for name in weapons.names])
    is_selected = jnp.arange(len(weapons.names)) == attributes["weapon"]

    variables = {
        "SELECTED_WEAPON": jnp.max(jnp.where(is_selected, weapons.key_number, -1)),
        "SELECTED_WEAPON_AMMO": jnp.max(jnp.where(is_selected, ammo, -1)),
    }
    for slot in _WEAPON_SLOTS:
        in_slot = weapons.key_number == slot
        variables[f"AMMO{slot}"] = jnp.max(jnp.where(in_slot, ammo, 0))
        variables[f"WEAPON{slot}"] = jnp.sum(in_slot & is_owned)
    return variables
