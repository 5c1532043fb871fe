"""Loads the video models that a user names, checks them against the protocol, and wraps renderers as models.

docs/judging.md describes both protocols: a model has `begin` and `advance`, and a renderer `start` and `draw`.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, PRNGKeyArray, UInt8

from jaxworld.core.action import Action
from jaxworld.core.frame import Frame
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError, join_names
from jaxworld.evaluate.comparison import MAX_REPEAT
from jaxworld.evaluate.models import RULE_BASED, is_rule_based_name
from jaxworld.ops.trees import is_pytree
from jaxworld.rollouts.transition import transition
from jaxworld.storage.pretrained import find_model_source, open_model
from jaxworld.train.function_loader import load_function
from jaxworld.validation import as_count, as_resolution

MAX_MODELS = 32
MAX_STRIDE = 1024
_MIN_SIDE = 16  # pixels; in a smaller frame, neither optical flow nor SSIM has room for its window

Carry = dict[str, Any]  # the "world", its "state", and the "renderer"'s own carry


class RuleBasedRenderer(struct.PyTreeNode):
    """The simulator's own rule-based renderer, behind the protocol of a neural one."""

    resolution: tuple[int, int] = struct.field(pytree_node=False)
    repeat: int = struct.field(pytree_node=False)

    def start(self, frames: Any = None) -> None:
        """Returns the initial carry, which is empty."""
        return None

    def draw(self, frame: Frame, carry: None, key: PRNGKeyArray) -> tuple[Array, None]:
        """Returns the frame's colours unchanged."""
        return frame.rgb, carry


class StateAndRenderer(struct.PyTreeNode):
    """A video model that steps the true world from the given state, and lets a renderer draw each frame."""

    renderer: Any
    stride = 1

    @property
    def resolution(self) -> tuple[int, int]:
        """The renderer's height and width."""
        return self.renderer.resolution

    @property
    def repeat(self) -> int:
        """The ticks between the renderer's frames."""
        return self.renderer.repeat

    @property
    def traceable(self) -> bool:
        """Whether the renderer runs under `jit`. By default, a pytree does."""
        return getattr(self.renderer, "traceable", is_pytree(self.renderer))

    def begin(self, world: World, state: State, frames: UInt8[Array, "4 height width 3"], caption: Any) -> Carry:
        """Returns the carry at the start of a clip. A renderer that can `observe` also gets the last true frame so."""
        carry = self.renderer.start(frames)
        if hasattr(self.renderer, "observe"):
            frame = world.render(state)
            carry = self.renderer.observe(frame if self.traceable else jax.device_get(frame), frames[-1], carry)
        return {"world": world, "state": state, "renderer": carry}

    def advance(self, carry: Carry, actions: Action, states: None, key: PRNGKeyArray) -> tuple[Array, Carry]:
        """Steps the world, and returns the renderer's frame and the next carry."""
        state, frame = _step_and_render(carry["world"], carry["state"], actions, self.repeat)
        return self._draw(carry, state, frame, key)

    def _draw(self, carry: Carry, state: State, frame: Frame, key: PRNGKeyArray) -> tuple[Array, Carry]:
        if not self.traceable:
            frame = jax.device_get(frame)
        rgb, renderer_carry = self.renderer.draw(frame, carry["renderer"], key)
        return jnp.asarray(rgb)[None], carry | {"state": state, "renderer": renderer_carry}


class TeacherForcedRenderer(StateAndRenderer):
    """The same model with teacher forcing: it takes each state from the clip, which spares it stepping the world."""

    reads_state = True

    def advance(self, carry: Carry, actions: Action, states: Any, key: PRNGKeyArray) -> tuple[Array, Carry]:
        """Returns the renderer's frame of the given state, and the next carry."""
        state = jax.tree.map(lambda leaf: leaf[0], states)
        return self._draw(carry, state, carry["world"].render(state), key)


