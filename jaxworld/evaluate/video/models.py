"""Finds the model that a user names, checks it against the protocol, and makes one of a renderer."""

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
from jaxworld.errors import JaxworldError, JaxworldValueError, listing
from jaxworld.evaluate.comparison import MOST_REPEAT
from jaxworld.evaluate.models import WRITTEN, names_written
from jaxworld.ops.trees import is_pytree
from jaxworld.rollouts.transition import transition
from jaxworld.storage.pretrained import find_model_source, open_model
from jaxworld.train.sweeps.function_objective import load_function
from jaxworld.validation import as_count, as_resolution

MOST_MODELS, MOST_STRIDE = 32, 1024
_LEAST_SIDE = 16  # below this, neither flow nor SSIM has a window to work in

Carry = dict[str, Any]


class WrittenRenderer(struct.PyTreeNode):
    """The simulator's own picture."""

    resolution: tuple[int, int] = struct.field(pytree_node=False)
    repeat: int = struct.field(pytree_node=False)

    def start(self, frames: Any = None) -> None:
        return None

    def draw(self, frame: Frame, carry: None, key: PRNGKeyArray) -> tuple[Array, None]:
        return frame.rgb, carry


class StateAndRenderer(struct.PyTreeNode):
    """Steps the real world from the state that it is given, and lets a renderer draw each frame."""

    renderer: Any
    stride = 1

    @property
    def resolution(self) -> tuple[int, int]:
        return self.renderer.resolution

    @property
    def repeat(self) -> int:
        return self.renderer.repeat

    @property
    def traceable(self) -> bool:
        return getattr(self.renderer, "traceable", is_pytree(self.renderer))

    def begin(self, world: World, state: State, frames: UInt8[Array, "4 height width 3"], caption: Any) -> Carry:
        return {"world": world, "state": state, "renderer": self.renderer.start(frames)}

    def advance(self, carry: Carry, actions: Action, states: None, key: PRNGKeyArray) -> tuple[Array, Carry]:
        state, frame = _stepped(carry["world"], carry["state"], actions, self.repeat)
        return self._drawn(carry, state, frame, key)

    def _drawn(self, carry: Carry, state: State, frame: Frame, key: PRNGKeyArray) -> tuple[Array, Carry]:
        rgb, drawn = self.renderer.draw(frame if self.traceable else jax.device_get(frame), carry["renderer"], key)
        return jnp.asarray(rgb)[None], carry | {"state": state, "renderer": drawn}


class Redrawing(StateAndRenderer):
    """The same model for whole clips, whose states the same world has already stepped through."""

    reads_state = True

    def advance(self, carry: Carry, actions: Action, states: Any, key: PRNGKeyArray) -> tuple[Array, Carry]:
        state = jax.tree.map(lambda field: field[0], states)
        return self._drawn(carry, state, carry["world"].render(state), key)


@jax.jit(static_argnums=3)
def _stepped(world: World, state: State, actions: Action, repeat: int) -> tuple[State, Frame]:
    state = transition(world, state, actions, repeat).state
    return state, world.render(state)


def open_models(given: Any) -> dict[str, Any]:
    """By name, from one model, several, or a dict. WRITTEN stays a word until its size and repeat are known."""
    if isinstance(given, Mapping):
        named = [(str(name), one) for name, one in given.items()]
    else:
        several = given if isinstance(given, list | tuple) and not makes_frames(given) else [given]
        named = [(os.fsdecode(one) if _is_name(one) else type(one).__name__, one) for one in several]
    names = [name for name, _ in named]
    as_count(len(names), "the number of models", most=MOST_MODELS)
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise JaxworldValueError(f"two models are called {listing(twice)}. Leave one out, or name them in a dict.")
    return {name: _checked(name, open_named(os.fsdecode(one)) if _is_name(one) else one) for name, one in named}


def open_named(name: str) -> Any:
    """WRITTEN, a shipped model, a checkpoint, or what a function called `module:name` or `file.py:name` returns."""
    if names_written(name):
        return WRITTEN
    try:
        find_model_source(name)
    except JaxworldError:
        if not names_a_function(name):
            raise
        return load_function(name, Path.cwd())()  # type: ignore[call-arg]
    return open_model(name)


def names_a_function(name: str) -> bool:
    return ":" in name and name.rpartition(":")[2].isidentifier()


def makes_frames(model: Any) -> bool:
    return model is WRITTEN or hasattr(model, "advance") or hasattr(model, "draw")


def shared_repeat(models: Iterable[Any]) -> int | None:
    repeats = sorted({int(model.repeat) for model in models if model is not WRITTEN})
    if len(repeats) > 1:
        raise JaxworldValueError(f"these models' frames are {listing(repeats)} ticks apart, so they cannot share clips")
    return repeats[0] if repeats else None


def size_of(model: Any) -> tuple[int, int]:
    return as_resolution(model.resolution)


def _is_name(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _checked(name: str, model: Any) -> Any:
    if model is WRITTEN:
        return model
    if isinstance(model, type) or not makes_frames(model):
        what = f"the class {model.__name__}" if isinstance(model, type) else f"a {type(model).__name__}"
        raise JaxworldValueError(f"{name} is {what}, not a model with begin() and advance() or a renderer with draw()")
    whole = hasattr(model, "advance")
    needs = ("resolution", "repeat", *(("stride", "begin") if whole else ("start",)))
    if missing := [member for member in needs if not hasattr(model, member)]:
        raise JaxworldValueError(f"{name} has no {listing(missing)}. See the protocol in docs/judging.md.")
    model = model if whole else StateAndRenderer(model)
    try:
        as_count(model.repeat, "repeat", most=MOST_REPEAT), as_count(model.stride, "stride", most=MOST_STRIDE)
        as_count(min(size_of(model)), "each side of the resolution", _LEAST_SIDE)
    except JaxworldError as error:
        raise JaxworldValueError(f"{name}: {error}") from None
    return model
