"""Reads ViZDoom's game variables, such as HEALTH and AMMO2, from a state, in ViZDoom's units."""

from collections.abc import Iterable
from typing import Any, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, suggest_name
from jaxworld.render.renderer import BaseRenderer
from jaxworld.stages.attributes import ATTACKER, HITS, SECRETS
from jaxworld.stages.player import counters
from jaxworld.stages.player.control import FIRST_MOVE_TICK, WAS_GROUNDED
from jaxworld.stages.player.multiplayer import DEATHS, FRAGS
from jaxworld.stages.player.weapons import PHASE, WEAPON, WeaponPhase, Weapons, ownership
from jaxworld.stages.spawning import Spawner

_COUNTERS = {
    "KILLCOUNT": counters.KILL_COUNT,
    "ITEMCOUNT": counters.ITEM_COUNT,
    "HITCOUNT": counters.HIT_COUNT,
    "HITS_TAKEN": counters.HITS_TAKEN,
    "DAMAGECOUNT": counters.DAMAGE_COUNT,
    "DAMAGE_TAKEN": counters.DAMAGE_TAKEN,
}
_ON_DEMAND = _COUNTERS | {"ON_GROUND": WAS_GROUNDED}  # a state has these attributes only if they are asked for
_WEAPON_SLOTS = range(10)  # the number keys that select weapons
# ViZDoom gives the ammunition of a slot's weapon even in a level without that weapon.
_DOOM_AMMO = {2: "bullets", 3: "shells", 4: "bullets", 5: "rockets", 6: "cells", 7: "cells"}
_USER_VARIABLES = 60
_MAX_PLAYERS = 16
_FIELD_OF_VIEW = 90.0  # degrees


@standard_promotion()
def with_game_variables(world: World, names: Iterable[str]) -> World:
    """Returns the world with the counters, such as KILLCOUNT, that some game variables need.

    The fingerprint stays, and each world accepts the other's states. If no counter is missing, this returns `world`.
    """
    wanted = {_normalise(str(name)) for name in names}
    missing = [
        counter
        for name, counter in _ON_DEMAND.items()
        if _normalise(name) in wanted and counter.name not in world.kinds.attributes
    ]
    if not missing:
        return world

    spawner = cast(Spawner, world.spawner)
    events = spawner.events
    if HITS in counters.counter_needs(missing) and HITS.name not in [name for name, _, _ in events]:
        events += ((HITS.name, world.kinds.pool_ends[Pool.ACTORS], HITS.dtype),)
    slots = (*spawner.attribute_slots, *((counter.name, world.seats) for counter in missing))
    initial = {counter.name: jnp.zeros_like(world.kinds.health) for counter in missing}
    if WAS_GROUNDED in missing and spawner.head_start > FIRST_MOVE_TICK:
        initial[WAS_GROUNDED.name] += 1
    world = world.replace(
        spawner=spawner.replace(attribute_slots=slots, events=events),
        kinds=world.kinds.replace(attributes=world.kinds.attributes | initial),
    )
    if missing == [WAS_GROUNDED] or "damage" not in world.stage_table or "counters" in world.stage_table:
        return world
    return world.with_stage("counters", counters.Counters(), after="damage").replace(restaged=world.restaged)


@standard_promotion()
def match_variables(world: World, names: Iterable[str], where: str) -> tuple[str, ...]:
    """Returns the exact spelling of each game variable's name. As in a .cfg, letter case and underscores are ignored.

    Args:
        world: The world, whose own variables and player attributes also count as game variables.
        names: The names as the user wrote them.
        where: The file or option that lists them, for the error message.
    """
    own, known = jax.eval_shape(_read_at_start, with_game_variables(world, _COUNTERS))
    known = own | known
    spellings = {_normalise(name): name for name in reversed(known)}  # of two that look alike, the first wins
    matched = []
    for name in map(str, names):
        is_exact = name in known and name not in _COUNTERS  # a world may do its own counting, as `killcount`
        spelling = name if is_exact else spellings.get(_normalise(name))
        if spelling is None:
            raise JaxworldValueError(
                f"{where}: jaxworld has no game variable {name!r}. {suggest_name(name, known)} "
                "To list others than the task's, pass game_variables=[...]."
            )
        matched.append(spelling)
    return tuple(matched)


def _normalise(name: str) -> str:
    return name.replace("_", "").casefold()


def _read_at_start(world: World) -> tuple[dict[str, Any], dict[str, Any]]:
    state = world.reset(jax.random.key(0))
    return _read_own(state, 0), _read_vizdooms(world, state, 0)


@standard_promotion()
def read_variables(
    world: World, state: State, player: Int[Array, ""] | int, names: tuple[str, ...]
) -> Float[Array, " variables"]:
    """Returns one player's game variables. `names` must be spelt as `match_variables` returns them."""
    variables = _read_own(state, player) | _read_vizdooms(world, state, player)  # `jit` removes those that are unused
    if missing := [name for name in names if name not in variables]:
        raise JaxworldValueError(
            f"this state does not count {missing[0]}. Play the world that with_game_variables(world, names) returns."
        )
    return jnp.array([variables[name] for name in names], jnp.float32)


