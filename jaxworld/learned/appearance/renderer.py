"""The neural renderer that remembers how places and sprites look."""

from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt8, UInt32

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.checks import as_key
from jaxworld.core.frame import Frame, Semantic, SpriteBoxes, View
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.learned.appearance.anchors import Anchors, Pixels, find_anchors
from jaxworld.learned.appearance.episodic import MIN_CAPACITY, EpisodicMemory
from jaxworld.learned.appearance.memory import TERRAIN_CLASSES, AppearanceMemory, Invention, by_terrain_class
from jaxworld.learned.appearance.network import COLOUR_MEAN, COLOUR_SCALE, Compositor, Image, Sources
from jaxworld.learned.appearance.neural_view import NeuralView
from jaxworld.learned.appearance.reprojection import PreviousFrame
from jaxworld.learned.video.checks import check_frame, check_frames
from jaxworld.learned.video.diffusion import MAX_SAMPLING_STEPS, sample_latent
from jaxworld.render.atlas import smooth_brightness
from jaxworld.render.camera import Camera
from jaxworld.render.renderer import BaseRenderer
from jaxworld.validation import as_count, as_resolution

DEFAULT_CAPACITY = 2**17
MAX_CAPACITY = 2**26

_REALNESS_DECAY = 0.8  # with each drawn frame
_TYPICAL_LIGHT = 160.0  # a sector's light level, for a frame that has no `light`


class RendererCarry(NamedTuple):
    """What a `MemoryRenderer` keeps from one frame to the next."""

    previous: PreviousFrame
    seen: EpisodicMemory | None  # None if it was started with no capacity
    seed: UInt32[Array, ""]  # of the invented textures; 0 until the first frame's key has set it
    tint: Float[Array, "classes 3"]  # added to the typical albedo of an unknown place, from the frames of `start`


