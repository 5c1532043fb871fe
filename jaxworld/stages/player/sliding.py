"""One tick of a body's horizontal move, in which it slides along walls and other bodies."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.protocols import MAX_SPEED, Body, Nearby
from jaxworld.ops.masks import if_any_in_batch, tree_where
from jaxworld.stages.collision import Boxes

_WALL_MARGIN = 1 / 32  # the fraction of a move by which a body stops short of a wall
_MAX_SLIDES = 2  # walls that one move can slide along
_MAX_SUBSTEPS = 2


class Motion(NamedTuple):
    """A horizontal position and velocity."""

    xy: Float[Array, "2"]  # units
    velocity: Float[Array, "2"]  # units per tick


class _Slide(NamedTuple):
    """The progress of a blocked move."""

    xy: Float[Array, "2"]
    velocity: Float[Array, "2"]
    move: Float[Array, "2"]  # what is left of it
    sliding: Bool[Array, ""]  # it has another wall to slide along
    stuck: Bool[Array, ""]  # no slide works, so it tries each axis alone


class _Collider(NamedTuple):
    """A body at a fixed height, and what it can collide with."""

    walls: Nearby
    others: Boxes
    body: Body
    z: Float[Array, ""]

    def at(self, xy: Float[Array, "2"]) -> Float[Array, "3"]:
        return jnp.append(xy, self.z)

    def hits_wall(self, xy: Float[Array, "2"]) -> Bool[Array, ""]:
        return self.walls.blocks(self.at(xy), self.body)

    def hits_body(self, xy: Float[Array, "2"]) -> Bool[Array, ""]:
        return jnp.any(self.others.overlaps(self.at(xy), self.body))

    def fits(self, positions: Float[Array, "n 2"]) -> Bool[Array, " n"]:
        return jax.vmap(lambda xy: ~(self.hits_wall(xy) | self.hits_body(xy)))(positions)


def _slide_move(
    contact_gradient: bool,
    walls: Nearby,
    others: Boxes,
    body: Body,
    position: Float[Array, "3"],
    velocity: Float[Array, "2"],
) -> Motion:
    """Moves a body by its velocity. A move longer than its radius takes two substeps, so it never passes a wall.

    Without `contact_gradient`, the time at which it meets a wall has no gradient. The exact one is huge in a grazing
    contact.
    """
    collider = _Collider(walls, others, body, position[2])
    max_substep = jnp.minimum(body.radius - 1, MAX_SPEED / 2)
    velocity = jnp.clip(velocity, -2 * max_substep, 2 * max_substep)
    substeps = jnp.where(jnp.max(jnp.abs(velocity)) > max_substep, 2, 1)

    def run_substep(index: Int[Array, ""], carry: tuple[Motion, Array]) -> tuple[Motion, Array]:
        _, has_hit_body = carry
        moving = (index < substeps) & ~has_hit_body  # hitting a body ends the tick's move

        def try_move(carry: tuple[Motion, Array]) -> tuple[Motion, Array]:
            motion, has_hit_body = carry
            move = motion.velocity / substeps
            hits_body = collider.hits_body(motion.xy + move)
            is_blocked = moving & (hits_body | collider.hits_wall(motion.xy + move))
            motion = motion._replace(xy=jnp.where(moving & ~is_blocked, motion.xy + move, motion.xy))

            def deflect(motion: Motion) -> Motion:
                return _deflect(collider, contact_gradient, substeps, motion, move, is_blocked, hits_body)

            return if_any_in_batch(is_blocked, deflect, motion), has_hit_body | hits_body

        return if_any_in_batch(moving, try_move, carry)

    motion, _ = lax.fori_loop(0, _MAX_SUBSTEPS, run_substep, (Motion(position[:2], velocity), jnp.array(False)))
    return motion


def _deflect(
    collider: _Collider,
    contact_gradient: bool,
    substeps: Int[Array, ""],
    motion: Motion,
    move: Float[Array, "2"],
    is_blocked: Bool[Array, ""],
    hits_body: Bool[Array, ""],
) -> Motion:
    """Resolves a blocked move. It slides along walls; if that fails or it hit a body, it tries y and then x alone."""

    def slide_once(slide: _Slide) -> _Slide:
        return _slide_along_wall(collider, contact_gradient, substeps, slide)

    slide = _Slide(motion.xy, motion.velocity, move, sliding=is_blocked & ~hits_body, stuck=is_blocked & hits_body)
    slide = lax.fori_loop(0, _MAX_SLIDES, lambda _, slide: if_any_in_batch(slide.sliding, slide_once, slide), slide)

    axes = jnp.array([[0.0, 1.0], [1.0, 0.0]])
    fits_along_y, fits_along_x = collider.fits(slide.xy[None] + slide.move[None] * axes)
    free_axis = jnp.where(fits_along_y, axes[0], axes[1] * fits_along_x)
    xy = slide.xy + (slide.stuck | slide.sliding) * free_axis * slide.move
    # Against a wall the whole velocity stays. Against a body, only the component that moved does.
    return Motion(xy, slide.velocity * jnp.where(is_blocked & hits_body, free_axis, 1))


def _slide_along_wall(collider: _Collider, contact_gradient: bool, substeps: Int[Array, ""], slide: _Slide) -> _Slide:
    """Moves up to the first wall, and projects the rest of the move on to it."""
    fraction, tangent = collider.walls.sweep(collider.at(slide.xy), slide.move, collider.body)
    if not contact_gradient:
        fraction = lax.stop_gradient(fraction)
    contact = slide.xy + slide.move * jnp.clip(fraction - _WALL_MARGIN, 0, 1)
    remainder = slide.move * jnp.maximum(1 - fraction, 0)
    along_wall = tangent * jnp.sum(remainder * tangent)
    fits_at_contact, fits_at_end = collider.fits(jnp.stack([contact, contact + along_wall]))
    reaches_wall = (fraction <= 1) & (fits_at_contact | (fraction <= _WALL_MARGIN))

    xy = jnp.where(fits_at_end, contact + along_wall, contact)
    succeeded = _Slide(xy, along_wall * substeps, remainder, sliding=~fits_at_end, stuck=slide.stuck)
    failed = slide._replace(sliding=jnp.array(False), stuck=jnp.array(True))
    return tree_where(slide.sliding, tree_where(reaches_wall, succeeded, failed), slide)


slide_move = jax.custom_jvp(_slide_move, nondiff_argnums=(0,))


@slide_move.defjvp
@standard_promotion()
def _slide_move_jvp(
    contact_gradient: bool, primals: tuple[Any, ...], tangents: tuple[Any, ...]
) -> tuple[Motion, Motion]:
    """Differentiates by the five inputs that change the result smoothly: x, y, the velocity and the radius.

    Their Jacobian takes far less memory than reverse mode through the loops would.
    """
    walls, others, body, position, velocity = primals

    def pack(body: Body, position: Array, velocity: Array) -> Float[Array, "5"]:
        return jnp.concatenate([position[:2], velocity, body.radius[None]])

    def move_packed(inputs: Float[Array, "5"]) -> tuple[Motion, Motion]:
        start = position.at[:2].set(inputs[:2])
        motion = _slide_move(contact_gradient, walls, others, body._replace(radius=inputs[4]), start, inputs[2:4])
        return motion, motion

    jacobian, motion = jax.jacfwd(move_packed, has_aux=True)(pack(body, position, velocity))
    input_tangents = pack(*tangents[2:])
    return motion, Motion(*(jnp.sum(rows * input_tangents[None], axis=1) for rows in jacobian))
