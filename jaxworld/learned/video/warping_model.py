"""A video model that warps its previous frame by the actions' optical flow, and then denoises the result."""

import functools
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray, UInt8

from jaxworld.core.action import Action
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.learned.video.action_conditioning import KEYS, NUM_CONTROLS, Controls, encode_actions
from jaxworld.learned.video.base import BaseVideoModel
from jaxworld.learned.video.diffusion import sample_latent
from jaxworld.learned.video.lora import Weights, merge_adapters
from jaxworld.learned.video.outcomes import VideoTask
from jaxworld.learned.video.state_conditioning import EncodedState
from jaxworld.learned.video.warping_network import (
    PIXEL_GAIN,
    Denoiser,
    FrameConditioning,
    Motion,
    MotionNetwork,
    Patches,
)
from jaxworld.learned.video.whitening import Whitening
from jaxworld.learned.video.world import make_video_world
from jaxworld.ops.trees import OPTIONAL

ACTION_HISTORY = 8  # frames, over which a player's momentum fades


class WarpingCarry(NamedTuple):
    """What a `WarpingVideoModel` keeps from one frame to the next. In training, each field has a leading batch axis."""

    frame: Float[Array, "*batch tokens 3 pixels"]  # the previous one, or 0
    prompted: Float[Array, "*batch"]  # 1 if there is a previous frame
    style: Float[Array, "*batch words"]  # the caption, as a bag of words
    controls: Float[Array, "*batch history keys+mouse"]  # the latest action first
    state: EncodedState | None  # at the frame that the latest action leads to


