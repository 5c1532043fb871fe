"""A model from actions to frames, one latent after another, for as long as it is asked."""

import dataclasses
import functools
import re
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt8

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.action import Action
from jaxworld.core.checks import as_key
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, listing
from jaxworld.learned.video.action_conditioning import KEYS, MOUSE, Controls, controls_of, windows_of
from jaxworld.learned.video.diffusion import MOST_STEPS, sample
from jaxworld.learned.video.forecasting import Forecaster
from jaxworld.learned.video.lora import Weights, adapted
from jaxworld.learned.video.renderer import check_frames
from jaxworld.learned.video.state_conditioning import Sketch, Sketcher
from jaxworld.learned.video.tokenizer import Latents, Tokenizer
from jaxworld.learned.video.transformer import Conditions, VideoDesign, VideoTransformer
from jaxworld.validation import as_count

Injection = Literal["attention", "concatenation", "none"]
StateUse = Literal["none", "given", "predicted", "skeletons"]


@dataclasses.dataclass(frozen=True)
class Conditioning:
    keys: Injection
    mouse: Injection
    state: StateUse
    words: tuple[str, ...]  # of the captions of its styles


class VideoWindow(NamedTuple):
    """A video model's carry. Its latents fill from the left, and then slide. Training gives it a batch axis."""

    latents: Float[Array, "*batch window+1 tokens width"]  # the first comes before the window
    prompted: Float[Array, "*batch"]  # 1 if that first one is known
    style: Float[Array, "*batch words"]
    controls: Float[Array, "*batch window frames keys+mouse"]  # that lead to each frame
    sketches: Sketch | None  # of each frame of `latents`
    made: Int[Array, "*batch"]  # how many of the window's latents are clean


class VideoModel(struct.PyTreeNode):
    """`carry = model.begin(world, state, frames, caption)`, then `frames, carry = model.advance(carry, ...)`."""

    weights: Weights
    adapters: Weights  # LoRA, or empty
    forecaster: Weights  # empty unless it predicts the state
    tokenizer: Tokenizer
    sketcher: Sketcher | None
    temperature: Float[Array, ""]  # multiplies the noise that sampling starts from
    design: VideoDesign = struct.field(pytree_node=False)
    conditioning: Conditioning = struct.field(pytree_node=False)
    window: int = struct.field(pytree_node=False)  # the latents that attend to each other
    repeat: int = struct.field(pytree_node=False)  # ticks between frames
    steps: int = struct.field(pytree_node=False)  # of sampling

    traceable = True

    def __repr__(self) -> str:
        return f"VideoModel(resolution={self.resolution}, repeat={self.repeat}, {self.conditioning})"

    @property
    def resolution(self) -> tuple[int, int]:
        return self.tokenizer.tiling.resolution

    @property
    def stride(self) -> int:
        return self.tokenizer.tiling.frames

    @property
    def reads_state(self) -> bool:
        return self.conditioning.state in ("given", "skeletons")

    def without_adapters(self) -> "VideoModel":
        """Drops the LoRA, and with it the one style that it was fitted to. The action module stays."""
        return self.replace(adapters={})

    @standard_promotion()
    def begin(
        self,
        world: World | None = None,
        state: State | None = None,
        frames: UInt8[Array, "n height width 3"] | None = None,
        caption: str | None = None,
    ) -> VideoWindow:
        """From true frames, of which one is enough, from the caption of a style, or from both."""
        tokenizer, words = self.tokenizer, self.conditioning.words
        style = style_of(words, caption or "")
        latents = jnp.zeros((self.window + 1, tokenizer.tiling.tokens, tokenizer.width), jnp.float32)
        if frames is not None:
            check_frames(frames, self.resolution, least=1)
            last = np.maximum(np.arange(len(frames) - self.stride, len(frames)), 0)
            latents = latents.at[0].set(tokenizer.encode(jnp.asarray(frames)[last]))
        elif caption is not None and not style.any():
            raise JaxworldValueError(f"the caption {caption!r:.80} has no word that this model knows: {listing(words)}")
        sketches = None
        if self.sketcher is not None:
            self.sketcher.check(world, state)
            first = self.sketcher.sketch(state)  # type: ignore[arg-type]
            sketches = jax.tree.map(lambda part: jnp.tile(part, (self.window + 1, self.stride, 1, 1)), first)
        controls = jnp.zeros((self.window, self.stride, len(KEYS + MOUSE)), jnp.float32)
        prompted = jnp.float32(frames is not None)
        return VideoWindow(latents, prompted, jnp.asarray(style), controls, sketches, jnp.int32(0))

    @standard_promotion()
    def advance(
        self, carry: VideoWindow, actions: Action, states: State | None, key: PRNGKeyArray
    ) -> tuple[UInt8[Array, "stride height width 3"], VideoWindow]:
        """`actions` lead to the next `stride` frames. `states` are the true ones there, if `reads_state`."""
        if not isinstance(carry, VideoWindow) or np.shape(carry.controls)[:-1] != (self.window, self.stride):
            raise JaxworldValueError("the carry must come from this model's begin() or advance()")
        if not isinstance(actions, Action):
            raise JaxworldValueError(f"advance takes a jw.Action, not {type(actions).__name__}")
        if odd := [np.shape(one) for one in jax.tree.leaves(actions) if np.shape(one)[:1] not in ((), (self.stride,))]:
            raise JaxworldValueError(f"each field of the action must be a scalar or {self.stride} values, not {odd[0]}")
        if self.reads_state and (not isinstance(states, State) or np.shape(states.tick) != (self.stride,)):
            raise JaxworldValueError(f"this model needs the true states of the next {self.stride} frames, stacked")
        as_count(self.steps, "a video model's steps", most=MOST_STEPS)
        return _advance(self, carry, actions, states if self.reads_state else None, as_key(key))

    def conditions(self, window: VideoWindow) -> Conditions:
        """For a batch."""
        chosen, (batch, latents) = self.conditioning, window.controls.shape[:2]
        known = jnp.ones((batch, latents, 1), jnp.float32).at[:, 0, 0].set(window.prompted)
        mood = jnp.concatenate([known, window.style[:, None].repeat(latents, axis=1)], axis=2)
        parts, maps = list(zip((chosen.keys, chosen.mouse), windows_of(window.controls), strict=True)), None
        if self.sketcher is not None:
            sketches = jax.tree.map(lambda part: lax.collapse(part[:, 1:], 0, 3), window.sketches)
            if chosen.state == "skeletons":
                spots = jax.vmap(functools.partial(self.sketcher.skeletons, resolution=self.resolution))(sketches)
                maps = self.tokenizer.tiling.cut(spots.reshape(batch, latents, self.stride, *spots.shape[1:]))
            else:
                slots = jax.vmap(self.sketcher.features)(sketches)
                parts.append(("concatenation", slots[:, 0].reshape(batch, latents, -1)))
                parts.append(("attention", slots.reshape(batch, latents, -1, slots.shape[-1])))
        sets = tuple(part for how, part in parts if how == "attention")
        vectors = tuple(part.reshape(batch, latents, -1) for how, part in parts if how == "concatenation")
        return Conditions(window.latents[:, :-1, None], mood, maps, None, sets, vectors)

    def denoise(self, noisy: Latents, level: Float[Array, "batch window"], given: Conditions) -> Latents:
        weights = adapted(self.weights, self.adapters)
        return VideoTransformer(self.design).run(weights, self.tokenizer, noisy, level, given)

    def forecast(self, sketch: Sketch, controls: Controls) -> Sketch:
        """Of each next frame, from its own prediction of the one before."""

        def step(before: Sketch, held: Controls) -> tuple[Sketch, Sketch]:
            assert self.sketcher is not None
            return (Forecaster(self.design.width).next(self.forecaster, self.sketcher, before, held),) * 2

        return lax.scan(step, sketch, controls)[1]