def _read_own(state: State, player: Int[Array, ""] | int) -> dict[str, Array]:
    """Returns the player's attributes and the world's own variables, by name."""
    return {name: values[player] for name, values in state.entities.attributes.items() if len(values)} | state.variables


def _read_vizdooms(world: World, state: State, player: Int[Array, ""] | int) -> dict[str, Any]:
    """Returns ViZDoom's variables by name, without the counters that the state lacks."""
    entity = jax.tree.map(lambda field: field[player] if len(field) else None, state.entities)
    attributes = {name: value for name, value in entity.attributes.items() if value is not None}
    is_dead = entity.activity >= Activity.DEATH
    killer = attributes.get(ATTACKER.name, -1)
    is_own_fault = is_dead & ((killer < 0) | (killer == player))
    eye_z = cast(BaseRenderer, world.renderer).camera(state, player).z
    variables = {
        "HEALTH": entity.health,
        "ARMOR": attributes.get("armour", 0.0),
        "DEAD": is_dead,
        "ON_GROUND": attributes.get(WAS_GROUNDED.name, entity.grounded),
        "ANGLE": jnp.degrees(entity.yaw) % 360,
        "PITCH": -jnp.degrees(entity.pitch),
        "ROLL": 0.0,
        "VIEW_HEIGHT": eye_z - entity.position[2],
        "SECRETCOUNT": attributes.get(SECRETS.name, 0.0),
        "FRAGCOUNT": attributes.get(FRAGS.name, jnp.where(is_own_fault, -1.0, 0.0)),
        "DEATHCOUNT": attributes.get(DEATHS.name, is_dead),
        "PLAYER_NUMBER": player,
        "PLAYER_COUNT": world.seats,
    }
    for index, axis in enumerate("XYZ"):
        variables[f"POSITION_{axis}"] = entity.position[index]
        variables[f"VELOCITY_{axis}"] = entity.velocity[index]
    for name in ("POSITION_X", "POSITION_Y", "ANGLE", "PITCH", "ROLL"):
        variables[f"CAMERA_{name}"] = variables[name]
    variables |= {"CAMERA_POSITION_Z": eye_z, "CAMERA_FOV": _FIELD_OF_VIEW}
    for slot in range(_MAX_PLAYERS):
        has_frags = FRAGS.is_in(state.entities) and slot < world.seats
        variables[f"PLAYER{slot + 1}_FRAGCOUNT"] = FRAGS.read(state.entities)[slot] if has_frags else 0.0
    for number in range(1, _USER_VARIABLES + 1):
        variables[f"USER{number}"] = state.variables.get(f"user{number}", 0.0)
    variables |= {name: attributes[counter.name] for name, counter in _COUNTERS.items() if counter.name in attributes}
    return variables | _read_weapon_variables(world, attributes)


def _read_weapon_variables(world: World, attributes: dict[str, Array]) -> dict[str, Any]:
    """Returns AMMO0 to AMMO9, WEAPON0 to WEAPON9 and the selected weapon's variables, from a player's attributes."""
    variables: dict[str, Any] = {"SELECTED_WEAPON": -1.0, "SELECTED_WEAPON_AMMO": -1.0}
    variables |= {"ATTACK_READY": 0.0, "ALTATTACK_READY": 0.0}
    for slot in _WEAPON_SLOTS:
        variables[f"AMMO{slot}"] = attributes.get(_DOOM_AMMO.get(slot, ""), 0.0)
        variables[f"WEAPON{slot}"] = 0.0
    weapons = world.stages.get("weapons")
    if not isinstance(weapons, Weapons):
        return variables

    # Each of these has shape [weapons].
    ammo = jnp.array([attributes[ammo_name] if ammo_name else 0.0 for ammo_name in weapons.ammo])
    is_owned = jnp.array([attributes[ownership(name).name] > 0 for name in weapons.names])
    is_selected = jnp.arange(len(weapons.names)) == attributes[WEAPON.name]

    variables["SELECTED_WEAPON"] = jnp.max(jnp.where(is_selected, weapons.key_number, -1))
    variables["SELECTED_WEAPON_AMMO"] = jnp.max(jnp.where(is_selected, ammo, -1))
    variables["ATTACK_READY"] = jnp.any(is_selected) & (attributes[PHASE.name] == WeaponPhase.READY)
    variables["ALTATTACK_READY"] = variables["ATTACK_READY"]
    for slot in _WEAPON_SLOTS:
        in_slot = weapons.key_number == slot
        slot_ammo = jnp.max(jnp.where(in_slot, ammo, 0))
        variables[f"AMMO{slot}"] = jnp.where(jnp.any(in_slot), slot_ammo, variables[f"AMMO{slot}"])
        variables[f"WEAPON{slot}"] = jnp.sum(in_slot & is_owned)
    return variables
