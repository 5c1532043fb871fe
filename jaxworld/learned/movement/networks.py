"""A network that says what becomes of an intended move among the surfaces that rays have found.

A contact is all or nothing, and an average of sliding and passing is neither. So the network is shown rough outcomes,
which keep parts of the move along the world's axes or along a plane. It scores them and adjusts each.


MERGED: A network that says how a body's height changes: it rests on the ground, flies, or stops under the ceiling."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxworld.learned.entities.features import squash
from jaxworld.learned.movement.features import CORNERS, Planes, Points

FARTHEST_BACK = 2.0  # units by which a move may leave an overlap
IMPOSSIBLE = -1e4  # the score of an option whose plane does not exist

_SCALES = (0.03, 0.5, 4.0)  # units
_FINE = 0.1  # adjustments must be exact to a percent, which an optimiser's full steps would drown
_RESTING = 0.002  # units of overlap that are only rounding

Vectors = tuple[Float[Array, "n options"], Float[Array, "n options"]]


class Choice(NamedTuple):
    chances: Float[Array, "n options"]  # log probabilities
    values: Float[Array, "2 n options"]

    @property
    def likeliest(self) -> Float[Array, "n 2"]:
        return jnp.take_along_axis(self.values, jnp.argmax(self.chances, axis=1)[None, :, None], axis=2)[..., 0].T


class Outcomes(NamedTuple):
    move: Choice
    velocity: Choice  # before drag


class ContactNetwork(nn.Module):
    """It works in a mirror image in which the move goes up and to the right."""

    width: int
    depth: int

    @nn.compact
    def __call__(
        self, points: Points, intent: Float[Array, "n 2"], radius: Float[Array, " n"], pushing: Bool[Array, " n"]
    ) -> Outcomes:
        signs = jnp.where(intent < 0, -1.0, 1.0).astype(intent.dtype)
        points, radius, (x, y) = points.mirrored(signs), radius[:, None], jnp.split(intent * signs, 2, axis=1)
        planes = Planes.ahead(points, x, y, radius)
        shares = planes.shares(x, y, radius)
        share, along = functools.reduce(jnp.minimum, shares), planes.along(x, y)
        glance, none = (-along * planes.normal_y, along * planes.normal_x), jnp.zeros_like(x)
        by_axes = jnp.concatenate([x, x, none, none], axis=1), jnp.concatenate([y, none, y, none], axis=1)
        rests = glance, (x, none), (none, y), (none, none)
        moves = _joined(by_axes, *((share * x + (1 - share) * dx, share * y + (1 - share) * dy) for dx, dy in rests))
        overlap, way_out = points.way_out(radius)
        deeper = radius - points.nearest(*moves) - overlap - _RESTING

        speed = jnp.maximum(x, y)
        own = [x / 8, y / 8, x / (x + y + 1e-3), *_scaled(speed), squash(2 * (speed + 1 - radius)), pushing[:, None]]
        seen = [feature * planes.exists for feature in _plane_features(planes, x, y, radius, shares)]
        hidden = jnp.concatenate([*own, *_scaled(overlap), *_scaled(deeper), *seen], axis=1)
        hidden = _dense(self.width)(hidden)
        for _ in range(self.depth):
            hidden += _dense(self.width)(nn.relu(_dense(self.width)(nn.LayerNorm()(hidden))))
        hidden = nn.relu(nn.LayerNorm()(hidden))

        def choice(rough: Vectors, extra: Vectors, repeats: int) -> Choice:
            """Adjusted along its plane and across it, and by some of `extra`. The free move is not."""
            north = jnp.zeros_like(by_axes[0]), jnp.ones_like(by_axes[0])
            normal_x, normal_y = _joined(north, *[(planes.normal_x, planes.normal_y)] * repeats)
            head = nn.Dense(4 * normal_x.shape[1], kernel_init=nn.initializers.zeros)
            score, sideways, across, more = jnp.split(head(hidden), 4, axis=1)
            fine = _FINE * (jnp.arange(normal_x.shape[1]) > 0)[None]
            sideways = fine * sideways * (y * normal_x - x * normal_y)
            across = fine * across * (x * normal_x + y * normal_y)
            changes = jnp.stack([across * normal_x - sideways * normal_y, across * normal_y + sideways * normal_x])
            values = jnp.stack(rough) + changes + more[None] * jnp.stack(extra)
            usable = jnp.concatenate([jnp.ones(by_axes[0].shape, bool), *[planes.exists] * repeats], axis=1)
            return Choice(nn.log_softmax(jnp.where(usable, score, IMPOSSIBLE)), values * signs.T[..., None])

        back = jnp.minimum(overlap, FARTHEST_BACK) * way_out
        lost = _joined((0 * by_axes[0], 0 * by_axes[1]), (share * glance[0], share * glance[1]))
        return Outcomes(
            choice(moves, (back[:, :1], back[:, 1:]), len(rests)),
            choice(_joined(by_axes, glance), lost, 1),
        )


def _plane_features(planes: Planes, x: Array, y: Array, radius: Array, shares: list[Array]) -> list[Array]:
    normal_x, normal_y, closing = planes.normal_x, planes.normal_y, planes.closing(x, y)
    share = functools.reduce(jnp.minimum, shares)
    features: list[Array] = [
        *(planes.exists, planes.is_body, normal_x, normal_y, squash(100 * jnp.abs(normal_x * normal_y))),
        *(*_scaled(planes.clearance), *_scaled(closing), planes.along(x, y) / 8),
        *(share, *(squash(share / scale) for scale in (0.01, 0.05)), squash(20 * (share - 0.5))),
        *(share < 1, squash(100 * (share - jnp.min(jnp.where(planes.exists, share, 1), axis=1, keepdims=True)))),
    ]
    for signs, own in zip(CORNERS, shares, strict=True):
        corner = radius * signs[0], radius * signs[1]
        aside = planes.beyond(corner[0] + own * x, corner[1] + own * y)
        features += [own, squash(planes.gap(*corner)), squash(aside / 2)]
    return features


def _joined(*parts: tuple[Array, ...]) -> Vectors:
    return jnp.concatenate([part[0] for part in parts], axis=1), jnp.concatenate([part[1] for part in parts], axis=1)


def _scaled(length: Array) -> list[Array]:
    return [squash(length / scale) for scale in _SCALES]


def _dense(width: int) -> nn.Dense:
    return nn.Dense(width, kernel_init=nn.initializers.lecun_uniform())


_LONGEST_REST = 16.0  # ticks that are told apart
_SCALES_2 = (0.5, 8.0)  # units


class Footwork(NamedTuple):
    """What a body remembers of its last flight. Games let it jump again only after a while."""

    rested: Float[Array, "*n"]  # ticks since
    landing: Float[Array, "*n"]  # its last vertical speed in the air

    @classmethod
    def at_rest(cls, shape: tuple[int, ...] = ()) -> "Footwork":
        return cls(jnp.full(shape, _LONGEST_REST, float), jnp.zeros(shape))

    def after(self, grounded: Bool[Array, "*n"], rise: Float[Array, "*n"]) -> "Footwork":
        rested = jnp.where(grounded, jnp.minimum(self.rested + 1, _LONGEST_REST), 0)
        return Footwork(rested, jnp.where(grounded, self.landing, rise))


class Heights(NamedTuple):
    """Relative to the feet, where the horizontal move has ended."""

    floor: Float[Array, "*n"]
    headroom: Float[Array, "*n"]
    rise: Float[Array, "*n"]  # units a tick
    grounded: Bool[Array, "*n"]  # before the move
    jump: Bool[Array, "*n"]
    footwork: Footwork


class Falls(NamedTuple):
    """On the ground, in flight and under the ceiling."""

    logits: Float[Array, "n 3"]
    change: Float[Array, "n 3"]  # of the height
    rise: Float[Array, "n 3"]


class FallNetwork(nn.Module):
    width: int

    @nn.compact
    def __call__(self, heights: Heights) -> Falls:
        floor, headroom, rise, grounded, jump, (rested, landing) = heights
        lengths = (floor, floor - rise, headroom, headroom - rise, rise, landing, rested - _LONGEST_REST / 2)
        features = [jnp.tanh(length / scale) for length in lengths for scale in _SCALES_2]
        x = jnp.stack([*features, jnp.tanh(rested / 4), grounded, jump, grounded & jump], axis=1)
        for _ in range(2):
            x = nn.relu(nn.Dense(self.width, kernel_init=nn.initializers.he_uniform())(x))
        logits, (lift, gain) = nn.Dense(3)(x), nn.Dense(2)(x).T
        still = jnp.zeros_like(rise)
        return Falls(logits, jnp.stack([floor, rise + lift, headroom], 1), jnp.stack([still, rise + gain, still], 1))