@jax.jit(static_argnums=3)
def _step_and_render(world: World, state: State, actions: Action, repeat: int) -> tuple[State, Frame]:
    state = transition(world, state, actions, repeat).state
    return state, world.render(state)


def open_models(sources: Any) -> dict[str, Any]:
    """Loads and checks one model, a list of models or a dict of them, and returns them by name.

    The name "written" is returned as it is, since its resolution and its repeat are not known yet.
    """
    if isinstance(sources, Mapping):
        named = [(str(name), source) for name, source in sources.items()]
    else:
        is_list = isinstance(sources, list | tuple) and not makes_frames(sources)  # a NamedTuple can be a model
        named = [(_default_name(source), source) for source in (sources if is_list else [sources])]
    names = [name for name, _ in named]
    as_count(len(names), "the number of models", most=MAX_MODELS)
    if duplicates := sorted({name for name in names if names.count(name) > 1}):
        raise JaxworldValueError(
            f"two models are called {join_names(duplicates)}. Leave one out, or name them in a dict."
        )
    models = {}
    for name, source in named:
        model = open_named_model(os.fsdecode(source)) if isinstance(source, str | os.PathLike) else source
        models[name] = _as_video_model(name, model)
    return models


def open_named_model(name: str) -> Any:
    """Loads a pretrained model or a checkpoint, or calls the function that `module:name` or `file.py:name` names."""
    if is_rule_based_name(name):
        return RULE_BASED
    try:
        find_model_source(name)
    except JaxworldError:
        if not is_function_name(name):
            raise
        return load_function(name, Path.cwd())()
    return open_model(name)


def is_function_name(name: str) -> bool:
    """Returns whether a name has the form `module:function` or `file.py:function`."""
    return ":" in name and name.rpartition(":")[2].isidentifier()


def makes_frames(model: Any) -> bool:
    """Returns whether an object is a video model or a renderer, as opposed to an agent or a stage."""
    return model is RULE_BASED or hasattr(model, "advance") or hasattr(model, "draw")


def shared_repeat(models: Iterable[Any]) -> int | None:
    """Returns the ticks between frames that all the models have, or None if there is only "written"."""
    repeats = sorted({int(model.repeat) for model in models if model is not RULE_BASED})
    if len(repeats) > 1:
        raise JaxworldValueError(
            f"these models' frames are {join_names(repeats)} ticks apart, so they cannot share clips"
        )
    return repeats[0] if repeats else None


def model_resolution(model: Any) -> tuple[int, int]:
    """Returns the height and width of a model's frames."""
    return as_resolution(model.resolution)


def _default_name(source: Any) -> str:
    return os.fsdecode(source) if isinstance(source, str | os.PathLike) else type(source).__name__


def _as_video_model(name: str, model: Any) -> Any:
    """Checks a model against the protocol, and wraps it in StateAndRenderer if it is only a renderer."""
    if model is RULE_BASED:
        return model
    if isinstance(model, type) or not makes_frames(model):
        what = f"the class {model.__name__}" if isinstance(model, type) else f"a {type(model).__name__}"
        raise JaxworldValueError(f"{name} is {what}, not a model with begin() and advance() or a renderer with draw()")
    is_renderer = not hasattr(model, "advance")
    required = ("resolution", "repeat", "start") if is_renderer else ("resolution", "repeat", "stride", "begin")
    if missing := [member for member in required if not hasattr(model, member)]:
        raise JaxworldValueError(f"{name} has no {join_names(missing)}. See the protocol in docs/judging.md.")
    if is_renderer:
        model = StateAndRenderer(model)
    try:
        as_count(model.repeat, "repeat", most=MAX_REPEAT)
        as_count(model.stride, "stride", most=MAX_STRIDE)
        as_count(min(model_resolution(model)), "each side of the resolution", _MIN_SIDE)
    except JaxworldError as error:
        raise error.with_prefix(name) from None
    return model
