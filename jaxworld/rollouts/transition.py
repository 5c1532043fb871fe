"""One agent step: action repeat, the summed reward and autoreset.

Every loop that plays a world calls `transition`. They differ only in when they reset, and with what key.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxworld.backend import kernel
from jaxworld.core import step
from jaxworld.core.action import Action
from jaxworld.core.checks import check_action, validate_state
from jaxworld.core.state import State
from jaxworld.core.traced_errors import add_overflows
from jaxworld.core.world import World
from jaxworld.ops.masks import update_if

# These events are amounts, which add up over a step's ticks. For any other, the latest nonzero value is kept.
_SUMMED_EVENTS = ("damage", "blasted")


def _split_episode_key(final_state: State, _: None) -> PRNGKeyArray:
    """Derives the next episode's key from the last one's, so it does not depend on how steps are split among calls."""
    return jax.random.split(final_state.key)[1]


class AutoReset(struct.PyTreeNode):
    """When and how `transition` starts the next episode. By default it does so as one ends, on a random level."""

    # `key_fn(state, key_source)` returns the key of the next episode, from the state before the reset.
    key_fn: Callable[[State, Any], PRNGKeyArray] = struct.field(pytree_node=False, default=_split_episode_key)
    key_source: Any = None  # any pytree, such as a key or an integer seed
    when: Bool[Array, ""] | None = None  # whether to reset; None resets if the episode has ended
    level: Int[Array, ""] | None = None  # of the next episode; None draws one at random


class TransitionResult(NamedTuple):
    """The two states that a step gives. They are the same unless the step resets the world."""

    before_reset: State  # after the ticks, with the sum of their rewards. An episode's final observation is of this.
    state: State  # where the next step starts


def transition(
    world: World,
    state: State,
    action: Action | None,
    repeat: int,
    auto_reset: AutoReset | None = None,
    all_events: bool = False,
) -> TransitionResult:
    """Repeats an action for some ticks, or until the episode ends, and then starts a new episode if one is due.

    Args:
        world: The world.
        state: A single state.
        action: The players' action. With None no tick is taken, and the call only resets.
        repeat: The number of ticks.
        auto_reset: When and how to reset. With None the world is never reset.
        all_events: Whether `state.events` covers all the ticks, rather than only the last.
    """
    state = validate_state(world, state)
    if action is not None:
        action = check_action(action).for_players(world.players)
        state = _repeat_action(world, state, action, ticks=repeat, all_events=all_events)
    if auto_reset is None:
        return TransitionResult(state, state)
    return TransitionResult(state, _reset_if_due(world, state, auto_reset, keep_overflow=action is not None))


@functools.partial(kernel, static=("ticks", "all_events"))
def _repeat_action(world: World, state: State, action: Action, *, ticks: int, all_events: bool) -> State:
    def tick(before: State, _: None) -> tuple[State, None]:
        after = step.step(world, before, action)
        events = _merge_events(before.events, after.events) if all_events else after.events
        return after.replace(reward=before.reward + after.reward, events=events), None

    state, _ = lax.scan(tick, state.cleared(), length=ticks)
    return state


def _merge_events(earlier: dict[str, Array], later: dict[str, Array]) -> dict[str, Array]:
    merged = {}
    for name, value in later.items():
        if name in _SUMMED_EVENTS:
            merged[name] = earlier[name] + value
        else:
            merged[name] = jnp.where(value.astype(bool), value, earlier[name])
    return merged


@functools.partial(kernel, static=["keep_overflow"])
def _reset_if_due(world: World, state: State, auto_reset: AutoReset, *, keep_overflow: bool) -> State:
    def start_next_episode(final_state: State) -> State:
        first_state = world.reset(auto_reset.key_fn(final_state, auto_reset.key_source), auto_reset.level)
        if not keep_overflow:
            return first_state
        # A loop's caller sees only its last state, so that state must still count the overflows of earlier episodes.
        return first_state.replace(overflow=add_overflows(first_state.overflow, final_state.overflow))

    is_due = state.ended if auto_reset.when is None else auto_reset.when
    return update_if(is_due, start_next_episode, state)
