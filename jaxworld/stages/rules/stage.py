"""Runs the two programs of a world file: its rules, in every tick, and its spawns, at a reset."""

import functools
import itertools
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.attributes import HEIGHT
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.surrogates import gradient_only
from jaxworld.stages.rules import dataflow, queries, queues, spawning, state_keys
from jaxworld.stages.rules.effects import apply_effects
from jaxworld.stages.rules.expressions import (
    evaluate,
    evaluate_boolean,
    evaluate_finite,
    evaluate_integer,
    evaluate_soft,
)
from jaxworld.stages.rules.program import Rule
from jaxworld.stages.rules.scope import EntityRef, PlaceSet, Scope

# Effects that use any of these are skipped in a tick without a match. The others cost less than the branch would.
_COSTLY_OPS = {"spawn", "teleport", "killer", "nearest", "gap"}


class RuleStage(struct.PyTreeNode):
    """The stage that runs a world file's rules, in order. Their numbers are in `world.numbers`."""

    marks: dict[str, PlaceSet]  # the sets of tagged places, by name
    wires: dict[str, Bool[Array, "levels triggers"]]  # the sets of tagged triggers, by name
    rules: tuple[Rule, ...] = struct.field(pytree_node=False)
    has_heights: bool = struct.field(pytree_node=False, default=False)  # queries and placement read that property

    tunable = ()

    @property
    def writes(self) -> tuple[str, ...]:
        """The fields of the state that the rules may change."""
        paths = {path for rule in self.rules for path in dataflow.write_set(rule)}
        return (*sorted(paths), "memory")

    @property
    def reads(self) -> tuple[str, ...]:
        """The attributes, events and variables that the rules ask about and that no effect writes by name.

        A state may lack an event, or the attribute behind `killer()`. The rules then read it as false, or as no entity.
        """
        paths = {path for rule in self.rules for path in dataflow.read_set(rule)}
        if self.has_heights:
            paths.add(HEIGHT.path)
        return tuple(sorted(paths.difference(self.writes)))

    @property
    def slots(self) -> int:
        """The number of leading entity slots that the rules may change."""
        effects = (effect for rule in self.rules for effect in rule.effects)
        groups = (effect.target.group if effect.target else effect.group for effect in effects)
        return max((group.stop for group in groups if group), default=0)

    def init(self, world: World, state: State) -> dict[str, Any]:
        """Returns the stage's initial memory: no rule has matched, and every queue is empty."""
        return _initial_memory(self.rules)

    def __call__(
        self, world: World, state: State, action: Action, key: PRNGKeyArray, stage_name: str = "rules"
    ) -> State:
        """Runs one tick of the rules, which keep their memory in `state.memory[stage_name]`."""
        tick_scope = Scope.create(world, state, action, self.marks, key)
        tick_scope = tick_scope.replace(trigger_sets=self.wires, stage_name=stage_name)
        for rule in self.rules:
            scope = _find_matches(tick_scope.starting_from(state), rule)
            state = _run_delayed(scope, rule) if rule.after else _run_now(scope, rule)
            for effect in rule.effects:
                if effect.retry:
                    state = spawning.retry_spawns(tick_scope.replace(state=state), effect)
        return state

    def widened(self, world: World, state: State) -> State:
        """Migrates this stage's memory in a state, or a batch of them, that jaxworld 0.1 saved with fewer slots.

        The entities must have been migrated already.
        """
        for name, stage in world.stage_table.items():
            if stage is self and name in state.memory:
                state = _migrate_memory(self.rules, name, state)
        return state


class InitialSpawns(struct.PyTreeNode):
    """Runs a world file's `[[spawns]]` at a reset. Each is a rule that runs once; one with `each` places players."""

    marks: dict[str, PlaceSet]  # the sets of tagged places, by name
    rules: tuple[Rule, ...] = struct.field(pytree_node=False)

    def __call__(self, world: World, state: State, key: PRNGKeyArray) -> State:
        """Returns an episode's first state with the spawns added."""
        no_action = Action().for_players(world.seats)
        reset_scope = Scope.create(world, state, no_action, self.marks, key).replace(is_reset=True)
        for rule in self.rules:
            if rule.each:  # a player who has yet to be placed is in nobody's way
                state = _set_active(state, rule.each.slots, False)
        for batch_key, rules in itertools.groupby(self.rules, _spawn_batch_key):
            if batch_key is not None:
                state = spawning.spawn_batch(reset_scope.starting_from(state), [rule.effects[0] for rule in rules])
            else:
                for rule in rules:
                    state = _run_spawn(reset_scope.starting_from(state), rule)
        return state


