"""The two networks of the learned movement.

`ContactNetwork` predicts what becomes of a horizontal move among the surfaces that the rays hit. `FallNetwork` then
predicts the vertical move.

A contact is all or nothing: an average of sliding along a wall and passing it would be neither. So both networks
choose among discrete candidates, and only then adjust the values.

The layers here have no names, so Flax numbers them in their order of creation. Checkpoints depend on that order.
"""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxworld.learned.entities.features import softsign
from jaxworld.learned.movement.planes import LEADING_CORNERS, ContactPlanes, HitPoints

MAX_PUSHBACK = 2.0  # units by which one move may push a body out of an overlap
MASKED_LOGIT = -1e4  # of a candidate whose plane does not exist

# The candidates of the vertical move
NUM_VERTICAL_MODES = 3
ON_FLOOR, AIRBORNE, AT_CEILING = range(NUM_VERTICAL_MODES)

# Units. A length is given to a network at each of these scales, so that it can tell both small and large ones apart.
_HORIZONTAL_SCALES = (0.03, 0.5, 4.0)
_VERTICAL_SCALES = (0.5, 8.0)
_ADJUSTMENT_GAIN = 0.1  # adjustments must be exact to a percent, which an optimiser's full steps would drown
_OVERLAP_TOLERANCE = 0.002  # units of overlap that are only rounding error
_MAX_GROUND_TICKS = 16.0  # the time since a landing is clipped to this

Vectors = tuple[Float[Array, "n candidates"], Float[Array, "n candidates"]]  # the x and y components


class Candidates(NamedTuple):
    """A categorical distribution over horizontal vectors."""

    log_probs: Float[Array, "n candidates"]
    vectors: Float[Array, "2 n candidates"]  # in the world's frame

    @property
    def mode(self) -> Float[Array, "n 2"]:
        """The likeliest vector."""
        best = jnp.argmax(self.log_probs, axis=1)
        return jnp.take_along_axis(self.vectors, best[None, :, None], axis=2)[..., 0].T


class HorizontalPrediction(NamedTuple):
    """The output of `ContactNetwork`."""

    move: Candidates  # units
    velocity: Candidates  # units a tick, before drag


