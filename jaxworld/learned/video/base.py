"""What the video models share: their conditioning, their two methods, and the checks of their arguments."""

import dataclasses
import re
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, UInt8

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.action import Action
from jaxworld.core.checks import as_key
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, join_names
from jaxworld.learned.video.action_conditioning import Controls
from jaxworld.learned.video.checks import check_frames
from jaxworld.learned.video.diffusion import MAX_SAMPLING_STEPS
from jaxworld.learned.video.forecasting import Forecaster
from jaxworld.learned.video.lora import Weights
from jaxworld.learned.video.state_conditioning import EncodedState, StateEncoder
from jaxworld.learned.video.tokenizer import Tokenizer
from jaxworld.validation import as_count

Injection = Literal["attention", "concatenation", "none"]  # how an input enters the network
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


class BaseVideoModel(struct.PyTreeNode):
    """A world model that generates frames from actions, with no simulator.

    Begin with `carry = model.begin(world, state, frames, caption)`. Each call of
    `frames, carry = model.advance(carry, actions, states, key)` then generates the next `stride` frames.

    Attributes:
        weights: The Flax parameters of the network.
        adapters: The LoRA parameters, or an empty dict.
        forecaster: The Flax parameters of the network that predicts the state, or an empty dict.
        tokenizer: Converts between frames and latents.
        sketcher: Encodes the state, if the model is conditioned on it.
        temperature: Multiplies the noise that sampling starts from.
        design: The size of the network.
        conditioning: What the model is conditioned on.
        repeat: The ticks between frames.
        steps: The number of sampling steps for each latent.
    """

    weights: Weights
    adapters: Weights
    forecaster: Weights
    tokenizer: Tokenizer
    sketcher: StateEncoder | None
    temperature: Float[Array, ""]
    design: Any = struct.field(pytree_node=False)
    conditioning: ConditioningConfig = struct.field(pytree_node=False)
    repeat: int = struct.field(pytree_node=False)
    steps: int = struct.field(pytree_node=False)

    traceable = True  # tells `jaxworld.evaluate` that it may use `jit` and `vmap`

    def __repr__(self) -> str:
        return f"{type(self).__name__}(resolution={self.resolution}, repeat={self.repeat}, {self.conditioning})"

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

    def without_adapters(self) -> Self:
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
    ) -> Any:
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
        vocabulary = self.conditioning.words
        style = encode_caption(vocabulary, caption or "")
        if frames is not None:
            check_frames(frames, self.resolution, min_frames=1)
            last = np.maximum(np.arange(len(frames) - self.stride, len(frames)), 0)  # repeats the first if too few
            frames = jnp.asarray(frames)[last]
        elif caption is not None and not style.any():
            raise JaxworldValueError(
                f"the caption {caption!r:.80} has no word that this model knows: {join_names(vocabulary)}"
            )
        encoded_state = None
        if self.sketcher is not None:
            self.sketcher.check(world, state)
            encoded_state = self.sketcher.encode(state)  # type: ignore[arg-type]
        return self._first_carry(frames, jnp.asarray(style), encoded_state)

    @standard_promotion()
    def advance(
        self, carry: Any, actions: Action, states: State | None, key: PRNGKeyArray
    ) -> tuple[UInt8[Array, "stride height width 3"], Any]:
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
        if not self._is_own_carry(carry):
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
        return self._advance(carry, actions, states if self.reads_state else None, as_key(key))

    def forecast(self, state: EncodedState, controls: Controls) -> EncodedState:
        """Predicts the encoded state after each row of `controls`, autoregressively."""

        def step(state: EncodedState, frame_controls: Controls) -> tuple[EncodedState, EncodedState]:
            assert self.sketcher is not None
            next_state = Forecaster(self.design.width).predict(self.forecaster, self.sketcher, state, frame_controls)
            return next_state, next_state

        _, states = lax.scan(step, state, controls)
        return states

    def _first_carry(
        self, frames: UInt8[Array, "stride height width 3"] | None, style: Array, state: EncodedState | None
    ) -> Any:
        raise NotImplementedError

    def _is_own_carry(self, carry: Any) -> bool:
        raise NotImplementedError

    def _advance(self, carry: Any, actions: Action, states: State | None, key: PRNGKeyArray) -> tuple[Array, Any]:
        raise NotImplementedError


def caption_words(caption: str) -> list[str]:
    """Splits a caption into lower-case words of letters and digits."""
    return re.findall(r"[^\W_]+", caption.casefold())


def encode_caption(vocabulary: tuple[str, ...], caption: str) -> Float[np.ndarray, " words"]:
    """Returns a bag of words: 1 for each word of the vocabulary that the caption has."""
    return np.isin(vocabulary, caption_words(caption)).astype(np.float32)
