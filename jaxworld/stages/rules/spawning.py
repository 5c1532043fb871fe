"""The effects that put an entity somewhere: `spawn` and `teleport`."""

from collections.abc import Hashable, Mapping, Sequence

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxworld.core.state import EYE_ATTRIBUTES, State
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.stages import spawning
from jaxworld.stages.placement import PlacementRequests, PlacementResults, find_room
from jaxworld.stages.rules import queues
from jaxworld.stages.rules.expressions import evaluate_finite, evaluate_integer
from jaxworld.stages.rules.program import MAX_NUMBER, NamedTerms, RuleEffect
from jaxworld.stages.rules.scope import EntityRef, Scope

# A spawn's arguments are evaluated to columns with a row for each new entity. This prefix marks the columns of its
# settings, since an attribute could have the same name as a part of the pose.
_SETTING_PREFIX = "set "


def spawn(scope: Scope, effect: RuleEffect) -> State:
    """Applies a `spawn` effect. One with `retry` is only queued, for `retry_spawns` to make."""
    assert effect.group is not None
    capacity = _pool_capacity(effect)
    count = dict(effect.values).get("count")
    if count is None:
        copies = jnp.where(scope.mask, effect.copies, 0)
        rows = jnp.arange(min(scope.mask.size * effect.copies, capacity))
    else:
        copies = jnp.where(scope.mask, evaluate_integer(scope, count, minimum=0), 0)
        rows = jnp.arange(capacity)

    # Each row is one new entity. Find the match that it is a copy for.
    cumulative_copies = jnp.cumsum(jnp.minimum(copies, capacity).ravel(), dtype=jnp.int32)
    match = jnp.sum(cumulative_copies[None, :-1] <= rows[:, None], axis=1, dtype=jnp.int32)
    wanted = rows < cumulative_copies[-1]
    columns = _evaluate_columns(scope.select_matches(match, wanted), _spawn_terms(effect))

    state = scope.state
    is_capped = effect.group.kinds[0] in dict(scope.world.kinds.caps)
    if not is_capped:
        requested = jnp.sum(copies.astype(float))  # floats cannot wrap round
        state = queues.add_overflow(state, jnp.clip(requested - len(rows), 0, MAX_NUMBER))
    if effect.retry:
        entry = queues.MemoryEntry(scope.stage_name, effect.site)
        return queues.enqueue(state, entry, wanted, columns | {"due": state.tick}, is_capped)
    state, found = _place_and_spawn(scope.replace(state=state), effect, wanted, columns)
    return state if is_capped else _count_failures(scope, state, effect, wanted & ~found)


def batch_key(effect: RuleEffect) -> Hashable:
    """Returns a key that is equal for effects that `spawn_batch` can make together, or None for one that it cannot.

    It can make single spawns at given points. A spawn that asks about entities may depend on those before it.
    """
    if effect.op != "spawn" or effect.group is None or effect.copies != 1 or "x" not in dict(effect.values):
        return None
    if any(term.is_entity or term.group for term in effect.terms()):
        return None
    return effect.group.slots, tuple(name for name, _ in _spawn_terms(effect))


def spawn_batch(scope: Scope, effects: Sequence[RuleEffect]) -> State:
    """Applies spawns with the same `batch_key` as if one after another, but compiles the search for room only once."""
    rows = [_evaluate_columns(scope, _spawn_terms(effect)) for effect in effects]
    columns = {name: jnp.concatenate([row[name] for row in rows]) for name in rows[0]}
    row_kinds = [effect.group.kinds[0] for effect in effects if effect.group]
    wanted = jnp.ones(len(effects), bool)
    state, found = _place_and_spawn(scope, effects[0], wanted, columns, row_kinds)
    return _count_failures(scope, state, effects[0], ~found & ~scope.world.kinds.is_capped(jnp.array(row_kinds)))


def empty_retry_queue(effect: RuleEffect) -> queues.Queue:
    """Returns the initial queue of a spawn with `retry`."""
    return queues.empty_queue(_pool_capacity(effect), {name: float for name, _ in _spawn_terms(effect)})