class ContactNetwork(nn.Module):
    """Predicts a body's horizontal move and its new velocity.

    Each candidate keeps the part of the free move along one of the world's axes, or along a plane. The network scores
    the candidates and adjusts each. It works in a mirrored frame, in which the move heads towards +x and +y.
    """

    width: int
    depth: int

    @nn.compact
    def __call__(
        self,
        points: HitPoints,
        free_move: Float[Array, "n 2"],
        radius: Float[Array, " n"],
        is_thrusting: Bool[Array, " n"],
    ) -> HorizontalPrediction:
        signs = jnp.where(free_move < 0, -1.0, 1.0).astype(free_move.dtype)
        points = points.mirror(signs)
        x, y = jnp.split(free_move * signs, 2, axis=1)
        radius = radius[:, None]
        planes = ContactPlanes.find(points, x, y, radius)
        corner_times = planes.times_of_impact(x, y, radius)
        time = functools.reduce(jnp.minimum, corner_times)

        # Four candidates ignore the planes: the whole move, its x part, its y part, and none of it.
        zero = jnp.zeros_like(x)
        axis_moves = (jnp.concatenate([x, x, zero, zero], axis=1), jnp.concatenate([y, zero, y, zero], axis=1))
        # Each plane adds four more. They move until the impact, then slide along the plane, x or y, or stop.
        along = planes.tangential(x, y)
        slide = (-along * planes.normal_y, along * planes.normal_x)
        continuations = (slide, (x, zero), (zero, y), (zero, zero))
        plane_moves = [(time * x + (1 - time) * dx, time * y + (1 - time) * dy) for dx, dy in continuations]
        moves = _concatenate(axis_moves, *plane_moves)

        overlap, overlap_normal = points.penetration(radius)
        added_overlap = radius - points.distance_from(*moves) - overlap - _OVERLAP_TOLERANCE
        speed = jnp.maximum(x, y)
        features = [
            x / 8,
            y / 8,
            x / (x + y + 1e-3),
            *_multiscale(speed),
            softsign(2 * (speed + 1 - radius)),
            is_thrusting[:, None],
            *_multiscale(overlap),
            *_multiscale(added_overlap),
            *(feature * planes.exists for feature in _plane_features(planes, x, y, radius, corner_times)),
        ]
        hidden = _residual_mlp(jnp.concatenate(features, axis=1), self.width, self.depth)

        def head(base: Vectors, extra: Vectors, per_plane: int) -> Candidates:
            """Scores the `base` candidates, which are the four axis moves and then `per_plane` for each plane.

            Each is adjusted along its plane and across it, and gets a predicted multiple of `extra` added.
            """
            y_axis = (jnp.zeros_like(axis_moves[0]), jnp.ones_like(axis_moves[0]))  # the normal of the axis moves
            normal_x, normal_y = _concatenate(y_axis, *[(planes.normal_x, planes.normal_y)] * per_plane)
            num_candidates = normal_x.shape[1]
            outputs = nn.Dense(4 * num_candidates, kernel_init=nn.initializers.zeros)(hidden)
            logits, tangent_scale, normal_scale, extra_scale = jnp.split(outputs, 4, axis=1)

            gain = _ADJUSTMENT_GAIN * (jnp.arange(num_candidates) > 0)[None]  # 0 for the free move
            tangent = gain * tangent_scale * (y * normal_x - x * normal_y)
            normal = gain * normal_scale * (x * normal_x + y * normal_y)
            adjustment = jnp.stack([normal * normal_x - tangent * normal_y, normal * normal_y + tangent * normal_x])
            vectors = jnp.stack(base) + adjustment + extra_scale[None] * jnp.stack(extra)
            is_valid = jnp.concatenate([jnp.ones(axis_moves[0].shape, bool), *[planes.exists] * per_plane], axis=1)
            return Candidates(nn.log_softmax(jnp.where(is_valid, logits, MASKED_LOGIT)), vectors * signs.T[..., None])

        # A move may also push the body out of an overlap, and a slide may lose the velocity from before the impact.
        pushback = jnp.minimum(overlap, MAX_PUSHBACK) * overlap_normal
        slide_loss = _concatenate((0 * axis_moves[0], 0 * axis_moves[1]), (time * slide[0], time * slide[1]))
        move = head(moves, (pushback[:, :1], pushback[:, 1:]), len(continuations))
        velocity = head(_concatenate(axis_moves, slide), slide_loss, 1)
        return HorizontalPrediction(move, velocity)


def _plane_features(planes: ContactPlanes, x: Array, y: Array, radius: Array, corner_times: list[Array]) -> list[Array]:
    """Describes each plane, and how the move `(x, y)` meets it. Every feature is [n, planes]."""
    time = functools.reduce(jnp.minimum, corner_times)
    first_time = jnp.min(jnp.where(planes.exists, time, 1), axis=1, keepdims=True)
    features: list[Array] = [
        planes.exists,
        planes.is_body,
        planes.normal_x,
        planes.normal_y,
        softsign(100 * jnp.abs(planes.normal_x * planes.normal_y)),  # 0 for a plane along an axis
        *_multiscale(planes.clearance),
        *_multiscale(planes.approach(x, y)),
        planes.tangential(x, y) / 8,
        time,
        softsign(time / 0.01),
        softsign(time / 0.05),
        softsign(20 * (time - 0.5)),
        time < 1,
        softsign(100 * (time - first_time)),
    ]
    for (sign_x, sign_y), corner_time in zip(LEADING_CORNERS, corner_times, strict=True):
        corner_x = radius * sign_x
        corner_y = radius * sign_y
        past_ends = planes.past_ends(corner_x + corner_time * x, corner_y + corner_time * y)
        features += [corner_time, softsign(planes.gap(corner_x, corner_y)), softsign(past_ends / 2)]
    return features


