"""The two programs of a world file: its rules, which run every tick, and its spawns, which run at a reset."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.surrogates import gradient_only
from jaxworld.stages.rules import queries, queues, spawning
from jaxworld.stages.rules.effects import apply_all, writes
from jaxworld.stages.rules.expressions import degree, evaluate, storable, truth, whole
from jaxworld.stages.rules.program import LARGEST, Rule
from jaxworld.stages.rules.scope import Marks, Scope, Subject

# Effects with any of these are worth a branch. The others cost less than the branch would.
_COSTLY = {"spawn", "teleport", "killer", "nearest", "gap"}


class WrittenRules(struct.PyTreeNode):
    """Runs the rules in order. Their numbers are in `world.numbers`."""

    marks: dict[str, Marks]
    wires: dict[str, Bool[Array, "levels triggers"]]
    rules: tuple[Rule, ...] = struct.field(pytree_node=False)

    tunable = ()

    @property
    def writes(self) -> tuple[str, ...]:
        fields = {field for rule in self.rules for effect in rule.effects for field in writes(effect)}
        fields |= {"overflow" for rule in self.rules if rule.after}
        return (*sorted(fields), f"memory.{queues.STAGE}")

    @property
    def slots(self) -> int:
        effects = (effect for rule in self.rules for effect in rule.effects)
        groups = (effect.target.group if effect.target else effect.group for effect in effects)
        return max((group.stop for group in groups if group), default=0)

    def init(self, world: World, state: State) -> dict[str, Any]:
        return _first_memory(self.rules)

    def widened(self, world: World, state: State) -> State:
        """Fits memory that jaxworld 0.1 saved, when there may have been fewer slots, to the entities as they are."""
        old, fresh = state.memory[queues.STAGE], _memory_shapes(self.rules)
        axis = jnp.ndim(state.tick)
        if old.keys() != fresh.keys() or all(_room(old[name], axis) == _room(fresh[name], 0) for name in old):
            return state
        if axis:
            return jax.vmap(self.widened, (None, 0))(world, state)
        ids, memory = state.entities.id, dict(old)
        for rule in self.rules:
            if rule.once and rule.each:
                own = ids[rule.each.start : rule.each.stop, None]
                memory[f"{rule.label}/done"] = jnp.where(jnp.isin(own, old[f"{rule.label}/done"]), own, 0)
        for name in memory:
            if isinstance(memory[name], dict):
                memory[name] = queues.widened(memory[name], _room(fresh[name], 0), ids)
        return state.replace(memory=state.memory | {queues.STAGE: memory})

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        tick = Scope.start(world, state, action, self.marks, key).replace(wires=self.wires)
        for rule in self.rules:
            scope = _matches(tick.replace(state=state, before=state.entities), rule)
            state = _run_later(scope, rule) if rule.after else _run_now(scope, rule)
            for effect in rule.effects:
                state = spawning.retry(tick.replace(state=state), effect) if effect.retry else state
        return state


class OpeningSpawns(struct.PyTreeNode):
    """Each spawn is a rule that runs once. One with `each` places those players."""

    marks: dict[str, Marks]
    rules: tuple[Rule, ...] = struct.field(pytree_node=False)

    def __call__(self, world: World, state: State, key: PRNGKeyArray) -> State:
        start = Scope.start(world, state, Action().for_players(world.seats), self.marks, key).replace(opening=True)
        # A player who has yet to be placed is in nobody's way.
        for players in filter(None, (rule.each for rule in self.rules)):
            state = _with_active(state, players.slots, False)
        for form, alike in itertools.groupby(self.rules, lambda rule: spawning.birth_form(rule.effects[0]) or rule):
            scope, (rule, *others) = start.replace(state=state, before=state.entities), alike
            if form is not rule:
                state = spawning.spawn_together(scope, [one.effects[0] for one in (rule, *others)])
                continue
            if rule.each:
                who = Subject.along(rule.each.slots, 0)
                scope = scope.replace(mask=jnp.ones(who.slot.shape, bool), bound={"self": who})
            state = apply_all(scope, rule.effects)
            state = _with_active(state, rule.each.slots, True) if rule.each else state
        return state


def _first_memory(rules: tuple[Rule, ...]) -> dict[str, Any]:
    memory: dict[str, Any] = {}
    for rule in rules:
        if rule.once:
            memory[f"{rule.label}/done"] = jnp.zeros((len(rule.each.slots) if rule.each else 1, 1), jnp.int32)
        if rule.after:
            memory[f"{rule.label}/queue"] = _delay_queue(rule)
        memory |= {effect.site: spawning.retry_queue(effect) for effect in rule.effects if effect.retry}
    return memory


@functools.lru_cache(64)
def _memory_shapes(rules: tuple[Rule, ...]) -> dict[str, Any]:
    return jax.eval_shape(lambda: _first_memory(rules))


def _room(entry: Any, axis: int) -> int:
    return (entry["due"] if isinstance(entry, dict) else entry).shape[axis]


def _with_active(state: State, run: range, active: bool) -> State:
    entities = state.entities
    return state.replace(entities=entities.replace(active=entities.active.at[run.start : run.stop].set(active)))


def _matches(scope: Scope, rule: Rule) -> Scope:
    entities = scope.state.entities
    for axis, (name, group) in enumerate({"self": rule.each, "other": rule.other}.items()):
        if group:
            who = Subject.along(group.slots, axis)
            present = who.read(entities.active) | queries.event(scope, who, "taken")
            scope = scope.where(present & queries.is_kind(scope, who, group))
            scope = scope.replace(bound={**scope.bound, name: who._replace(id=who.read(entities.id))})
    if rule.other:
        scope = scope.where(scope.bound["self"].slot != scope.bound["other"].slot)
    if not rule.once:
        return _where_true(scope, rule)
    # Noting the id, not a flag, lets the next entity in the slot have its turn.
    identity, done = scope.bound["self"].id if rule.each else 1, queues.recall(scope.state, f"{rule.label}/done")
    scope = _where_true(scope.where(done != identity), rule)
    done = jnp.where(jnp.any(scope.mask, axis=1, keepdims=True), identity, done)
    return scope.replace(state=queues.remember(scope.state, f"{rule.label}/done", done), mask=_first_in_row(scope.mask))


def _where_true(scope: Scope, rule: Rule) -> Scope:
    matched = scope.where(truth(scope, rule.when))
    if not scope.world.softness or rule.after:
        return matched
    return matched.replace(slope=jnp.where(scope.mask, gradient_only(degree(scope, rule.when)), 0))


def _first_in_row(mask: Bool[Array, "rows columns"]) -> Bool[Array, "rows columns"]:
    return mask & (jnp.arange(mask.shape[1])[None] == jnp.argmax(mask, axis=1, keepdims=True))


def _run_now(scope: Scope, rule: Rule) -> State:
    ops = {effect.op for effect in rule.effects} | {term.op for effect in rule.effects for term in effect.terms()}
    if ops.isdisjoint(_COSTLY) or scope.slope is not None:  # a near miss has effects on gradients
        return apply_all(scope, rule.effects)
    return if_any_in_batch(scope.mask, lambda state: apply_all(_branch(scope, state), rule.effects), scope.state)


def _branch(scope: Scope, state: State) -> Scope:
    return scope.replace(state=state, before=state.entities)


def _delay_queue(rule: Rule) -> queues.Queue:
    sizes = [len(group.slots) for group in (rule.each, rule.other) if group]
    dtypes: dict[str, Any] = {}
    for name, term in rule.kept:
        dtypes |= {name: jnp.int32, f"{name}/id": jnp.int32} if term.is_entity else {name: float}
    return queues.empty_queue(1 if rule.once and not sizes else max([rule.slots, *sizes]), dtypes)


def _run_later(scope: Scope, rule: Rule) -> State:
    queue = f"{rule.label}/queue"

    def note(state: State) -> State:
        assert rule.after is not None
        now = _branch(scope, state)
        columns = {"due": state.tick + whole(now, rule.after, 0, int(LARGEST))}
        for name, term in rule.kept:
            if term.is_entity:
                who = evaluate(now, term)
                columns |= {name: who.slot, f"{name}/id": who.read(state.entities.id)}
            else:
                columns[name] = storable(now, term)
        return queues.enqueue(state, queue, scope.mask, columns, rule.capped)

    def run(state: State) -> State:
        columns = {name: column[:, None] for name, column in queues.recall(state, queue).items()}
        bound: dict[str, Any] = dict(columns)
        for name, term in rule.kept:
            if term.is_entity and term.group:
                bound[name] = Subject(columns[name], term.group.slots or range(1), id=columns[f"{name}/id"])
        later = _branch(scope, queues.dequeue(state, queue, ready)).replace(mask=ready[:, None], bound=bound)
        return apply_all(later, rule.effects)

    state = if_any_in_batch(scope.mask, note, scope.state)
    ready = queues.due(state, queue)
    return if_any_in_batch(ready, run, state)
