"""Runs the rule language's calls about sectors. They have no gradient.

An effect's arguments are evaluated once for each of its tags, for the first match that applies to that tag.
"""

from collections.abc import Callable
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxworld.core.state import TICKS_PER_SECOND, State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.searching import for_each_group
from jaxworld.stages.level import sector_changes
from jaxworld.stages.level.movers import HeightReference
from jaxworld.stages.rules.expressions import evaluate, evaluate_boolean, evaluate_finite
from jaxworld.stages.rules.program import RuleEffect
from jaxworld.stages.rules.scope import Scope
from jaxworld.stages.rules.sector_calls import ROLL, decode_tags
from jaxworld.terrain.sectors.changes import ChangeTables
from jaxworld.terrain.sectors.layout import DAMAGE_INTERVAL, MIDDLE
from jaxworld.terrain.sectors.terrain import SectorTerrain

_MAX_HEIGHT = 32_767.0  # units; of a goal, and of a waggle
_MAX_LIGHT = 255.0

_Fields = dict[str, Any]  # those of `state.terrain` that the effects write


def apply_sector_effect(scope: Scope, effect: RuleEffect) -> State:
    """Applies one of `SECTOR_EFFECTS`."""
    tags = np.array(decode_tags(effect.name), np.int32)
    world, state = lax.stop_gradient((scope.world, scope.state))

    def apply(fields: _Fields) -> _Fields:
        is_wanted, columns = _evaluate_arguments(scope, effect, tags)

        def change(rows: Int[Array, "1"], exists: Bool[Array, "1"], fields: _Fields) -> _Fields:
            tag = jnp.where(exists[0], take(tags, rows[0]), sector_changes.NO_TAG)
            arguments = {name: take(column, rows[0]) for name, column in columns.items()}
            return _read_fields(_call(world, _with_fields(state, fields), effect.op, tag, arguments.get))

        return for_each_group(is_wanted, 1, change, fields)

    return _with_fields(scope.state, if_any_in_batch(scope.mask, apply, _read_fields(state)))


def _read_fields(state: State) -> _Fields:
    return {"shift": state.terrain.shift, "changes": state.terrain.changes}


def _with_fields(state: State, fields: _Fields) -> State:
    return state.replace(terrain=state.terrain.replace(**fields))


def _evaluate_arguments(
    scope: Scope, effect: RuleEffect, tags: Int[np.ndarray, " tags"]
) -> tuple[Bool[Array, " tags"], dict[str, Array]]:
    """Returns the tags that the effect applies to, and each argument's value for each tag."""
    terms = dict(effect.values)
    no_match = scope.mask.size
    matches = jnp.where(scope.mask, jnp.arange(no_match, dtype=jnp.int32).reshape(scope.mask.shape), no_match)
    if "under" in terms:
        terrain = cast(SectorTerrain, scope.world.terrain)
        tables = cast(ChangeTables, terrain.changes)
        entities = scope.state.entities
        entity = evaluate(scope, terms.pop("under"))
        exists = (entity.slot >= 0) & (True if entity.id is None else entity.read(entities.id) == entity.id)
        group = exists * take(tables.sector_group, take(terrain.cell_sector, entity.read(entities.cell)))
        by_group = jnp.full(tables.groups, no_match, jnp.int32).at[jnp.broadcast_to(group, matches.shape)].min(matches)
        first_match = take(by_group.at[0].set(no_match), sector_changes.find_group(scope.world, scope.state, tags))
    else:
        first_match = jnp.full(len(tags), jnp.min(matches))

    scope = scope.select_matches(jnp.minimum(first_match, no_match - 1), first_match < no_match)
    if ROLL not in scope.bindings:
        scope = scope.bind(ROLL, take(scope.rng.uniform(ROLL, (int(tags.max()) + 1,)), tags)[:, None])
    if "where" in terms:
        scope = scope.where(evaluate_boolean(scope, terms.pop("where")))
    columns = {}
    for name, term in terms.items():
        value = jnp.int32(int(term.name)) if term.op == "index" else lax.stop_gradient(evaluate_finite(scope, term))
        columns[name] = jnp.broadcast_to(value, scope.mask.shape)[:, 0]
    return scope.mask[:, 0], columns


def _call(world: World, state: State, op: str, tag: Int[Array, ""], argument: Callable[..., Any]) -> State:
    """Changes the sectors of one tag. `argument` takes a parameter's name, and its default if it has one."""

    def ticks(parameter: str, default: int = 0) -> Int[Array, ""]:
        return jnp.round(argument(parameter, default)).astype(jnp.int32)

    def light(parameter: str) -> Array:
        return jnp.clip(argument(parameter), 0, _MAX_LIGHT)

    match op:
        case "move_floor" | "move_ceiling":
            reference = HeightReference.START if argument("to") is None else HeightReference.ZERO
            amount = jnp.clip(argument("to", argument("by")), -_MAX_HEIGHT, _MAX_HEIGHT)
            crush = jnp.maximum(argument("crush", 0), 0)
            is_ceiling = op == "move_ceiling"
            speed = argument("speed", 1)
            return sector_changes.move_plane(world, state, tag, is_ceiling, amount, speed, int(reference), crush)
        case "waggle_floor":
            amplitude = jnp.minimum(argument("amplitude"), _MAX_HEIGHT)
            frequency = 1 / jnp.maximum(argument("period"), 1)
            phase = argument("phase", 0) / 360
            seconds = ticks("ticks") / TICKS_PER_SECOND
            return sector_changes.waggle_floor(world, state, tag, amplitude, frequency, phase, seconds)
        case "set_floor_texture" | "set_ceiling_texture":
            return sector_changes.set_flat(world, state, tag, op == "set_ceiling_texture", argument("texture"))
        case "set_wall_texture":
            side = argument("side", 0)
            part = argument("part", MIDDLE)
            return sector_changes.set_wall_texture(world, state, tag, side, part, argument("texture"))
        case "set_floor_damage":
            interval = jnp.maximum(ticks("interval", DAMAGE_INTERVAL), 1)
            leakiness = argument("leakiness", 0) * sector_changes.LEAKINESS_STEPS
            return sector_changes.set_damage(world, state, tag, argument("amount"), interval, leakiness)
        case "set_light":
            return sector_changes.fade_light(world, state, tag, light("light"), ticks("ticks"))
    return sector_changes.glow_light(world, state, tag, light("high"), light("low"), jnp.maximum(ticks("ticks"), 1))
