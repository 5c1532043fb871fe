"""The state as a video model is told it: a few numbers and labels for each player and actor."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

from jaxworld.core.kinds import Activity
from jaxworld.core.state import TICKS_A_SECOND, State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, listing
from jaxworld.render.camera import Camera

YAW, PITCH = 3, 4  # columns of the numbers, after the position
_NEAR = 64.0  # units
_LYING = 0.2  # the height of the dead, as a share
# Key points, as radii to the right and shares of the height: the head, the feet and the two shoulders.
_POINTS = np.array([(0, 0.9), (0, 0.05), (-1, 0.65), (1, 0.65)], np.float32)
_SPOT = 1 / 32  # the radius of a key point, as a share of the frame's width


class Sketch(NamedTuple):
    numbers: Float[Array, "*n slots numbers"]  # position, yaw, pitch, velocity, health, age of the pose, attributes
    labels: Int[Array, "*n slots labels"]  # the kind from 1, or 0 for an empty slot; the activity; attributes + 1


class Sketcher(struct.PyTreeNode):
    """What a sketch holds, and the usual sizes of its numbers. It belongs to the kinds of one world."""

    middle: Float[Array, " numbers"]
    spread: Float[Array, " numbers"]
    change: Float[Array, " numbers"]  # from one frame to the next
    bodies: Float[Array, "kinds+1 2"]  # radius and height
    eye_height: Float[Array, ""]
    kinds: tuple[str, ...] = struct.field(pytree_node=False)
    slots: int = struct.field(pytree_node=False)
    continuous: tuple[str, ...] = struct.field(pytree_node=False)  # the attributes among the numbers
    discrete: tuple[str, ...] = struct.field(pytree_node=False)  # and among the labels
    sizes: tuple[int, ...] = struct.field(pytree_node=False)  # how many values each label has

    def check(self, world: World | None, state: State | None) -> None:
        if world is None or not isinstance(state, State):
            raise JaxworldValueError("this video model is conditioned on the state, so it needs a world and a State")
        if world.kinds.names != self.kinds:
            raise JaxworldValueError(
                f"this video model was trained on a world with the kinds {listing(self.kinds)}, "
                f"and {world.name} has others"
            )

    def sketch(self, state: State) -> Sketch:
        """Of one state."""
        entities = state.entities.head(self.slots)
        if missing := [name for name in self.continuous + self.discrete if name not in entities.attributes]:
            raise JaxworldValueError(
                f"the world has no attribute {listing(missing)}, only {listing(entities.attributes)}"
            )

        def padded(names: tuple[str, ...]) -> list[Array]:
            columns = [entities.attributes[name] for name in names]
            return [jnp.pad(column, (0, self.slots - len(column))) for column in columns]

        age = jnp.minimum(state.tick - entities.since, TICKS_A_SECOND)
        numbers = [entities.position, entities.yaw, entities.pitch, entities.velocity[:, :2], entities.health, age]
        labels = [entities.kind + 1, entities.activity, *(column + 1 for column in padded(self.discrete))]
        present = entities.active[:, None]
        return Sketch(
            jnp.column_stack([*numbers, *padded(self.continuous)]).astype(jnp.float32) * present,
            jnp.column_stack(labels).astype(jnp.int32).clip(0) * present,
        )

    def features(self, sketch: Sketch) -> Float[Array, "slots features"]:
        """Of one sketch: in the world's frame, with harmonics for a sharp pose, and as the first player sees it."""
        scaled, yaw = (sketch.numbers - self.middle[None]) / self.spread[None], sketch.numbers[:, YAW]
        angles = jnp.column_stack([yaw, 2 * yaw, 4 * yaw, yaw - yaw[0], 2 * scaled[:, :2], 4 * scaled[:, :2]])
        ahead, right = self._camera(sketch, (1, 1)).in_view(*sketch.numbers[:, :2].T)
        distance = jnp.sqrt(ahead**2 + right**2 + 1)
        seen = [ahead / distance, right / distance, jnp.tanh(6 * right / distance), 3 * _NEAR / (_NEAR + distance)]
        labels = [jax.nn.one_hot(column, size) for column, size in zip(sketch.labels.T, self.sizes, strict=True)]
        features = jnp.column_stack([scaled.at[:, YAW].set(0), jnp.cos(angles), jnp.sin(angles), *seen, *labels])
        return features.astype(jnp.float32) * (sketch.labels[:, :1] > 0)

    def skeletons(self, sketch: Sketch, resolution: tuple[int, int]) -> Float[Array, "height width points"]:
        """A spot at each key point of everyone else, also behind a wall. Sprites have no bones, so boxes give them."""
        camera, others = self._camera(sketch, resolution), jax.tree.map(lambda field: field[1:], sketch)
        (radius, height), (x, y, z) = self.bodies[others.labels[:, 0]].T, others.numbers[:, :3].T
        height = height * jnp.where(others.labels[:, 1] >= Activity.DEATH, _LYING, 1)
        ahead, right = camera.in_view(x, y)
        shown, depth = (others.labels[:, 0] > 0) & (ahead > 1), jnp.maximum(ahead, 1)[None]
        columns = camera.column_of(right[None] + _POINTS[:, :1] * radius[None], depth, rounded=False)
        rows = camera.row_of(z[None] + _POINTS[:, 1:] * height[None], depth)
        down, across = (
            jnp.exp(-0.5 * ((centre[..., None] - jnp.arange(size)[None, None]) / (_SPOT * resolution[1])) ** 2)
            for centre, size in zip((rows, columns), resolution, strict=True)
        )
        return 2 * jnp.einsum("pey,pex->yxp", down * shown[None, :, None], across).astype(jnp.float32)

    def _camera(self, sketch: Sketch, resolution: tuple[int, int]) -> Camera:
        x, y, z, yaw, pitch = sketch.numbers[0, : PITCH + 1]
        return Camera(x, y, z + self.eye_height, yaw, jnp.tan(pitch), *resolution)