class MemoryRenderer(struct.PyTreeNode):
    """Draws a frame's RGB from where each pixel lies in the world, and from what it has seen there.

    Begin with `carry = renderer.start()`. Then call `rgb, carry = renderer.draw(frame, carry, key)` every `repeat`
    ticks.

    Attributes:
        memory: The places and the sprites that it was trained on.
        weights: The Flax parameters of the network that composes a frame.
        temperature: The strength of invented textures, and of the noise that sampling starts from.
        resolution: The height and the width of its frames.
        width: The width of the network.
        repeat: The ticks between frames in its training data.
        steps: The number of sampling steps for each frame.
    """

    memory: AppearanceMemory
    weights: dict[str, Any]
    temperature: Float[Array, ""]
    resolution: tuple[int, int] = struct.field(pytree_node=False)
    width: int = struct.field(pytree_node=False)
    repeat: int = struct.field(pytree_node=False)
    steps: int = struct.field(pytree_node=False)

    def __repr__(self) -> str:
        return f"MemoryRenderer(resolution={self.resolution}, repeat={self.repeat}, steps={self.steps})"

    def with_resolution(self, resolution: tuple[int, int]) -> "MemoryRenderer":
        """Returns a renderer that draws frames of another size from the same memory."""
        return self.replace(resolution=as_resolution(resolution))

    def attach(self, world: World) -> World:
        """Returns the world with this renderer drawing its RGB, so that agents and environments observe that.

        The world keeps its resolution, its states and its other channels.
        """
        geometry = world.renderer.geometry if isinstance(world.renderer, NeuralView) else world.renderer
        if not isinstance(geometry, BaseRenderer):
            raise JaxworldValueError(f"{world.label} has no geometry for a neural renderer to draw")
        return world.replace(renderer=NeuralView(geometry, self, world.resolution))

    def start(
        self, frames: UInt8[Array, "n height width 3"] | None = None, *, capacity: int = DEFAULT_CAPACITY
    ) -> RendererCarry:
        """Returns the first carry.

        Args:
            frames: Real frames to continue from. An unknown place takes the mean colours of the last one's walls,
                floor, ceiling and sky. To keep their textures too, use `observe`.
            capacity: How many points `observe` can remember in its finest grid, at 13 bytes each. With 0, the carry
                holds only the previous frame.

        Raises:
            JaxworldValueError: If the frames are not uint8 or not of the renderer's resolution.
        """
        if capacity != 0:
            as_count(capacity, "a renderer's capacity", MIN_CAPACITY, MAX_CAPACITY)
        previous = PreviousFrame.without_camera(jnp.zeros((*self.resolution, 3), jnp.uint8), exists=False)
        if frames is not None:
            check_frames(frames, self.resolution)
            if len(frames):
                previous = PreviousFrame.without_camera(jnp.asarray(frames)[-1], exists=True)
        seen = EpisodicMemory.empty(capacity) if capacity else None
        return RendererCarry(previous, seen, jnp.uint32(0), jnp.zeros((TERRAIN_CLASSES, 3), jnp.float32))

    @standard_promotion()
    def draw(
        self, frame: Frame, carry: RendererCarry, key: PRNGKeyArray
    ) -> tuple[UInt8[Array, "height width 3"], RendererCarry]:
        """Draws one frame. For a batch, use `jax.vmap`.

        Args:
            frame: The result of `world.render`. Its `rgb` is never read, so under `jit` the world looks up no textures.
                A frame that has only `depth` and `semantic` is drawn as an unknown place.
            carry: The result of `start`, or the carry from the previous call.
            key: A random key. That of the first frame decides how unknown places look.

        Returns:
            The RGB image, and the carry for the next call.

        Raises:
            JaxworldValueError: If the frame or the carry does not fit the renderer.
        """
        self._check(frame, carry, "draw")
        as_count(self.steps, "a renderer's steps", most=MAX_SAMPLING_STEPS)
        rgb, next_carry = _draw(self, frame.replace(rgb=None), carry, as_key(key))
        return rgb, next_carry._replace(seen=carry.seen)

    @standard_promotion()
    def observe(self, frame: Frame, rgb: UInt8[Array, "height width 3"], carry: RendererCarry) -> RendererCarry:
        """Takes in a real frame, and remembers its colours where they lie in the world.

        Args:
            frame: The result of `world.render` for the state that the real frame shows. Its `rgb` is never read.
            rgb: The real frame, at the renderer's resolution.
            carry: The result of `start`, or the carry from the previous call.

        Returns:
            The carry for the next call.

        Raises:
            JaxworldValueError: If the frame, the image or the carry does not fit the renderer.
        """
        self._check(frame, carry, "observe")
        if frame.view is None:
            raise JaxworldValueError("observe needs a Frame with a `view`, as world.render returns it")
        check_frames(jnp.asarray(rgb)[None], self.resolution)
        return _observe(self, frame.replace(rgb=None), rgb, carry)

    @standard_promotion()
    def knows(self, frame: Frame) -> Bool[Array, "height width"]:
        """Returns which pixels of a frame show a place or a sprite that the renderer was trained on."""
        check_frame(frame, self.resolution, "knows")
        return self.memory.knows(_find_anchors(_complete(frame)))

    def gather_sources(self, frame: Frame, carry: RendererCarry) -> Sources:
        """Returns what the network draws a frame from. A carry whose seed is 0 invents nothing."""
        anchors = _find_anchors(frame)
        is_known = self.memory.knows(anchors)
        tint = by_terrain_class(carry.tint, anchors) * ~(is_known | anchors.is_sprite)[..., None]
        correction, confidence = (tint, 0.0) if carry.seen is None else carry.seen.read(anchors, tint)
        strength = jnp.full_like(anchors.light, self.temperature * (carry.seed != 0)) * (1 - confidence)
        albedo = self.memory.recall(anchors, Invention(carry.seed, strength)) + correction
        geometry = [
            jnp.log(jnp.clip(frame.depth, 8, 4096) / 128),
            jnp.log(anchors.footprint + 0.25) / 2,
            2 * anchors.light - 1,
            jnp.maximum(is_known, confidence),
            anchors.is_sprite,
            anchors.is_flat,
            frame.semantic == Semantic.HELD_WEAPON,
        ]
        return Sources(
            recalled=(albedo * anchors.light[..., None]).astype(jnp.float32),
            previous=carry.previous.reproject(frame),
            geometry=jnp.stack([plane.astype(jnp.float32) for plane in geometry], axis=-1),
        )

    def denoise(self, sources: Sources, noisy: Image, level: Float[Array, ""]) -> Image:
        """Predicts the clean frame, from 0 to 1."""
        return cast(Array, Compositor(self.width).apply({"params": self.weights}, sources, noisy, level))

    def _check(self, frame: Frame, carry: RendererCarry, method: str) -> None:
        check_frame(frame, self.resolution, method)
        if not isinstance(carry, RendererCarry) or np.shape(carry.previous.depth) != self.resolution:
            raise JaxworldValueError("the carry must come from this renderer's start() or draw()")


