"""The neural view: a learned renderer's picture of the ordinary frame."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt8

from jaxworld.core.state import State
from jaxworld.core.world import World, at_resolution
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.trees import strong_array
from jaxworld.play.game import Game
from jaxworld.play.programs import Programs

Picture = UInt8[np.ndarray, "height width 3"]


class _Drawn(NamedTuple):
    carry: Any
    jumps: int
    played: int
    picture: Picture


class NeuralView:
    """Making one compiles it. Each player has a carry of its own."""

    def __init__(self, renderer: Any, programs: Programs) -> None:
        if not all(hasattr(renderer, member) for member in ("start", "draw", "resolution")):
            raise JaxworldValueError(f"this is not a renderer but of type {type(renderer).__name__}")
        self._renderer, self._first = renderer, jax.tree.map(strong_array, renderer.start())
        self._draw = programs.of_state(_draw, renderer, self._first, np.int32(0), np.int32(0))
        self._last: dict[int, _Drawn] = {}

    def picture(self, game: Game, player: int, still: bool) -> Picture:
        """A moving game is drawn as often as the renderer's training frames were, and a `still` one as it stands."""
        last = self._last.get(player)
        follows = last is not None and last.jumps == game.jumps
        if last and follows and game.played - last.played < (1 if still else getattr(self._renderer, "repeat", 1)):
            return last.picture
        carry = last.carry if last and follows else self._first
        rgb, carry = self._draw(game.now.state, self._renderer, carry, np.int32(player), np.int32(game.played))
        self._last[player] = drawn = _Drawn(carry, game.jumps, game.played, np.asarray(rgb))
        return drawn.picture


def _draw(
    world: World, state: State, renderer: Any, carry: Any, player: Int[Array, ""], number: Int[Array, ""]
) -> tuple[UInt8[Array, "height width 3"], Any]:
    frame = at_resolution(world, tuple(renderer.resolution)).render(state, player)
    rgb, carry = renderer.draw(frame, carry, jax.random.fold_in(state.key, number))
    if jnp.issubdtype(rgb.dtype, jnp.floating):
        rgb = jnp.round(255 * jnp.clip(rgb, 0, 1))
    return rgb.astype(jnp.uint8), jax.tree.map(strong_array, carry)
