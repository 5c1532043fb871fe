"""A network that says what becomes of an intended move among the surfaces that rays have found.

A contact is all or nothing, and an average of sliding and passing is neither. So the network proposes many outcomes,
and scores them: the free move, one for each ray in the frame of its surface, and a few along the world's axes.
"""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxworld.core.arrays import between
from jaxworld.learned.surroundings import DIRECTIONS, RAYS, REACH, Scan

# Mirrored so that a move goes up and to the right, these rays cover the two leading sides, and a little of the rest.
_SEEN = np.array([-24, -16, -12, *range(-9, 26), 28, 32]) % RAYS
_SCALES = (0.05, 0.5, 4.0)  # units
_DEEPEST = 1.0  # units of overlap that one outcome can answer for
# What each outcome along the axes begins as: the shares of the move's x and y that are made, and that are kept.
_AXIS_OUTCOMES = ((1, 0, 1, 0), (0, 1, 0, 1), (0, 0, 0, 0), (1, 0, 1, 1), (0, 1, 1, 1), (0, 0, 1, 1))
_WALL_OUTCOME = (1, 0, 1, 0, 1)  # up to the surface and along it


class Surfaces(NamedTuple):
    """Each ray's, relative to the body's centre."""

    x: Float[Array, "n rays"]
    y: Float[Array, "n rays"]
    normal_x: Float[Array, "n rays"]
    normal_y: Float[Array, "n rays"]
    found: Bool[Array, "n rays"]
    is_body: Bool[Array, "n rays"]

    @classmethod
    def of(cls, scans: Scan, radius: Float[Array, " n"]) -> "Surfaces":
        x, y = (scans.distance * jnp.asarray(part, scans.distance.dtype)[None] for part in DIRECTIONS.T)
        found = scans.distance < 0.999 * REACH * radius[:, None]
        return cls(x, y, jnp.cos(scans.facing), jnp.sin(scans.facing), found, scans.is_body)

    def ahead(self, signs: Float[Array, "n 2"]) -> "Surfaces":
        sign_x, sign_y = signs[:, :1], signs[:, 1:]

        def mirrored(values: Array) -> Array:
            right = jnp.where(sign_y > 0, values[:, _SEEN], values[:, -_SEEN % RAYS])
            left = jnp.where(sign_y > 0, values[:, (RAYS // 2 - _SEEN) % RAYS], values[:, (RAYS // 2 + _SEEN) % RAYS])
            return jnp.where(sign_x > 0, right, left)

        x, y, normal_x, normal_y, found, is_body = map(mirrored, self)
        return Surfaces(x * sign_x, y * sign_y, normal_x * sign_x, normal_y * sign_y, found, is_body)


class Outcomes(NamedTuple):
    """The first is the free move, then come those along the axes, and then the rays'."""

    families: Float[Array, "n families"]  # log probabilities; the rays' outcomes are one family, the last
    rays: Float[Array, "n rays"]  # log probabilities within it
    values: Float[Array, "4 n outcomes"]  # the move's x and y, and those of the velocity before drag

    @property
    def log_probabilities(self) -> Float[Array, "n outcomes"]:
        return jnp.concatenate([self.families[:, :-1], self.families[:, -1:] + self.rays], axis=1)

    @property
    def likeliest(self) -> Float[Array, "n 4"]:
        family = jnp.argmax(self.families, axis=1)
        index = family + (family == self.families.shape[1] - 1) * jnp.argmax(self.rays, axis=1)
        return jnp.take_along_axis(self.values, index[None, :, None], axis=2)[..., 0].T


class ContactNetwork(nn.Module):
    width: int  # for each ray
    depth: int

    @nn.compact
    def __call__(
        self, surfaces: Surfaces, intent: Float[Array, "n 2"], radius: Float[Array, " n"], pushing: Bool[Array, " n"]
    ) -> Outcomes:
        signs = jnp.where(intent < 0, -1.0, 1.0).astype(intent.dtype)
        seen, intent, radius = surfaces.ahead(signs), intent * signs, radius[:, None]
        x, y, normal_x, normal_y = intent[:, :1], intent[:, 1:], seen.normal_x, seen.normal_y
        gap = -(seen.x * normal_x + seen.y * normal_y) - radius * (jnp.abs(normal_x) + jnp.abs(normal_y))
        closing, along = -(x * normal_x + y * normal_y), y * normal_x - x * normal_y
        own = _own_features(intent, radius, pushing)

        rays = _dense(self.width)(_ray_features(seen, x, y, radius, gap, closing, along))
        rays = nn.relu(rays + _dense(self.width)(own)[:, None])
        for _ in range(self.depth - 1):
            rays = nn.relu(_dense(self.width)(rays))
        whole = jnp.concatenate([jnp.max(rays, axis=1), jnp.mean(rays, axis=1), own], axis=1)
        for _ in range(self.depth):
            whole = nn.relu(_dense(4 * self.width)(whole))
        rays = nn.relu(_dense(self.width)(rays) + _dense(self.width)(whole)[:, None])
        score, *shares = jnp.moveaxis(_head((0, *_WALL_OUTCOME))(rays), -1, 0)

        nearer = shares[0] * between(jnp.minimum(gap, closing), -_DEEPEST, jnp.inf) + shares[1] * closing
        walls = [
            part
            for inwards, sideways in ((nearer, shares[2] * along), (shares[3] * closing, shares[4] * along))
            for part in (-inwards * normal_x - sideways * normal_y, -inwards * normal_y + sideways * normal_x)
        ]
        kept, added = (
            _head(np.ravel(start))(whole).reshape(len(x), -1, 4).transpose(2, 0, 1)
            for start in (_AXIS_OUTCOMES, np.zeros_like(_AXIS_OUTCOMES))
        )
        free = jnp.stack([x, y, x, y])
        values = jnp.concatenate([free, free * kept + added, jnp.stack(walls)], axis=2)
        families = nn.log_softmax(_head([0] * (len(_AXIS_OUTCOMES) + 2), 1.0)(whole))
        return Outcomes(families, nn.log_softmax(4 * score), values * jnp.tile(signs.T, (2, 1))[..., None])


def _own_features(
    intent: Float[Array, "n 2"], radius: Float[Array, "n 1"], pushing: Bool[Array, " n"]
) -> Float[Array, "n features"]:
    speed = jnp.max(intent, axis=1, keepdims=True)
    heading = intent / (jnp.sum(intent, axis=1, keepdims=True) + 1e-3)
    return jnp.concatenate(
        [intent / 8, heading, *_scaled(speed), _squash(speed + 1 - radius), pushing[:, None]], axis=1
    )


def _ray_features(
    seen: Surfaces, x: Array, y: Array, radius: Array, gap: Array, closing: Array, along: Array
) -> Float[Array, "n rays features"]:
    """How the ray's point, and the plane through it, lie to the body before and after the free move."""
    beyond_x, beyond_y = jnp.abs(seen.x - x) - radius, jnp.abs(seen.y - y) - radius
    room = jnp.maximum(gap, 0)
    share = between(room / (jnp.maximum(closing, 0) + 1e-4), 0.0, 1.0)
    corner_x, corner_y = (-radius * jnp.sign(jnp.round(part, 3)) for part in (seen.normal_x, seen.normal_y))
    from_corner = (seen.y - y - corner_y) * seen.normal_x - (seen.x - x - corner_x) * seen.normal_y
    off_plane = [
        (jnp.roll(seen.x, step, 1) - seen.x) * seen.normal_x + (jnp.roll(seen.y, step, 1) - seen.y) * seen.normal_y
        for step in (-1, 1)
    ]
    features = [
        *(part / (2 * radius) for part in (seen.x, seen.y)),
        *(seen.normal_x, seen.normal_y, _squash(100 * jnp.abs(seen.normal_x * seen.normal_y)), seen.is_body),
        *(*_scaled(jnp.maximum(beyond_x, beyond_y)), _squash(beyond_x), _squash(beyond_y)),
        *(_squash(jnp.abs(part) - radius) for part in (seen.x, seen.y)),
        *(*_scaled(room - closing), _squash(20 * closing), closing / 8, jnp.abs(along) / 8, _squash(gap)),
        *(share, jnp.minimum(32 * share, 1), _squash(from_corner / 4), *map(_squash, off_plane)),
    ]
    return jnp.stack([feature * seen.found for feature in (*features, 1.0)], axis=-1)


def _scaled(length: Array) -> list[Array]:
    return [_squash(length / scale) for scale in _SCALES]


def _squash(value: Array) -> Array:
    return value / (1 + jnp.abs(value))


def _dense(width: int) -> nn.Dense:
    return nn.Dense(width, kernel_init=nn.initializers.he_uniform())


def _head(start: "np.typing.ArrayLike", gain: float = 0.02) -> nn.Dense:
    bias = np.asarray(start, np.float32)
    kernel = nn.initializers.variance_scaling(gain**2, "fan_in", "uniform")
    return nn.Dense(len(bias), kernel_init=kernel, bias_init=lambda *_: jnp.asarray(bias))
