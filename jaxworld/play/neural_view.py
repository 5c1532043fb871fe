"""The neural view, in which a learned renderer draws the picture from the ordinary frame."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt8

from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.trees import strong_array
from jaxworld.play.compiled_world import CompiledWorld
from jaxworld.play.game import Game

Image = UInt8[np.ndarray, "height width 3"]


class _LastFrame(NamedTuple):
    image: Image
    carry: Any  # the renderer's recurrent state after it
    jumps: int  # the game's two counts when it was drawn
    ticks_played: int


class NeuralView:
    """Runs a neural renderer, with a separate recurrent state for each player. Creating one compiles the renderer."""

    def __init__(self, renderer: Any, compiled: CompiledWorld) -> None:
        if not all(hasattr(renderer, member) for member in ("start", "draw", "resolution")):
            raise JaxworldValueError(f"this is not a renderer but of type {type(renderer).__name__}")
        self._renderer = renderer
        self._initial_carry = jax.tree.map(strong_array, renderer.start())
        self._draw = compiled.compile(_draw, renderer, self._initial_carry, np.int32(0), np.int32(0))
        self._last_frames: dict[int, _LastFrame] = {}  # by player

    def render(self, game: Game, player: int, is_still: bool) -> Image:
        """Returns a player's picture.

        A running game is redrawn at the action repeat that the renderer was trained with. A still one is redrawn after
        any tick, so that the picture shows the current state.
        """
        carry = self._initial_carry
        last = self._last_frames.get(player)
        if last is not None and last.jumps == game.jumps:
            interval = 1 if is_still else getattr(self._renderer, "repeat", 1)
            if game.ticks_played - last.ticks_played < interval:
                return last.image
            carry = last.carry
        state = game.current.state
        rgb, carry = self._draw(state, self._renderer, carry, np.int32(player), np.int32(game.ticks_played))
        image = np.asarray(rgb)
        self._last_frames[player] = _LastFrame(image, carry, game.jumps, game.ticks_played)
        return image


def _draw(
    world: World, state: State, renderer: Any, carry: Any, player: Int[Array, ""], ticks_played: Int[Array, ""]
) -> tuple[UInt8[Array, "height width 3"], Any]:
    frame = world.with_resolution(tuple(renderer.resolution)).render(state, player)
    rgb, carry = renderer.draw(frame, carry, jax.random.fold_in(state.key, ticks_played))
    if jnp.issubdtype(rgb.dtype, jnp.floating):
        rgb = jnp.round(255 * jnp.clip(rgb, 0, 1))
    return rgb.astype(jnp.uint8), jax.tree.map(strong_array, carry)