def retry_spawns(scope: Scope, effect: RuleEffect) -> State:
    """Tries the queued spawns of an effect with `retry`, and dequeues those that find room."""
    entry = queues.MemoryEntry(scope.stage_name, effect.site)
    waiting = queues.is_due(scope.state, entry)

    def attempt(state: State) -> State:
        state, found = _place_and_spawn(scope.replace(state=state), effect, waiting, entry.read(state))
        return queues.dequeue(state, entry, found)

    return if_any_in_batch(waiting, attempt, scope.state)


def teleport(scope: Scope, effect: RuleEffect, target: EntityRef) -> State:
    """Applies a `teleport` effect. Each target goes where its first match says, and arrives at rest."""
    entities = scope.state.entities
    start = target.slot_range.start
    stop = target.slot_range.stop
    slots = jnp.arange(start, stop, dtype=jnp.int32)
    match, wanted = target.first_match(scope.mask)
    pose = _evaluate_columns(scope.select_matches(match, wanted), effect.values)
    requests = PlacementRequests(wanted, entities.kind[start:stop], slots, pose)
    found, position, yaw, footing = _find_room(scope, effect, requests, prefer_empty=scope.is_reset)

    fields = dict.fromkeys(("velocity", *EYE_ATTRIBUTES), jnp.zeros(()))
    fields |= {"position": position, "cell": footing.cell, "floor": footing.floor}
    if effect.name or "angle" in pose:
        fields["yaw"] = yaw
    moved_slots = jnp.where(found, slots, len(entities.id))  # a slot past the end changes nothing
    state = scope.state.replace(entities=entities.with_slot(moved_slots, **fields))
    return _count_failures(scope, state, effect, wanted & ~found)


def _find_room(scope: Scope, effect: RuleEffect, requests: PlacementRequests, prefer_empty: bool) -> PlacementResults:
    tagged = scope.places(effect.name) if effect.name else None
    return find_room(scope.world, scope.state, scope.rng.fold_in(effect.site), requests, prefer_empty, tagged)


def _pool_capacity(effect: RuleEffect) -> int:
    assert effect.group is not None
    return max(len(effect.group.slots), 1)


def _spawn_terms(effect: RuleEffect) -> NamedTerms:
    """Returns the arguments that each new entity evaluates, by the names of their columns."""
    pose = tuple((name, term) for name, term in effect.values if name != "count")
    settings = tuple((_SETTING_PREFIX + name, term) for name, term in effect.settings)
    return pose + settings


def _evaluate_columns(scope: Scope, terms: NamedTerms) -> dict[str, Float[Array, " n"]]:
    return {name: jnp.broadcast_to(evaluate_finite(scope, term), scope.mask.shape)[:, 0] for name, term in terms}


def _place_and_spawn(
    scope: Scope,
    effect: RuleEffect,
    wanted: Bool[Array, " n"],
    columns: Mapping[str, Array],
    row_kinds: Sequence[int] = (),
) -> tuple[State, Bool[Array, " n"]]:
    """Spawns the wanted rows, and returns which found room. `row_kinds` gives each a kind in place of the effect's."""
    assert effect.group is not None
    kinds = scope.world.kinds
    effect_kind = effect.group.kinds[0]
    kind = jnp.full(wanted.shape, jnp.array(row_kinds or effect_kind), jnp.int32)
    pose = {name: columns[name] for name in ("x", "y", "z", "angle") if name in columns}
    requests = PlacementRequests(wanted, kind, jnp.full_like(kind, -1), pose)
    prefer_empty = scope.is_reset or bool(effect.name)
    found, position, yaw, footing = _find_room(scope, effect, requests, prefer_empty)
    settings = {name: columns[_SETTING_PREFIX + name] for name, _ in effect.settings}
    pool = kinds.pools[effect_kind]
    return spawning.spawn(kinds, scope.state, pool, found, kind, position, footing, yaw=yaw, **settings), found


def _count_failures(scope: Scope, state: State, effect: RuleEffect, failed: Bool[Array, " n"]) -> State:
    """Counts as overflow a random search that gave up, and any placement that fails at a reset.

    A rule whose own point or tagged place is blocked is part of the game, and is not counted.
    """
    is_random = not effect.name and "x" not in dict(effect.values)
    return queues.add_overflow(state, jnp.sum(failed)) if is_random or scope.is_reset else state