class WarpingVideoModel(BaseVideoModel):
    """A video model that draws one frame a call, in pixels. A few minutes on a CPU teach it to walk and turn.

    Attributes:
        control_range: The least and the greatest value of each control in its training data. An action is clipped to
            these, so a key that it has never seen does nothing.
        whitening: Mixes the colour channels into those that the networks see, if it was trained with `whiten = true`.
        task: The rewards, endings and first frames, if it was trained with `outcomes = true`.
    """

    control_range: Float[Array, "2 keys+mouse"]
    whitening: Whitening | None = struct.field(default=None, metadata=OPTIONAL)
    task: VideoTask | None = struct.field(default=None, metadata=OPTIONAL)

    __repr__ = BaseVideoModel.__repr__

    def as_world(self, name: str = "a video model") -> World:
        """Returns a `World` whose frames, rewards and endings this model generates, once every `repeat` ticks.

        Args:
            name: What messages and reports call the world.

        Raises:
            JaxworldValueError: If the model does not predict rewards and endings.
        """
        return make_video_world(self, name)

    def require_task(self) -> VideoTask:
        """Returns `task`, or raises if the model has none."""
        if self.task is None:
            raise JaxworldValueError(
                "this video model predicts no rewards or endings, so it is not a world. Train one with "
                "`outcomes = true` in [model]."
            )
        return self.task

    def encode(self, rgb: UInt8[Array, "*batch height width 3"]) -> Float[Array, "*batch tokens 3 pixels"]:
        """Converts frames to the networks' patches."""
        latents = PIXEL_GAIN * self.tokenizer.encode(rgb[..., None, :, :, :])
        patches = latents.reshape(*latents.shape[:-1], 3, -1)
        return patches if self.whitening is None else self.whitening.apply(patches)

    def decode(self, patches: Float[Array, "tokens 3 pixels"]) -> UInt8[Array, "1 height width 3"]:
        """Converts the networks' patches to a frame."""
        if self.whitening is not None:
            patches = self.whitening.undo(patches)
        return self.tokenizer.decode(patches.reshape(len(patches), -1) / PIXEL_GAIN)

    def build_conditioning(self, carry: WarpingCarry) -> FrameConditioning:
        """Returns the networks' conditioning for a batch of carries, which already hold the new frame's action."""
        config = self.conditioning
        batch = len(carry.frame)
        keys, mouse = jnp.split(carry.controls, [len(KEYS)], axis=-1)
        inputs = {"keys": (config.keys, keys), "mouse": (config.mouse, mouse)}
        maps = None
        if self.sketcher is not None and carry.state is not None:
            if config.state == "skeletons":
                draw = functools.partial(self.sketcher.keypoint_heatmaps, resolution=self.resolution)
                heatmaps = jax.vmap(draw)(carry.state)
                maps = self.tokenizer.tiling.patchify(heatmaps[:, None]).reshape(*carry.frame.shape[:2], -1)
            else:
                slots = jax.vmap(self.sketcher.features)(carry.state)
                inputs |= {"player": ("concatenation", slots[:, 0]), "entities": ("attention", slots)}
        return FrameConditioning(
            previous=carry.frame,
            style=jnp.concatenate([carry.prompted[:, None], carry.style], axis=1),
            sets={name: x for name, (injection, x) in inputs.items() if injection == "attention"},
            vectors={
                name: x.reshape(batch, -1) for name, (injection, x) in inputs.items() if injection == "concatenation"
            },
            maps=maps,
        )

    def with_merged_adapters(self) -> "WarpingVideoModel":
        """Returns the same model with its LoRA added to its weights, which `predict_motion` and `denoise` need."""
        return self.replace(weights=merge_adapters(self.weights, self.adapters), adapters={})

    def predict_motion(self, conditioning: FrameConditioning) -> Motion:
        """Runs the first network."""
        network = MotionNetwork(self.design, self.tokenizer.tiling)
        return cast(Motion, network.apply({"params": _motion_weights(self.weights)}, conditioning))

    def denoise(self, conditioning: FrameConditioning, motion: Motion, noisy: Patches, level: Array) -> Patches:
        """Runs the second network."""
        network = Denoiser(self.design, self.tokenizer.tiling)
        return cast(Array, network.apply({"params": self.weights["denoiser"]}, conditioning, motion, noisy, level))

    def _first_carry(
        self, frames: UInt8[Array, "1 height width 3"] | None, style: Array, state: EncodedState | None
    ) -> WarpingCarry:
        tiling = self.tokenizer.tiling
        blank = jnp.zeros((tiling.tokens, 3, tiling.patch**2), jnp.float32)
        return WarpingCarry(
            frame=blank if frames is None else self.encode(frames[0]),
            prompted=jnp.float32(frames is not None),
            style=style,
            controls=jnp.zeros((ACTION_HISTORY, NUM_CONTROLS), jnp.float32),
            state=state,
        )

    def _is_own_carry(self, carry: Any) -> bool:
        tiling = self.tokenizer.tiling
        return isinstance(carry, WarpingCarry) and np.shape(carry.frame) == (tiling.tokens, 3, tiling.patch**2)

    def _advance(self, carry: Any, actions: Action, states: State | None, key: PRNGKeyArray) -> tuple[Array, Any]:
        return _advance(self, carry, actions, states, key)

    def generate(
        self, carry: WarpingCarry, controls: Controls, states: State | None, key: PRNGKeyArray
    ) -> tuple[UInt8[Array, "1 height width 3"], WarpingCarry]:
        """Does the work of `advance`, given the action as one row of controls."""
        model = self.with_merged_adapters()
        controls = jnp.clip(controls, *model.control_range[:, None])
        carry = carry._replace(controls=jnp.concatenate([controls, carry.controls[:-1]]))
        if model.sketcher is not None:
            assert carry.state is not None
            encoded = (
                model.forecast(carry.state, controls) if states is None else jax.vmap(model.sketcher.encode)(states)
            )
            carry = carry._replace(state=jax.tree.map(lambda field: field[0], encoded))
        conditioning = model.build_conditioning(jax.tree.map(lambda field: field[None], carry))
        motion = model.predict_motion(conditioning)

        def denoise(noisy: Patches, level: Float[Array, ""]) -> Patches:
            return model.denoise(conditioning, motion, noisy, level[None])

        patches = sample_latent(denoise, conditioning.previous.shape, key, model.steps, model.temperature)[0]
        frames = model.decode(patches)
        return frames, carry._replace(frame=model.encode(frames[0]), prompted=jnp.float32(1))


def _motion_weights(weights: Weights) -> Weights:
    """The motion network's layers lie at the top, where the action module is found by its names."""
    return {name: layer for name, layer in weights.items() if name != "denoiser"}


@jax.jit
def _advance(
    model: WarpingVideoModel, carry: WarpingCarry, actions: Action, states: State | None, key: PRNGKeyArray
) -> tuple[UInt8[Array, "1 height width 3"], WarpingCarry]:
    return model.generate(carry, encode_actions(actions, 1), states, key)
