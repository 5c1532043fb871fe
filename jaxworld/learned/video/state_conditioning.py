"""Encodes the state for the video model, as a few continuous values and labels for each player and actor."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

from jaxworld.core.kinds import Activity
from jaxworld.core.state import TICKS_PER_SECOND, State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, join_names
from jaxworld.render.camera import Camera

YAW_COLUMN = 3  # of the continuous values, after the position

_PROXIMITY_SCALE = 64.0  # units
_CORPSE_HEIGHT = 0.2  # as a fraction of the living body's
# The head, the feet and the two shoulders. Each is an offset to the right in radii, and a fraction of the height.
_KEYPOINTS = np.array([(0, 0.9), (0, 0.05), (-1, 0.65), (1, 0.65)], np.float32)
_KEYPOINT_SIGMA = 1 / 32  # as a fraction of the frame's width


class EncodedState(NamedTuple):
    """A state as a video model sees it. The rows of empty slots are zero."""

    # The continuous values, in the state's own units: x, y, z, yaw, pitch, the horizontal velocity, health, the ticks
    # in the current activity, and then the continuous attributes
    numbers: Float[Array, "*n slots numbers"]
    labels: Int[Array, "*n slots labels"]  # the kind plus 1, the activity, and then each discrete attribute plus 1


class StateEncoder(struct.PyTreeNode):
    """Encodes the states of one world, and holds the statistics with which their values are normalised.

    Attributes:
        middle: The mean of each continuous value.
        spread: The standard deviation of each continuous value.
        change: The root mean square change of each continuous value from one frame to the next.
        bodies: The radius and the height of each kind in units, after a row of zeros for empty slots.
        eye_height: The height of the camera above the feet, in units.
        kinds: The names of the world's kinds.
        slots: How many leading slots are encoded, which are those of the players and the actors.
        continuous: The attributes among the continuous values.
        discrete: The attributes among the labels.
        sizes: The number of values that each label can have.
    """

    middle: Float[Array, " numbers"]
    spread: Float[Array, " numbers"]
    change: Float[Array, " numbers"]
    bodies: Float[Array, "kinds+1 2"]
    eye_height: Float[Array, ""]
    kinds: tuple[str, ...] = struct.field(pytree_node=False)
    slots: int = struct.field(pytree_node=False)
    continuous: tuple[str, ...] = struct.field(pytree_node=False)
    discrete: tuple[str, ...] = struct.field(pytree_node=False)
    sizes: tuple[int, ...] = struct.field(pytree_node=False)

    def check(self, world: World | None, state: State | None) -> None:
        """Raises a `JaxworldValueError` unless both are given, and the world has the kinds that this was fitted to."""
        if world is None or not isinstance(state, State):
            raise JaxworldValueError("this video model is conditioned on the state, so it needs a world and a State")
        if world.kinds.names != self.kinds:
            raise JaxworldValueError(
                f"this video model was trained on a world with the kinds {join_names(self.kinds)}, "
                f"and {world.name} has others"
            )

    def encode(self, state: State) -> EncodedState:
        """Encodes one state."""
        entities = state.entities.head(self.slots)
        missing = [name for name in self.continuous + self.discrete if name not in entities.attributes]
        if missing:
            raise JaxworldValueError(
                f"the world has no attribute {join_names(missing)}, only {join_names(entities.attributes)}"
            )

        def read_attribute(name: str) -> Float[Array, " slots"]:
            values = entities.attributes[name]
            return jnp.pad(values, (0, self.slots - len(values)))

        activity_ticks = jnp.minimum(state.tick - entities.since, TICKS_PER_SECOND)
        numbers = [entities.position, entities.yaw, entities.pitch, entities.velocity[:, :2], entities.health]
        numbers += [activity_ticks, *map(read_attribute, self.continuous)]
        labels = [entities.kind + 1, entities.activity, *(read_attribute(name) + 1 for name in self.discrete)]
        active = entities.active[:, None]
        return EncodedState(
            jnp.column_stack(numbers).astype(jnp.float32) * active,
            jnp.column_stack(labels).astype(jnp.int32).clip(0) * active,
        )

    def features(self, state: EncodedState) -> Float[Array, "slots features"]:
        """Turns one encoded state into a network's input.

        Each slot has its standardised values, Fourier features that resolve its yaw and position sharply, its position
        as the first player sees it, and its one-hot labels.
        """
        standardised = (state.numbers - self.middle[None]) / self.spread[None]
        yaw = state.numbers[:, YAW_COLUMN]
        xy = standardised[:, :2]
        phases = jnp.column_stack([yaw, 2 * yaw, 4 * yaw, yaw - yaw[0], 2 * xy, 4 * xy])

        ahead, right = self._camera(state, (1, 1)).to_view_space(*state.numbers[:, :2].T)
        distance = jnp.sqrt(ahead**2 + right**2 + 1)
        proximity = 3 * _PROXIMITY_SCALE / (_PROXIMITY_SCALE + distance)
        egocentric = [ahead / distance, right / distance, jnp.tanh(6 * right / distance), proximity]

        one_hots = [jax.nn.one_hot(labels, size) for labels, size in zip(state.labels.T, self.sizes, strict=True)]
        without_yaw = standardised.at[:, YAW_COLUMN].set(0)
        features = jnp.column_stack([without_yaw, jnp.cos(phases), jnp.sin(phases), *egocentric, *one_hots])
        return features.astype(jnp.float32) * (state.labels[:, :1] > 0)

    def keypoint_heatmaps(
        self, state: EncodedState, resolution: tuple[int, int]
    ) -> Float[Array, "height width keypoints"]:
        """Draws a Gaussian at each key point of every other entity, from the first player's view and through walls.

        Sprites have no skeletons, so the key points are taken from each entity's box.
        """
        camera = self._camera(state, resolution)
        others = jax.tree.map(lambda field: field[1:], state)
        kind = others.labels[:, 0]
        activity = others.labels[:, 1]
        x, y, z = others.numbers[:, :3].T
        radius, height = self.bodies[kind].T
        height = height * jnp.where(activity >= Activity.DEATH, _CORPSE_HEIGHT, 1)

        ahead, right = camera.to_view_space(x, y)
        in_front = (kind > 0) & (ahead > 1)
        depth = jnp.maximum(ahead, 1)[None]
        columns = camera.project_column(right[None] + _KEYPOINTS[:, :1] * radius[None], depth, rounded=False)
        rows = camera.project_row(z[None] + _KEYPOINTS[:, 1:] * height[None], depth)

        def gaussian(centre: Float[Array, "keypoints entities"], size: int) -> Float[Array, "keypoints entities size"]:
            offset = centre[..., None] - jnp.arange(size)[None, None]
            return jnp.exp(-0.5 * (offset / (_KEYPOINT_SIGMA * resolution[1])) ** 2)

        vertical = gaussian(rows, resolution[0]) * in_front[None, :, None]
        horizontal = gaussian(columns, resolution[1])
        return 2 * jnp.einsum("pey,pex->yxp", vertical, horizontal).astype(jnp.float32)

    def _camera(self, state: EncodedState, resolution: tuple[int, int]) -> Camera:
        """Returns the first player's camera."""
        x, y, z, yaw, pitch = state.numbers[0, :5]
        return Camera(x, y, z + self.eye_height, yaw, jnp.tan(pitch), *resolution)
