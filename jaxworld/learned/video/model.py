"""The latent video transformer, which generates four frames at a time from a window of earlier ones."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt8

from jaxworld.core.action import Action
from jaxworld.core.state import State
from jaxworld.learned.video.action_conditioning import NUM_CONTROLS, action_windows, encode_actions
from jaxworld.learned.video.base import BaseVideoModel
from jaxworld.learned.video.diffusion import sample_latent
from jaxworld.learned.video.lora import merge_adapters
from jaxworld.learned.video.state_conditioning import EncodedState
from jaxworld.learned.video.tokenizer import Latents
from jaxworld.learned.video.transformer import ConditioningInputs, VideoTransformer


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


class VideoModel(BaseVideoModel):
    """A video model after GameFactory's: a diffusion transformer over latents of four frames.

    Attributes:
        window: The number of latents that attend to each other.
    """

    window: int = struct.field(pytree_node=False)

    __repr__ = BaseVideoModel.__repr__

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

    def _first_carry(
        self, frames: UInt8[Array, "stride height width 3"] | None, style: Array, state: EncodedState | None
    ) -> VideoWindow:
        latents = jnp.zeros((self.window + 1, self.tokenizer.tiling.tokens, self.tokenizer.width), jnp.float32)
        return VideoWindow(
            latents=latents if frames is None else latents.at[0].set(self.tokenizer.encode(frames)),
            prompted=jnp.float32(frames is not None),
            style=style,
            controls=jnp.zeros((self.window, self.stride, NUM_CONTROLS), jnp.float32),
            sketches=jax.tree.map(lambda field: jnp.tile(field, (self.window + 1, self.stride, 1, 1)), state),
            made=jnp.int32(0),
        )

    def _is_own_carry(self, carry: Any) -> bool:
        return isinstance(carry, VideoWindow) and np.shape(carry.controls)[:-1] == (self.window, self.stride)

    def _advance(self, carry: Any, actions: Action, states: State | None, key: PRNGKeyArray) -> tuple[Array, Any]:
        return _advance(self, carry, actions, states, key)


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
