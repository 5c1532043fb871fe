"""The `observe` argument of `jw.Env` and `jw.collect`, as a pytree that can be called with a state."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
from flax import struct

from jaxworld.core.frame import CHANNELS
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, match_name
from jaxworld.learned.agent.features import state_features
from jaxworld.rollouts.policies import apply_state_function, call_state_function, map_players, wrap_state_function
from jaxworld.rollouts.user_functions import JitArgument

Observe = str | Callable[..., Any] | None

_NAMES = ("pixels", "state", *CHANNELS)


class Observer(struct.PyTreeNode):
    """Computes observations. With several players, one that is per player has a leading [players] axis."""

    source: JitArgument  # a function, or the name of a channel of `Frame`
    is_per_player: bool = struct.field(pytree_node=False)

    @classmethod
    def create(cls, observe: Observe, world: World) -> "Observer":
        """Checks a user's `observe`: a name, a function of (world, state) or (world, state, player), or None."""
        if callable(observe):
            is_per_player = _takes_player(observe, world)
            state = jax.eval_shape(World.reset, world, jax.random.key(0))
            player = (0,) if is_per_player else ()
            return cls(wrap_state_function(observe, "observe", world, state, *player), is_per_player)
        if not isinstance(observe, str | None):
            raise JaxworldValueError(
                f'observe must be a name such as "pixels", or a function of (world, state), not {observe!r}'
            )
        name = match_name("pixels" if observe is None else observe, _NAMES, "observation")
        if name == "state":
            return cls(JitArgument.wrap(state_features), world.players > 1)
        return cls(JitArgument.wrap("rgb" if name == "pixels" else name), world.players > 1)

    def __call__(self, world: World, state: State, as_kernel: bool = True) -> Any:
        """Returns the observation of one state.

        Args:
            world: The world.
            state: A single state.
            as_kernel: Whether to compile a function as one kernel. Otherwise XLA sees its parts, and renders only once
                if the program needs the same frame elsewhere.
        """
        source = self.source.value

        def observe(*player: Any) -> Any:
            if isinstance(source, str):
                channel = getattr(world.render(state, *player), source)
                if channel is None:
                    raise JaxworldValueError(f"the frames of {world.label} have no {source}")
                return channel
            if as_kernel:
                return call_state_function(world, state, self.source, *player, role="observe")
            return apply_state_function(source, world, state, *player)

        if not self.is_per_player:
            return observe()
        return observe(0) if world.players == 1 else map_players(world, observe)


def _takes_player(function: Callable[..., Any], world: World) -> bool:
    """Returns whether a function needs a third argument, or has an optional `player` and there are several."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a callable without a signature
        return False
    if len(parameters) < 3 or parameters[2].kind > inspect.Parameter.POSITIONAL_OR_KEYWORD:
        return False
    third = parameters[2]
    return third.default is third.empty or (third.name == "player" and world.players > 1)