def words_of(caption: str) -> list[str]:
    return re.findall(r"[^\W_]+", caption.casefold())


def style_of(words: tuple[str, ...], caption: str) -> Float[np.ndarray, " words"]:
    return np.isin(words, words_of(caption)).astype(np.float32)


@jax.jit
def _advance(
    model: VideoModel, carry: VideoWindow, actions: Action, states: State | None, key: PRNGKeyArray
) -> tuple[UInt8[Array, "stride height width 3"], VideoWindow]:
    full = carry.made == model.window
    latents, controls, sketches = jax.tree.map(
        lambda part: jnp.where(full, jnp.roll(part, -1, axis=0), part), (carry.latents, carry.controls, carry.sketches)
    )
    at, held = carry.made - full, controls_of(actions, model.stride)
    if model.sketcher is not None:
        last = jax.tree.map(lambda part: part[at, -1], sketches)
        new = model.forecast(last, held) if states is None else jax.vmap(model.sketcher.sketch)(states)
        sketches = jax.tree.map(lambda part, rows: part.at[at + 1].set(rows), sketches, new)
    prompted = jnp.maximum(carry.prompted, full)
    carry = VideoWindow(latents, prompted, carry.style, controls.at[at].set(held), sketches, at + 1)
    given: Any = model.conditions(jax.tree.map(lambda part: part[None], carry))

    def denoise(noisy: Latents, level: Float[Array, ""]) -> Latents:
        levels = jnp.zeros(model.window, jnp.float32).at[at].set(level)
        return model.denoise(latents[1:].at[at].set(noisy)[None], levels[None], given)[0, at]

    latent = sample(denoise, latents.shape[1:], key, model.steps, model.temperature)
    return model.tokenizer.decode(latent), carry._replace(latents=latents.at[at + 1].set(latent))