def _spawn_batch_key(rule: Rule) -> Hashable:
    return spawning.batch_key(rule.effects[0])


def _run_spawn(scope: Scope, rule: Rule) -> State:
    if not rule.each:
        return apply_effects(scope, rule.effects)
    players = EntityRef.over_range(rule.each.slots, axis=0)
    scope = scope.bind("self", players).replace(mask=jnp.ones(players.slot.shape, bool))
    return _set_active(apply_effects(scope, rule.effects), rule.each.slots, True)


def _set_active(state: State, slots: range, active: bool) -> State:
    entities = state.entities
    return state.replace(entities=entities.replace(active=entities.active.at[slots.start : slots.stop].set(active)))


def _find_matches(scope: Scope, rule: Rule) -> Scope:
    """Binds `self` and `other`, and masks the table to the rule's matches."""
    entities = scope.state.entities
    for axis, name, group in ((0, "self", rule.each), (1, "other", rule.other)):
        if group:
            entity = EntityRef.over_range(group.slots, axis)
            # An item that was picked up in this tick is no longer active, but still matches.
            is_present = entity.read(entities.active) | queries.event(scope, entity, state_keys.TAKEN)
            scope = scope.where(is_present & queries.is_kind(scope, entity, group))
            scope = scope.bind(name, entity._replace(id=entity.read(entities.id)))
    if rule.other:
        scope = scope.where(scope.bindings["self"].slot != scope.bindings["other"].slot)
    return _test_condition_once(scope, rule) if rule.once else _test_condition(scope, rule)


def _test_condition(scope: Scope, rule: Rule) -> Scope:
    matched = scope.where(evaluate_boolean(scope, rule.when))
    if not scope.world.softness or rule.after:
        return matched
    return matched.replace(mask_gradient=jnp.where(scope.mask, gradient_only(evaluate_soft(scope, rule.when)), 0))


def _test_condition_once(scope: Scope, rule: Rule) -> Scope:
    """Tests the condition of a rule with `once`, and records in the scope's state which entities have now matched."""
    # Recording the id, and not a flag, lets the next entity in the same slot match too.
    entry = queues.MemoryEntry(scope.stage_name, _done_key(rule))
    ids = scope.bindings["self"].id if rule.each else 1
    done_ids = entry.read(scope.state)
    scope = _test_condition(scope.where(done_ids != ids), rule)
    done_ids = jnp.where(jnp.any(scope.mask, axis=1, keepdims=True), ids, done_ids)
    return scope.replace(state=entry.write(scope.state, done_ids), mask=_keep_first_in_row(scope.mask))


def _keep_first_in_row(mask: Bool[Array, "rows columns"]) -> Bool[Array, "rows columns"]:
    return mask & (jnp.arange(mask.shape[1])[None] == jnp.argmax(mask, axis=1, keepdims=True))


def _run_now(scope: Scope, rule: Rule) -> State:
    ops = {effect.op for effect in rule.effects} | {term.op for effect in rule.effects for term in effect.terms()}
    # With softness the effects always run, since a near miss contributes to gradients.
    if ops.isdisjoint(_COSTLY_OPS) or scope.mask_gradient is not None:
        return apply_effects(scope, rule.effects)
    return if_any_in_batch(
        scope.mask, lambda state: apply_effects(scope.starting_from(state), rule.effects), scope.state
    )


