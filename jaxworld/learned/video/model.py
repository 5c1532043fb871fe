"""An action-conditioned video model, which generates latents autoregressively for as long as it is called."""

import dataclasses
import functools
import re
from typing import Literal, NamedTuple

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
from jaxworld.errors import JaxworldValueError, join_names
from jaxworld.learned.video.action_conditioning import NUM_CONTROLS, Controls, action_windows, encode_actions
from jaxworld.learned.video.diffusion import MAX_SAMPLING_STEPS, sample_latent
from jaxworld.learned.video.forecasting import Forecaster
from jaxworld.learned.video.lora import Weights, merge_adapters
from jaxworld.learned.video.renderer import check_frames
from jaxworld.learned.video.state_conditioning import EncodedState, StateEncoder
from jaxworld.learned.video.tokenizer import Latents, Tokenizer
from jaxworld.learned.video.transformer import ConditioningInputs, TransformerConfig, VideoTransformer
from jaxworld.validation import as_count

Injection = Literal["attention", "concatenation", "none"]  # how an input enters the transformer's blocks
StateMode = Literal["none", "given", "predicted", "skeletons"]


@dataclasses.dataclass(frozen=True)
class ConditioningConfig:
    """Configures what a video model is conditioned on."""

    keys: Injection
    mouse: Injection
    # "given" reads the true state at each frame, "predicted" forecasts it from the first state, and "skeletons" draws
    # the true state as key points.
    state: StateMode
    words: tuple[str, ...]  # the vocabulary of the captions that it was trained on


class VideoWindow(NamedTuple):
    """A video model's carry: its context window, which fills from the left and then slides.

    In training, each field has a leading batch axis.
    """

    latents: Float[Array, "*batch window+1 tokens width"]  # the first one precedes the window
    prompted: Float[Array, "*batch"]  # 1 if that first latent is known, and 0 if it is blank
    style: Float[Array, "*batch words"]  # the caption, as a bag of words
    controls: Float[Array, "*batch window frames keys+mouse"]  # the actions that lead to each frame
    sketches: EncodedState | None  # the encoded state at each frame of `latents`
    made: Int[Array, "*batch"]  # how many of the window's latents are clean


