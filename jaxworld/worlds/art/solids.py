"""Convex solids seen in parallel projection: what the generated sprites are modelled from.

A model has x to the right, y up and z towards a viewer who stands in front of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

Vector = tuple[float, float, float]
Paint = tuple[float, Vector]  # a share of the sprite's own colour, and an RGB added to that
Hits = tuple[Float[np.ndarray, " rays"], Float[np.ndarray, "rays 3"]]  # distance (infinite for a miss) and normal

OWN: Paint = (1.0, (0, 0, 0))
_TO_LIGHT = np.array([-0.48, 0.6, 0.64])  # in the viewer's frame, so that every view is lit alike
_TO_GLINT = np.array([-0.265, 0.331, 0.906])  # halfway between the light and the viewer


@dataclass(frozen=True)
class Ellipsoid:
    centre: Vector
    radii: Vector
    paint: Paint = OWN

    def hit(self, starts: Float[np.ndarray, "rays 3"], direction: Float[np.ndarray, " 3"]) -> Hits:
        starts, direction = (starts - self.centre) / self.radii, direction / self.radii
        closest = -(starts @ direction) / (direction @ direction)
        spare = 1 - ((starts + closest[:, None] * direction) ** 2).sum(axis=1)
        distance = closest - np.sqrt(np.maximum(spare, 0) / (direction @ direction))
        return np.where(spare > 0, distance, np.inf), (starts + distance[:, None] * direction) / self.radii


@dataclass(frozen=True)
class Polyhedron:
    """The points p with normals @ (p - centre) <= limits."""

    centre: Vector
    normals: Float[np.ndarray, "faces 3"]
    limits: Float[np.ndarray, " faces"]
    paint: Paint = OWN

    def hit(self, starts: Float[np.ndarray, "rays 3"], direction: Float[np.ndarray, " 3"]) -> Hits:
        approach = self.normals @ direction
        approach = np.where(np.abs(approach) < 1e-9, 1e-9, approach)
        distance = (self.limits[:, None] - self.normals @ (starts - self.centre).T) / approach[:, None]
        entries = distance[approach < 0]
        enter, leave = entries.max(axis=0), distance[approach > 0].min(axis=0)
        return np.where(enter < leave, enter, np.inf), self.normals[approach < 0][entries.argmax(axis=0)]


Solid = Ellipsoid | Polyhedron


def block(centre: Vector, half_size: Vector, paint: Paint = OWN) -> Polyhedron:
    return Polyhedron(centre, np.concatenate([np.eye(3), -np.eye(3)]), np.tile(half_size, 2), paint)


def column(
    foot: Vector, height: float, radius: float, top_radius: float | None = None, paint: Paint = OWN, sides: int = 32
) -> Polyhedron:
    """An upright prism, or with `top_radius` a cone."""
    angle = 2 * np.pi * np.arange(sides) / sides
    taper = 0.0 if top_radius is None else (radius - top_radius) / height
    flanks = np.stack([np.sin(angle), np.full(sides, taper), np.cos(angle)], axis=1)
    normals = np.concatenate([flanks, [[0, 1, 0], [0, -1, 0]]])
    return Polyhedron(foot, normals, np.append(np.full(sides, radius), [height, 0]), paint)


def photograph(
    solids: Sequence[Solid], colour: Vector, x: np.ndarray, y: np.ndarray, turn: float, tilt: float
) -> tuple[Float[np.ndarray, "height width 3"], Bool[np.ndarray, "height width"]]:
    """RGB and coverage at columns `x` and rows `y`, from `tilt` above, with the model turned to the viewer's left."""
    right = np.array([np.cos(turn), 0, -np.sin(turn)])
    back = np.array([np.sin(turn) * np.cos(tilt), np.sin(tilt), np.cos(turn) * np.cos(tilt)])
    up = np.cross(back, right)
    starts = (x[None, :, None] * right + y[:, None, None] * up).reshape(-1, 3)

    depth, normal, paint = np.full(len(starts), np.inf), np.ones_like(starts), np.zeros_like(starts)
    for solid in solids:
        distance, facing = solid.hit(starts, -back)
        nearer = distance < depth
        share, added = solid.paint
        depth[nearer], normal[nearer], paint[nearer] = (
            distance[nearer],
            facing[nearer],
            share * np.array(colour) + added,
        )

    normal = normal @ np.stack([right, up, back], axis=1) / np.linalg.norm(normal, axis=1, keepdims=True)
    lit = 0.42 + 0.64 * np.maximum(normal @ _TO_LIGHT, 0)
    glint = 80 * np.maximum(normal @ _TO_GLINT, 0) ** 40
    rgb = (paint * lit[:, None] + glint[:, None]).clip(0, 255)
    return rgb.reshape(len(y), len(x), 3), np.isfinite(depth).reshape(len(y), len(x))
