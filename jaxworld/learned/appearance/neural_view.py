"""The neural renderer as a world's own renderer, so that it draws whatever observes that world."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import jax
from flax import struct
from jaxtyping import Array, Float, Int, UInt8

from jaxworld.core.frame import Frame
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.render.camera import Camera

if TYPE_CHECKING:
    from jaxworld.learned.appearance.renderer import MemoryRenderer


class NeuralView(struct.PyTreeNode):
    """A renderer whose RGB is drawn by a `MemoryRenderer`. The other channels are those of the world's own.

    Each frame is drawn from the state alone. Invented textures follow the episode's key, so they stay for an episode.
    """

    geometry: Any  # the world's own renderer
    appearance: MemoryRenderer
    resolution: tuple[int, int] = struct.field(pytree_node=False)

    tunable = ()

    @property
    def eye_height(self) -> Float[Array, ""]:
        """The height of a standing player's eye, in units."""
        return self.geometry.eye_height

    def camera(self, state: State, player: Int[Array, ""] | int) -> Camera:
        """Returns a player's camera."""
        return self.geometry.replace(resolution=self.resolution).camera(state, player)

    def render(self, world: World, state: State, player: Int[Array, ""] | int, smooth: bool) -> Frame:
        """Returns a player's view."""
        if smooth:
            raise JaxworldValueError(f"{world.label} is drawn by a neural renderer, which has no smooth frames")
        plain = world.replace(renderer=self.geometry).with_resolution(self.resolution)
        frame = plain.renderer.render(plain, state, player, False)
        appearance = self.appearance.with_resolution(self.resolution)
        rgb, _ = appearance.draw(frame, appearance.start(capacity=0), jax.random.fold_in(state.key, 0))
        return frame.replace(rgb=rgb)

    def derived(self, changed: Collection[str]) -> NeuralView:
        """Returns the renderer, which has no parameters."""
        return self

    def top_down(self, world: World, state: State, resolution: tuple[int, int]) -> UInt8[Array, "height width 3"]:
        """Returns the map that the world's own renderer draws."""
        return self.geometry.top_down(world.replace(renderer=self.geometry), state, resolution)
