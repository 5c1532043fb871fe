"""The effects that put an entity somewhere: spawn and teleport."""

from collections.abc import Hashable, Mapping, Sequence

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxworld.core.state import EYE_ATTRIBUTES, State
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.stages import spawning
from jaxworld.stages.rules import queues
from jaxworld.stages.rules.expressions import storable, whole
from jaxworld.stages.rules.placement import Arrivals, find_room
from jaxworld.stages.rules.program import LARGEST, NamedTerms, RuleEffect
from jaxworld.stages.rules.scope import Scope, Subject

_SET = "set "  # marks a setting among a birth's columns, where an attribute could share a name with part of the pose


def spawn(scope: Scope, effect: RuleEffect) -> State:
    assert effect.group is not None
    count = dict(effect.values).get("count")
    room = max(len(effect.group.slots), 1)
    copies = jnp.where(scope.mask, effect.copies if count is None else whole(scope, count, 0, int(LARGEST)), 0)
    order = jnp.arange(min(scope.mask.size * effect.copies, room) if count is None else room)
    through = jnp.cumsum(jnp.minimum(copies, room).ravel(), dtype=jnp.int32)
    match = jnp.sum(through[None, :-1] <= order[:, None], axis=1, dtype=jnp.int32)
    wanted = order < through[-1]
    columns = _columns(scope.narrowed(match, wanted), _birth_terms(effect))
    state, is_capped = scope.state, effect.group.kinds[0] in dict(scope.world.kinds.caps)
    if not is_capped:  # summed as floats, which cannot wrap round
        state = queues.overflowed(state, jnp.clip(jnp.sum(copies.astype(float)) - len(order), 0, LARGEST))
    if effect.retry:
        return queues.enqueue(state, effect.site, wanted, columns | {"due": state.tick}, is_capped)
    state, found = _give_birth(scope.replace(state=state), effect, wanted, columns)
    return state if is_capped else _count_lost(scope, state, effect, wanted & ~found)


def birth_form(effect: RuleEffect) -> Hashable:
    """Equal for spawns that `spawn_together` can make, and None for one that may depend on those before it."""
    is_placed = effect.op == "spawn" and effect.copies == 1 and "x" in dict(effect.values)
    if not is_placed or effect.group is None or any(term.is_entity or term.group for term in effect.terms()):
        return None
    return effect.group.slots, tuple(name for name, _ in _birth_terms(effect))


def spawn_together(scope: Scope, effects: Sequence[RuleEffect]) -> State:
    """As one after another, but the search for room is compiled once."""
    each = [_columns(scope, _birth_terms(effect)) for effect in effects]
    columns = {name: jnp.concatenate([one[name] for one in each]) for name in each[0]}
    kinds, wanted = [effect.group.kinds[0] for effect in effects if effect.group], jnp.ones(len(effects), bool)
    state, found = _give_birth(scope, effects[0], wanted, columns, kinds)
    return _count_lost(scope, state, effects[0], ~found & ~scope.world.kinds.is_capped(jnp.array(kinds)))


def retry_queue(effect: RuleEffect) -> queues.Queue:
    assert effect.group is not None
    return queues.empty_queue(max(len(effect.group.slots), 1), {name: float for name, _ in _birth_terms(effect)})


def retry(scope: Scope, effect: RuleEffect) -> State:
    """Tries the spawns that are waiting for their place to be free."""
    waiting = queues.due(scope.state, effect.site)

    def attempt(state: State) -> State:
        state, found = _give_birth(scope.replace(state=state), effect, waiting, queues.recall(state, effect.site))
        return queues.dequeue(state, effect.site, found)

    return if_any_in_batch(waiting, attempt, scope.state)


def _birth_terms(effect: RuleEffect) -> NamedTerms:
    pose = tuple((name, term) for name, term in effect.values if name != "count")
    return pose + tuple((_SET + name, term) for name, term in effect.settings)


def _columns(scope: Scope, terms: NamedTerms) -> dict[str, Float[Array, " n"]]:
    return {name: jnp.broadcast_to(storable(scope, term), scope.mask.shape)[:, 0] for name, term in terms}


def _give_birth(
    scope: Scope, effect: RuleEffect, wanted: Bool[Array, " n"], columns: Mapping[str, Array], own: Sequence[int] = ()
) -> tuple[State, Bool[Array, " n"]]:
    """`own` gives each a kind, in place of the effect's."""
    assert effect.group is not None
    kinds, number = scope.world.kinds, effect.group.kinds[0]
    kind = jnp.full(wanted.shape, jnp.array(own or number), jnp.int32)
    pose = {name: columns[name] for name in ("x", "y", "z", "angle") if name in columns}
    arrivals = Arrivals(wanted, kind, jnp.full_like(kind, -1), pose)
    found, position, yaw, footing = find_room(
        scope, arrivals, effect.name, effect.site, choosy=scope.opening or bool(effect.name)
    )
    settings = {name: columns[_SET + name] for name, _ in effect.settings}
    state = spawning.spawn(kinds, scope.state, kinds.pools[number], found, kind, position, footing, yaw=yaw, **settings)
    return state, found


def teleport(scope: Scope, effect: RuleEffect, who: Subject) -> State:
    entities, slots = scope.state.entities, jnp.arange(who.run.start, who.run.stop, dtype=jnp.int32)
    match, wanted = who.first(scope.mask)
    pose = _columns(scope.narrowed(match, wanted), effect.values)
    arrivals = Arrivals(wanted, entities.kind[who.run.start : who.run.stop], slots, pose)
    found, position, yaw, footing = find_room(scope, arrivals, effect.name, effect.site, choosy=scope.opening)
    fields = dict.fromkeys(("velocity", *EYE_ATTRIBUTES), jnp.zeros(()))
    fields |= {"position": position, "cell": footing.cell, "floor": footing.floor}
    fields |= {"yaw": yaw} if effect.name or "angle" in pose else {}
    state = scope.state.replace(entities=entities.with_slot(jnp.where(found, slots, len(entities.id)), **fields))
    return _count_lost(scope, state, effect, wanted & ~found)


def _count_lost(scope: Scope, state: State, effect: RuleEffect, lost: Bool[Array, " n"]) -> State:
    """A rule's blocked place is part of the game. A search that gave up, or a blocked opening, is not."""
    is_random = not effect.name and "x" not in dict(effect.values)
    return queues.overflowed(state, jnp.sum(lost)) if is_random or scope.opening else state