def as_previous(frame: Frame, image: Image, sources: Sources) -> PreviousFrame:
    """Returns a drawn image as the next frame's predecessor."""
    rgb = jnp.round(255 * jnp.clip(image, 0, 1)).astype(jnp.uint8)
    return PreviousFrame.of(frame, rgb, _REALNESS_DECAY * sources.previous.realness)


def _find_anchors(frame: Frame) -> Anchors:
    return find_anchors(Pixels.of(frame), cast(View, frame.view), frame.depth.shape[1])


def _complete(frame: Frame) -> Frame:
    """Converts a frame to float32. One with only depth and classes gets typical light and a level camera."""
    depth = jnp.asarray(frame.depth, jnp.float32)
    light = frame.light
    if light is None:
        light = (255 * smooth_brightness(jnp.float32(_TYPICAL_LIGHT), 1 / jnp.maximum(depth, 1))).astype(jnp.uint8)
    view = frame.view
    if view is None:
        zero = jnp.float32(0)
        unused = jnp.zeros(1, jnp.uint32)
        sprites = SpriteBoxes(jnp.zeros(1, jnp.int32), unused, unused, jnp.zeros((1, 2)), jnp.zeros((1, 2)))
        camera = Camera(zero, zero, zero, zero, zero, height=depth.shape[0], width=depth.shape[1])
        view = View(jnp.zeros(3), camera.ray_matrix(), unused[0], sprites)
    view = jax.tree.map(lambda leaf: leaf.astype(jnp.float32) if leaf.dtype == jnp.float64 else leaf, view)
    instance = jnp.zeros(depth.shape, jnp.int32) if frame.instance is None else frame.instance
    return frame.replace(depth=depth, instance=instance, light=light, view=view)


@jax.jit
def _draw(
    renderer: MemoryRenderer, frame: Frame, carry: RendererCarry, key: PRNGKeyArray
) -> tuple[UInt8[Array, "height width 3"], RendererCarry]:
    """The carry comes back without its episodic memory, which is unchanged and would only be copied."""
    seed_key, noise_key = jax.random.split(key)
    seed = jnp.where(carry.seed == 0, jax.random.bits(seed_key, dtype=jnp.uint32) | 1, carry.seed)
    # Without a camera, an invented texture would stick to the screen.
    invention_seed = jnp.uint32(0) if frame.view is None else seed
    frame = _complete(frame)
    starts_from_frames = carry.previous.exists & ~carry.previous.has_camera
    tint = jnp.where(starts_from_frames, _fit_tint(renderer.memory, frame, carry.previous.rgb), carry.tint)
    sources = renderer.gather_sources(frame, carry._replace(seed=invention_seed, tint=tint))

    def denoise(noisy: Image, level: Float[Array, ""]) -> Image:
        return (renderer.denoise(sources, noisy, level) - COLOUR_MEAN) / COLOUR_SCALE

    normalised = sample_latent(denoise, sources.recalled.shape, noise_key, renderer.steps, renderer.temperature)
    previous = as_previous(frame, normalised * COLOUR_SCALE + COLOUR_MEAN, sources)
    return previous.rgb, RendererCarry(previous, None, seed, tint)


def _fit_tint(memory: AppearanceMemory, frame: Frame, rgb: UInt8[Array, "height width 3"]) -> Float[Array, "classes 3"]:
    """Returns each class's mean albedo in `rgb`, less the typical one. `frame` stands in for its unknown view."""
    assert memory.typical is not None
    light = jax.nn.one_hot(frame.semantic, TERRAIN_CLASSES) * jnp.asarray(frame.light)[..., None] / 255
    weight = jnp.square(light).sum(axis=(0, 1))[:, None]
    total = jnp.einsum("yxk,yxc->kc", light, rgb / 255)
    return ((total - weight * memory.typical) / (weight + 1)).astype(jnp.float32)


@jax.jit
def _observe(
    renderer: MemoryRenderer, frame: Frame, rgb: UInt8[Array, "height width 3"], carry: RendererCarry
) -> RendererCarry:
    frame = _complete(frame)
    seen = carry.seen
    if seen is not None:
        anchors = _find_anchors(frame)
        seen = seen.write(anchors, rgb.astype(jnp.float32) / 255, renderer.memory.recall(anchors))
    return carry._replace(previous=PreviousFrame.of(frame, rgb, jnp.ones(())), seen=seen)