def _run_delayed(scope: Scope, rule: Rule) -> State:
    """Queues this tick's matches with their captured values, and then runs the effects of those that are due."""
    entry = queues.MemoryEntry(scope.stage_name, _queue_key(rule))

    def enqueue_matches(state: State) -> State:
        assert rule.after is not None
        match_scope = scope.starting_from(state)
        columns = {"due": state.tick + evaluate_integer(match_scope, rule.after, minimum=0)}
        for name, term in rule.kept:
            if term.is_entity:
                entity = evaluate(match_scope, term)
                columns[name] = entity.slot
                columns[queues.id_column(name)] = entity.read(state.entities.id)
            else:
                columns[name] = evaluate_finite(match_scope, term)
        return queues.enqueue(state, entry, scope.mask, columns, rule.capped)

    state = if_any_in_batch(scope.mask, enqueue_matches, scope.state)
    is_due = queues.is_due(state, entry)

    def run_due_matches(state: State) -> State:
        # The queue's rows become the rows of the match table.
        columns = {name: column[:, None] for name, column in entry.read(state).items()}
        bindings: dict[str, Any] = dict(columns)
        for name, term in rule.kept:
            if term.is_entity and term.group:
                slot_range = term.group.slots or range(1)
                bindings[name] = EntityRef(columns[name], slot_range, id=columns[queues.id_column(name)])
        due_scope = scope.starting_from(queues.dequeue(state, entry, is_due))
        return apply_effects(due_scope.replace(mask=is_due[:, None], bindings=bindings), rule.effects)

    return if_any_in_batch(is_due, run_due_matches, state)


def _done_key(rule: Rule) -> str:
    return f"{rule.label}/done"


def _queue_key(rule: Rule) -> str:
    return f"{rule.label}/queue"


def _initial_memory(rules: tuple[Rule, ...]) -> dict[str, Any]:
    memory: dict[str, Any] = {}
    for rule in rules:
        if rule.once:
            rows = len(rule.each.slots) if rule.each else 1
            memory[_done_key(rule)] = jnp.zeros((rows, 1), jnp.int32)
        if rule.after:
            memory[_queue_key(rule)] = _empty_delay_queue(rule)
        for effect in rule.effects:
            if effect.retry:
                memory[effect.site] = spawning.empty_retry_queue(effect)
    return memory


def _empty_delay_queue(rule: Rule) -> queues.Queue:
    dtypes: dict[str, Any] = {}
    for name, term in rule.kept:
        if term.is_entity:
            dtypes[name] = jnp.int32
            dtypes[queues.id_column(name)] = jnp.int32
        else:
            dtypes[name] = float
    group_sizes = [len(group.slots) for group in (rule.each, rule.other) if group]
    capacity = 1 if rule.once and not group_sizes else max([rule.slots, *group_sizes])
    return queues.empty_queue(capacity, dtypes)


@functools.lru_cache(64)
def _memory_shapes(rules: tuple[Rule, ...]) -> dict[str, Any]:
    return jax.eval_shape(lambda: _initial_memory(rules))


def _count_rows(value: Any, axis: int) -> int:
    """Returns the rows of an entry of the memory, which is a queue or the ids of a rule with `once`."""
    return (value["due"] if isinstance(value, dict) else value).shape[axis]


def _migrate_memory(rules: tuple[Rule, ...], stage_name: str, state: State) -> State:
    saved = state.memory[stage_name]
    expected = _memory_shapes(rules)
    if saved.keys() != expected.keys():
        return state
    batch_axes = jnp.ndim(state.tick)
    if all(_count_rows(saved[key], batch_axes) == _count_rows(expected[key], 0) for key in saved):
        return state
    if batch_axes:
        return jax.vmap(functools.partial(_migrate_memory, rules, stage_name))(state)

    ids = state.entities.id
    memory = dict(saved)
    for rule in rules:
        if rule.once and rule.each:
            each_ids = ids[rule.each.start : rule.each.stop, None]
            memory[_done_key(rule)] = jnp.where(jnp.isin(each_ids, saved[_done_key(rule)]), each_ids, 0)
    for key, value in saved.items():
        if isinstance(value, dict):
            memory[key] = queues.grow_queue(value, _count_rows(expected[key], 0), ids)
    return state.replace(memory=state.memory | {stage_name: memory})
