"""The one transition under every loop that plays a world: action repeat, the summed reward and auto-reset."""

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
from jaxworld.core.checks import check_action, checked_state
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.masks import update_if

_AMOUNTS = ("damage", "blasted")  # the events that add up over ticks


def following_key(state: State, _: None) -> PRNGKeyArray:
    """The next episode's key comes from the last one's, so episodes differ however the steps are cut."""
    return jax.random.split(state.key)[1]


class AutoReset(struct.PyTreeNode):
    """When and how the next episode starts. By default that is once the last has ended, on a random level."""

    key_of: Callable[[State, Any], PRNGKeyArray] = struct.field(pytree_node=False, default=following_key)
    seed: Any = None  # the second argument of `key_of`, after the last state
    when: Bool[Array, ""] | None = None
    level: Int[Array, ""] | None = None


class Transition(NamedTuple):
    last: State  # after the ticks, with the sum of their rewards. An episode's last observation is of this.
    state: State  # where the next transition starts: `last`, or the first state of the next episode


def transition(
    world: World,
    state: State,
    action: Action | None,
    repeat: int,
    auto_reset: AutoReset | None = None,
    all_events: bool = False,
) -> Transition:
    """Holds an action for `repeat` ticks, or until the episode ends, and then starts a new episode if one is due.

    Args:
        action: None takes no ticks, and only resets.
        all_events: keep the events of all the ticks, and not only those of the last.
    """
    last = state = checked_state(world, state)
    if action is not None:
        action = check_action(action).for_players(world.players)
        last = _repeat_action(world, state, action, ticks=repeat, all_events=all_events)
    if auto_reset is None:
        return Transition(last, last)
    return Transition(last, _reset_if_due(world, last, auto_reset, keeps_overflow=action is not None))


@functools.partial(kernel, static=("ticks", "all_events"))
def _repeat_action(world: World, state: State, action: Action, *, ticks: int, all_events: bool) -> State:
    def tick(before: State, _: None) -> tuple[State, None]:
        after = step.step(world, before, action)
        events = _merged_events(before.events, after.events) if all_events else after.events
        return after.replace(reward=before.reward + after.reward, events=events), None

    return lax.scan(tick, state.cleared(), length=ticks)[0]


def _merged_events(earlier: dict[str, Array], later: dict[str, Array]) -> dict[str, Array]:
    return {
        name: earlier[name] + new if name in _AMOUNTS else jnp.where(new.astype(bool), new, earlier[name])
        for name, new in later.items()
    }


@functools.partial(kernel, static=["keeps_overflow"])
def _reset_if_due(world: World, state: State, how: AutoReset, *, keeps_overflow: bool) -> State:
    """A loop's caller sees only its last state, so that must still count what earlier episodes lost."""

    def next_episode(last: State) -> State:
        first = world.reset(how.key_of(last, how.seed), how.level)
        return first.replace(overflow=first.overflow + last.overflow) if keeps_overflow else first

    return update_if(state.ended if how.when is None else how.when, next_episode, state)
