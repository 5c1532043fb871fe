"""Models with one fault each, and toys that need no simulator."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxworld.core.kinds import Activity
from jaxworld.evaluate.video.models import StateAndRenderer

SIZE = (32, 32)


class Ordinary:
    """No pytree, so it is called clip by clip, and all the faults share one compiled step."""

    resolution, repeat = SIZE, 3

    def start(self, frames):
        return None

    def draw(self, frame, carry, key):
        return frame.rgb, carry


@dataclasses.dataclass
class Faulty:
    """The real world and its renderer, with `fault(state, actions)` before each step. Its carry is the state alone."""

    fault: object = None
    resolution, repeat, stride = SIZE, 3, 1

    def begin(self, world, state, frames, caption):
        self.world = world
        return state

    def advance(self, state, actions, states, key):
        state, actions = self.fault(state, actions) if self.fault else (state, actions)
        carry = {"world": self.world, "state": state, "renderer": None}
        frames, carry = StateAndRenderer(Ordinary()).advance(carry, actions, states, key)
        return frames, carry["state"]


class Hiding(Faulty):
    """Keeps the state in itself, and not in its carry."""

    def begin(self, *given):
        self.state = super().begin(*given)
        return ()

    def advance(self, carry, *given):
        frames, self.state = super().advance(self.state, *given)
        return frames, carry


def ignore_actions(state, actions):
    return state, jax.tree.map(np.zeros_like, actions)


def forget_the_dead(state, actions):
    """A corpse gets up once it is out of view."""
    entities = state.entities
    position, activity = np.asarray(entities.position), np.asarray(entities.activity)
    east, north, _ = (position - position[0]).T
    rises = (activity >= Activity.DEATH) & (np.cos(np.arctan2(north, east) - np.asarray(entities.yaw)[0]) < 0.5)
    activity, health = np.where(rises, 0, activity), np.where(rises, 5, np.asarray(entities.health))
    return state.replace(entities=entities.replace(activity=activity, health=health)), actions


def never_run_dry(state, actions):
    attributes = state.entities.attributes
    bullets = np.ones_like(np.asarray(attributes["bullets"]))
    return state.replace(entities=state.entities.replace(attributes=attributes | {"bullets": bullets})), actions


class Sliding(struct.PyTreeNode):
    """Slides its last frame sideways as the true state turns."""

    traceable: bool = struct.field(pytree_node=False, default=False)
    resolution, repeat, stride, reads_state = SIZE, 3, 5, True

    def begin(self, world, state, frames, caption):
        return frames[-1], state.entities.yaw[0]

    def advance(self, carry, actions, states, key):
        assert self.traceable == isinstance(actions.yaw, jax.core.Tracer) and actions.attack.shape == (5,)
        xp = jnp if self.traceable else np
        shifts = xp.round((states.entities.yaw[:, 0] - carry[1]) * 64 / np.pi).astype(int)
        return xp.moveaxis(carry[0][:, (xp.arange(32)[None] - shifts[:, None]) % 32], 1, 0), carry