def _residual_mlp(features: Float[Array, "n features"], width: int, depth: int) -> Float[Array, "n width"]:
    """Applies pre-norm residual blocks, whose parameters belong to the calling module."""
    dense = functools.partial(nn.Dense, width, kernel_init=nn.initializers.lecun_uniform())
    hidden = dense()(features)
    for _ in range(depth):
        second = dense()
        first = dense()
        hidden += second(nn.relu(first(nn.LayerNorm()(hidden))))
    return nn.relu(nn.LayerNorm()(hidden))


def _concatenate(*parts: tuple[Array, ...]) -> Vectors:
    return jnp.concatenate([part[0] for part in parts], axis=1), jnp.concatenate([part[1] for part in parts], axis=1)


def _multiscale(length: Array) -> list[Array]:
    return [softsign(length / scale) for scale in _HORIZONTAL_SCALES]


class LandingMemory(NamedTuple):
    """What a body remembers of its last landing. Games let it jump again only some time after that."""

    rested: Float[Array, "*n"]  # ticks on the ground since the landing
    landing: Float[Array, "*n"]  # its last vertical velocity in the air, in units a tick

    @classmethod
    def at_rest(cls, shape: tuple[int, ...] = ()) -> "LandingMemory":
        """Returns the memory of bodies that have stood on the ground for a long time."""
        return cls(jnp.full(shape, _MAX_GROUND_TICKS, float), jnp.zeros(shape))

    def update(self, grounded: Bool[Array, "*n"], vertical_velocity: Float[Array, "*n"]) -> "LandingMemory":
        """Returns the memory after one more tick."""
        ground_ticks = jnp.where(grounded, jnp.minimum(self.rested + 1, _MAX_GROUND_TICKS), 0)
        return LandingMemory(ground_ticks, jnp.where(grounded, self.landing, vertical_velocity))


class VerticalInputs(NamedTuple):
    """The input of `FallNetwork`. The floor and the ceiling are those where the horizontal move ends."""

    floor: Float[Array, "*n"]  # units above the feet
    headroom: Float[Array, "*n"]  # units from the top of the head to the ceiling
    rise: Float[Array, "*n"]  # the vertical velocity, in units a tick
    grounded: Bool[Array, "*n"]  # whether the body stood on the floor before the move
    jump: Bool[Array, "*n"]  # whether the jump button is held, and the player can move
    footwork: LandingMemory  # the memory of the last landing


class VerticalPrediction(NamedTuple):
    """The output of `FallNetwork`, with a column for each of `ON_FLOOR`, `AIRBORNE` and `AT_CEILING`."""

    logits: Float[Array, "n 3"]
    change: Float[Array, "n 3"]  # the vertical move, in units
    rise: Float[Array, "n 3"]  # the new vertical velocity, in units a tick


class FallNetwork(nn.Module):
    """Predicts a body's vertical move: it rests on the floor, moves through the air, or stops under the ceiling."""

    width: int

    @nn.compact
    def __call__(self, inputs: VerticalInputs) -> VerticalPrediction:
        floor, headroom, velocity, grounded, jump, (ground_ticks, landing_velocity) = inputs
        lengths = (
            floor,
            floor - velocity,
            headroom,
            headroom - velocity,
            velocity,
            landing_velocity,
            ground_ticks - _MAX_GROUND_TICKS / 2,
        )
        features = [jnp.tanh(length / scale) for length in lengths for scale in _VERTICAL_SCALES]
        hidden = jnp.stack([*features, jnp.tanh(ground_ticks / 4), grounded, jump, grounded & jump], axis=1)
        for _ in range(2):
            hidden = nn.relu(nn.Dense(self.width, kernel_init=nn.initializers.he_uniform())(hidden))
        logits = nn.Dense(NUM_VERTICAL_MODES)(hidden)
        move_offset, acceleration = nn.Dense(2)(hidden).T

        # Only the airborne candidate has learned values.
        zero = jnp.zeros_like(velocity)
        moves = jnp.stack([floor, velocity + move_offset, headroom], axis=1)
        velocities = jnp.stack([zero, velocity + acceleration, zero], axis=1)
        return VerticalPrediction(logits, moves, velocities)
