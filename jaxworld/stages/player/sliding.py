"""One tick of a body's horizontal move, among walls and other bodies."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.protocols import MAX_SPEED, Body, Nearby
from jaxworld.ops.masks import if_any_in_batch, tree_where
from jaxworld.stages.collision import Boxes

_BACK_OFF = 1 / 32  # the share of a move by which a body stops short of a wall
_SLIDES = 2  # walls that one move can glance off


class Glide(NamedTuple):
    xy: Float[Array, "2"]
    velocity: Float[Array, "2"]


class _Attempt(NamedTuple):
    xy: Float[Array, "2"]
    velocity: Float[Array, "2"]
    move: Float[Array, "2"]  # what is left of it
    sliding: Bool[Array, ""]
    stuck: Bool[Array, ""]  # no slide works, so it tries each axis alone


def _glide(
    timed: bool, walls: Nearby, others: Boxes, body: Body, position: Float[Array, "3"], velocity: Float[Array, "2"]
) -> Glide:
    """Moves by `velocity`, in two halves if that is more than its own radius, so it never jumps a wall.

    Unless `timed`, the moment at which it meets a wall has no gradient. The exact one is huge in a grazing contact.
    """
    stride = jnp.minimum(body.radius - 1, MAX_SPEED / 2)
    velocity = jnp.clip(velocity, -2 * stride, 2 * stride)
    parts = jnp.where(jnp.max(jnp.abs(velocity)) > stride, 2, 1)

    def at(xy: Float[Array, "2"]) -> Float[Array, "3"]:
        return jnp.append(xy, position[2])

    def bumps(xy: Float[Array, "2"]) -> Bool[Array, ""]:
        return jnp.any(others.touched(at(xy), body))

    def fits(places: Float[Array, "n 2"]) -> Bool[Array, " n"]:
        return jax.vmap(lambda xy: ~(walls.blocks(at(xy), body) | bumps(xy)))(places)

    def slide(attempt: _Attempt) -> _Attempt:
        """Goes up to the first wall, and spends the rest of the move along it."""
        share, along = walls.sweep(at(attempt.xy), attempt.move, body)
        share = share if timed else lax.stop_gradient(share)
        contact = attempt.xy + attempt.move * jnp.clip(share - _BACK_OFF, 0, 1)
        rest = attempt.move * jnp.maximum(1 - share, 0)
        glance = along * jnp.sum(rest * along)
        reaches, glances = fits(jnp.stack([contact, contact + glance]))
        reaches = (share <= 1) & (reaches | (share <= _BACK_OFF))
        after = _Attempt(jnp.where(glances, contact + glance, contact), glance * parts, rest, ~glances, attempt.stuck)
        failed = attempt._replace(sliding=jnp.array(False), stuck=jnp.array(True))
        return tree_where(attempt.sliding, tree_where(reaches, after, failed), attempt)

    def deflect(now: Glide, move: Float[Array, "2"], blocked: Bool[Array, ""], bumped: Bool[Array, ""]) -> Glide:
        attempt = _Attempt(*now, move, blocked & ~bumped, blocked & bumped)
        attempt = lax.fori_loop(
            0, _SLIDES, lambda _, attempt: if_any_in_batch(attempt.sliding, slide, attempt), attempt
        )
        axes = jnp.array([[0.0, 1.0], [1.0, 0.0]])
        along_y, along_x = fits(attempt.xy[None] + attempt.move[None] * axes)
        axis = jnp.where(along_y, axes[0], axes[1] * along_x)
        stuck = attempt.stuck | attempt.sliding
        # Against a wall the velocity stays; against a body only the part that moved does.
        return Glide(attempt.xy + stuck * axis * attempt.move, attempt.velocity * jnp.where(blocked & bumped, axis, 1))

    def advance(part: Array, progress: tuple[Glide, Array]) -> tuple[Glide, Array]:
        def try_move(progress: tuple[Glide, Array]) -> tuple[Glide, Array]:
            now, halted = progress
            move = now.velocity / parts
            bumped = bumps(now.xy + move)
            blocked = moving & (bumped | walls.blocks(at(now.xy + move), body))
            now = now._replace(xy=jnp.where(moving & ~blocked, now.xy + move, now.xy))
            return if_any_in_batch(blocked, lambda now: deflect(now, move, blocked, bumped), now), halted | bumped

        moving = (part < parts) & ~progress[1]  # a bump into a body ends the tick's move
        return if_any_in_batch(moving, try_move, progress)

    return lax.fori_loop(0, 2, advance, (Glide(position[:2], velocity), jnp.array(False)))[0]


glide = jax.custom_jvp(_glide, nondiff_argnums=(0,))


@glide.defjvp
@standard_promotion()
def _glide_along(timed: bool, given: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Glide, Glide]:
    """Only five numbers move the result smoothly. Their Jacobian is far less to keep than the loops' every value."""

    def five(body: Body, position: Array, velocity: Array) -> Float[Array, "5"]:
        return jnp.concatenate([position[:2], velocity, body.radius[None]])

    def of_five(numbers: Float[Array, "5"]) -> tuple[Glide, Glide]:
        walls, others, body, position, _ = given
        body, position = body._replace(radius=numbers[4]), position.at[:2].set(numbers[:2])
        return (_glide(timed, walls, others, body, position, numbers[2:4]),) * 2

    jacobian, result = jax.jacfwd(of_five, has_aux=True)(five(*given[2:]))
    return result, Glide(*(jnp.sum(rows * five(*tangents[2:])[None], axis=1) for rows in jacobian))
