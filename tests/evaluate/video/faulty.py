"""Models with one fault each, and toys that need no simulator."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxworld.core.kinds import Activity
from jaxworld.evaluate.video.models import StateAndRenderer

SIZE = (32, 32)


class TrueRenderer:
    """Returns the true frame. It is not a pytree, so it is called clip by clip, and all faults share one step."""

    resolution = SIZE
    repeat = 3

    def start(self, frames):
        return None

    def draw(self, frame, carry, key):
        return frame.rgb, carry


@dataclasses.dataclass
class Faulty:
    """The real world and its renderer, with `fault(state, actions)` before each step. Its carry is the state alone."""

    fault: object = None
    resolution = SIZE
    repeat = 3
    stride = 1

    def begin(self, world, state, frames, caption):
        self.world = world
        return state

    def advance(self, state, actions, states, key):
        state, actions = self.fault(state, actions) if self.fault else (state, actions)
        carry = {"world": self.world, "state": state, "renderer": None}
        frames, carry = StateAndRenderer(TrueRenderer()).advance(carry, actions, states, key)
        return frames, carry["state"]


class HiddenState(Faulty):
    """Keeps the state in itself, and not in its carry."""

    def begin(self, *arguments):
        self.state = super().begin(*arguments)
        return ()

    def advance(self, carry, *arguments):
        frames, self.state = super().advance(self.state, *arguments)
        return frames, carry


def ignore_actions(state, actions):
    return state, jax.tree.map(np.zeros_like, actions)


def forget_the_dead(state, actions):
    """A corpse gets up once it is out of view."""
    entities = state.entities
    position = np.asarray(entities.position)
    activity = np.asarray(entities.activity)
    east, north, _ = (position - position[0]).T
    rises = (activity >= Activity.DEATH) & (np.cos(np.arctan2(north, east) - np.asarray(entities.yaw)[0]) < 0.5)
    activity = np.where(rises, 0, activity)
    health = np.where(rises, 5, np.asarray(entities.health))
    return state.replace(entities=entities.replace(activity=activity, health=health)), actions


def never_run_dry(state, actions):
    attributes = state.entities.attributes
    bullets = np.ones_like(np.asarray(attributes["bullets"]))
    return state.replace(entities=state.entities.replace(attributes=attributes | {"bullets": bullets})), actions


class Sliding(struct.PyTreeNode):
    """Slides its last frame sideways as the true state turns."""

    traceable: bool = struct.field(pytree_node=False, default=False)
    resolution = SIZE
    repeat = 3
    stride = 5
    reads_state = True

    def begin(self, world, state, frames, caption):
        return frames[-1], state.entities.yaw[0]

    def advance(self, carry, actions, states, key):
        assert self.traceable == isinstance(actions.yaw, jax.core.Tracer) and actions.attack.shape == (5,)
        xp = jnp if self.traceable else np
        shifts = xp.round((states.entities.yaw[:, 0] - carry[1]) * 64 / np.pi).astype(int)
        return xp.moveaxis(carry[0][:, (xp.arange(32)[None] - shifts[:, None]) % 32], 1, 0), carry