class VideoModel(struct.PyTreeNode):
    """A world model that generates frames from actions, with no simulator.

    Begin with `carry = model.begin(world, state, frames, caption)`. Each call of
    `frames, carry = model.advance(carry, actions, states, key)` then generates the next `stride` frames.

    Attributes:
        weights: The Flax parameters of the transformer.
        adapters: The LoRA parameters, or an empty dict.
        forecaster: The Flax parameters of the network that predicts the state, or an empty dict.
        tokenizer: Converts between frames and latents.
        sketcher: Encodes the state, if the model is conditioned on it.
        temperature: Multiplies the noise that sampling starts from.
        design: The size of the transformer.
        conditioning: What the model is conditioned on.
        window: The number of latents that attend to each other.
        repeat: The ticks between frames.
        steps: The number of sampling steps for each latent.
    """

    weights: Weights
    adapters: Weights
    forecaster: Weights
    tokenizer: Tokenizer
    sketcher: StateEncoder | None
    temperature: Float[Array, ""]
    design: TransformerConfig = struct.field(pytree_node=False)
    conditioning: ConditioningConfig = struct.field(pytree_node=False)
    window: int = struct.field(pytree_node=False)
    repeat: int = struct.field(pytree_node=False)
    steps: int = struct.field(pytree_node=False)

    traceable = True  # tells `jaxworld.evaluate` that it may use `jit` and `vmap`

    def __repr__(self) -> str:
        return f"VideoModel(resolution={self.resolution}, repeat={self.repeat}, {self.conditioning})"

    @property
    def resolution(self) -> tuple[int, int]:
        """The height and the width of its frames."""
        return self.tokenizer.tiling.resolution

    @property
    def stride(self) -> int:
        """The number of frames in a latent, which one call of `advance` generates."""
        return self.tokenizer.tiling.frames

    @property
    def reads_state(self) -> bool:
        """Whether `advance` needs the true states."""
        return self.conditioning.state in ("given", "skeletons")

    def without_adapters(self) -> "VideoModel":
        """Returns the model without its LoRA, and so without the style that this was fitted to.

        The action module stays, and then steers the base model's other styles.
        """
        return self.replace(adapters={})

    @standard_promotion()
    def begin(
        self,
        world: World | None = None,
        state: State | None = None,
        frames: UInt8[Array, "n height width 3"] | None = None,
        caption: str | None = None,
    ) -> VideoWindow:
        """Starts a video from real frames, from a caption, or from both.

        Args:
            world: The world of `state`. Only a model that is conditioned on the state needs it.
            state: The state at the last of the frames. Only a model that is conditioned on the state needs it.
            frames: The frames to continue from. One is enough, and only the last `stride` are used.
            caption: Words that choose a style, such as "blocks desert". Unknown words are ignored.

        Returns:
            The carry for `advance`.

        Raises:
            JaxworldValueError: If the frames, the world or the state do not fit the model, or if there is only a
                caption and it has no known word.
        """
        tokenizer = self.tokenizer
        vocabulary = self.conditioning.words
        style = encode_caption(vocabulary, caption or "")
        latents = jnp.zeros((self.window + 1, tokenizer.tiling.tokens, tokenizer.width), jnp.float32)
        if frames is not None:
            check_frames(frames, self.resolution, min_frames=1)
            last = np.maximum(np.arange(len(frames) - self.stride, len(frames)), 0)  # repeats the first if too few
            latents = latents.at[0].set(tokenizer.encode(jnp.asarray(frames)[last]))
        elif caption is not None and not style.any():
            raise JaxworldValueError(
                f"the caption {caption!r:.80} has no word that this model knows: {join_names(vocabulary)}"
            )
        encoded_states = None
        if self.sketcher is not None:
            self.sketcher.check(world, state)
            first = self.sketcher.encode(state)  # type: ignore[arg-type]
            encoded_states = jax.tree.map(lambda field: jnp.tile(field, (self.window + 1, self.stride, 1, 1)), first)
        return VideoWindow(
            latents=latents,
            prompted=jnp.float32(frames is not None),
            style=jnp.asarray(style),
            controls=jnp.zeros((self.window, self.stride, NUM_CONTROLS), jnp.float32),
            sketches=encoded_states,
            made=jnp.int32(0),
        )

    @standard_promotion()
    def advance(
        self, carry: VideoWindow, actions: Action, states: State | None, key: PRNGKeyArray
    ) -> tuple[UInt8[Array, "stride height width 3"], VideoWindow]:
        """Generates the next `stride` frames.

        Args:
            carry: The result of `begin`, or the carry from the previous call.
            actions: The actions that lead to those frames. Each field is a scalar, or has `stride` values.
            states: The true states at those frames, stacked. They are ignored unless `reads_state` is true.
            key: A random key.

        Returns:
            The frames, and the carry for the next call.

        Raises:
            JaxworldValueError: If the carry, the actions or the states do not fit the model.
        """
        if not isinstance(carry, VideoWindow) or np.shape(carry.controls)[:-1] != (self.window, self.stride):
            raise JaxworldValueError("the carry must come from this model's begin() or advance()")
        if not isinstance(actions, Action):
            raise JaxworldValueError(f"advance takes a jw.Action, not {type(actions).__name__}")
        for shape in map(np.shape, jax.tree.leaves(actions)):
            if shape[:1] not in ((), (self.stride,)):
                raise JaxworldValueError(
                    f"each field of the action must be a scalar or {self.stride} values, not {shape}"
                )
        if self.reads_state and (not isinstance(states, State) or np.shape(states.tick) != (self.stride,)):
            raise JaxworldValueError(f"this model needs the true states of the next {self.stride} frames, stacked")
        as_count(self.steps, "a video model's steps", most=MAX_SAMPLING_STEPS)
        return _advance(self, carry, actions, states if self.reads_state else None, as_key(key))

    def build_conditioning(self, window: VideoWindow) -> ConditioningInputs:
        """Returns the transformer's conditioning for a batch of windows."""
        config = self.conditioning
        batch, num_latents = window.controls.shape[:2]
        previous_is_known = jnp.ones((batch, num_latents, 1), jnp.float32).at[:, 0, 0].set(window.prompted)
        style = window.style[:, None].repeat(num_latents, axis=1)
        global_features = jnp.concatenate([previous_is_known, style], axis=2)

        keys, mouse = action_windows(window.controls)
        injected = [(config.keys, keys), (config.mouse, mouse)]
        pixel_features = None
        if self.sketcher is not None:
            # Flatten the batch, the latents and their frames into one axis.
            states = jax.tree.map(lambda field: lax.collapse(field[:, 1:], 0, 3), window.sketches)
            if config.state == "skeletons":
                draw = functools.partial(self.sketcher.keypoint_heatmaps, resolution=self.resolution)
                heatmaps = jax.vmap(draw)(states)
                heatmaps = heatmaps.reshape(batch, num_latents, self.stride, *heatmaps.shape[1:])
                pixel_features = self.tokenizer.tiling.patchify(heatmaps)
            else:
                slots = jax.vmap(self.sketcher.features)(states)
                injected.append(("concatenation", slots[:, 0].reshape(batch, num_latents, -1)))  # the first player
                injected.append(("attention", slots.reshape(batch, num_latents, -1, slots.shape[-1])))

        return ConditioningInputs(
            earlier=window.latents[:, :-1, None],
            mood=global_features,
            maps=pixel_features,
            sets=tuple(x for injection, x in injected if injection == "attention"),
            vectors=tuple(
                x.reshape(batch, num_latents, -1) for injection, x in injected if injection == "concatenation"
            ),
        )

    def denoise(self, noisy: Latents, level: Float[Array, "batch window"], conditioning: ConditioningInputs) -> Latents:
        """Predicts the clean latents of a batch of windows, each latent at its own noise level."""
        weights = merge_adapters(self.weights, self.adapters)
        return VideoTransformer(self.design).run(weights, self.tokenizer, noisy, level, conditioning)

    def forecast(self, state: EncodedState, controls: Controls) -> EncodedState:
        """Predicts the encoded state after each row of `controls`, autoregressively."""

        def step(state: EncodedState, frame_controls: Controls) -> tuple[EncodedState, EncodedState]:
            assert self.sketcher is not None
            next_state = Forecaster(self.design.width).predict(self.forecaster, self.sketcher, state, frame_controls)
            return next_state, next_state

        _, states = lax.scan(step, state, controls)
        return states


def caption_words(caption: str) -> list[str]:
    """Splits a caption into lower-case words of letters and digits."""
    return re.findall(r"[^\W_]+", caption.casefold())


def encode_caption(vocabulary: tuple[str, ...], caption: str) -> Float[np.ndarray, " words"]:
    """Returns a bag of words: 1 for each word of the vocabulary that the caption has."""
    return np.isin(vocabulary, caption_words(caption)).astype(np.float32)


@jax.jit
def _advance(
    model: VideoModel, carry: VideoWindow, actions: Action, states: State | None, key: PRNGKeyArray
) -> tuple[UInt8[Array, "stride height width 3"], VideoWindow]:
    # A full window slides by one latent, which frees its last place.
    is_full = carry.made == model.window
    latents, controls, encoded_states = jax.tree.map(
        lambda field: jnp.where(is_full, jnp.roll(field, -1, axis=0), field),
        (carry.latents, carry.controls, carry.sketches),
    )
    index = carry.made - is_full  # of the new latent in the window; in `latents` it is one more

    # Write the new latent's actions and states into the window.
    new_controls = encode_actions(actions, model.stride)
    if model.sketcher is not None:
        if states is None:
            last_state = jax.tree.map(lambda field: field[index, -1], encoded_states)
            new_states = model.forecast(last_state, new_controls)
        else:
            new_states = jax.vmap(model.sketcher.encode)(states)
        encoded_states = jax.tree.map(lambda field, new: field.at[index + 1].set(new), encoded_states, new_states)
    carry = VideoWindow(
        latents=latents,
        prompted=jnp.maximum(carry.prompted, is_full),
        style=carry.style,
        controls=controls.at[index].set(new_controls),
        sketches=encoded_states,
        made=index + 1,
    )
    conditioning = model.build_conditioning(jax.tree.map(lambda field: field[None], carry))

    def denoise(noisy: Latents, level: Float[Array, ""]) -> Latents:
        levels = jnp.zeros(model.window, jnp.float32).at[index].set(level)
        window = latents[1:].at[index].set(noisy)
        return model.denoise(window[None], levels[None], conditioning)[0, index]

    latent = sample_latent(denoise, latents.shape[1:], key, model.steps, model.temperature)
    return model.tokenizer.decode(latent), carry._replace(latents=latents.at[index + 1].set(latent))
