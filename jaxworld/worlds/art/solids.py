"""A small orthographic ray tracer for the convex solids from which generated sprites are modelled.

In a model, x points to the right, y up, and z towards a viewer who stands in front of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

Vector = tuple[float, float, float]
# Each ray's distance, which is infinite for a miss, and the surface's normal there, of any length.
Intersections = tuple[Float[np.ndarray, " rays"], Float[np.ndarray, "rays 3"]]

# Blinn-Phong lighting. The directions are in the viewer's frame, so that every view is lit alike.
_LIGHT_DIRECTION = np.array([-0.48, 0.6, 0.64])
_HALF_VECTOR = np.array([-0.265, 0.331, 0.906])  # halfway between the light and the viewer
_AMBIENT = 0.42
_DIFFUSE = 0.64
_SPECULAR = 80  # of 255
_SHININESS = 40


class Material(NamedTuple):
    """A solid's colour: the sprite's base colour times `gain`, plus `offset`."""

    gain: float
    offset: Vector  # RGB, in which 255 is full brightness


_BASE_MATERIAL = Material(1.0, (0, 0, 0))


@dataclass(frozen=True)
class Ellipsoid:
    """An ellipsoid whose axes are the model's."""

    centre: Vector
    radii: Vector
    material: Material = _BASE_MATERIAL

    def intersect(self, origins: Float[np.ndarray, "rays 3"], direction: Float[np.ndarray, " 3"]) -> Intersections:
        """Finds where parallel rays enter the solid."""
        # In these coordinates the ellipsoid is the unit sphere.
        origins = (origins - self.centre) / self.radii
        direction = direction / self.radii
        closest_approach = -(origins @ direction) / (direction @ direction)
        half_chord_squared = 1 - ((origins + closest_approach[:, None] * direction) ** 2).sum(axis=1)
        distance = closest_approach - np.sqrt(np.maximum(half_chord_squared, 0) / (direction @ direction))
        normal = (origins + distance[:, None] * direction) / self.radii
        return np.where(half_chord_squared > 0, distance, np.inf), normal


@dataclass(frozen=True)
class Polyhedron:
    """A convex polyhedron: the points p with `normals @ (p - centre) <= offsets`."""

    centre: Vector
    normals: Float[np.ndarray, "faces 3"]
    offsets: Float[np.ndarray, " faces"]
    material: Material = _BASE_MATERIAL

    def intersect(self, origins: Float[np.ndarray, "rays 3"], direction: Float[np.ndarray, " 3"]) -> Intersections:
        """Finds where parallel rays enter the solid."""
        slope = self.normals @ direction
        slope = np.where(np.abs(slope) < 1e-9, 1e-9, slope)
        plane_distances = (self.offsets[:, None] - self.normals @ (origins - self.centre).T) / slope[:, None]
        front_distances = plane_distances[slope < 0]
        enter = front_distances.max(axis=0)
        leave = plane_distances[slope > 0].min(axis=0)
        normal = self.normals[slope < 0][front_distances.argmax(axis=0)]
        return np.where(enter < leave, enter, np.inf), normal


Solid = Ellipsoid | Polyhedron


def box(centre: Vector, half_size: Vector, material: Material = _BASE_MATERIAL) -> Polyhedron:
    """Returns a box whose axes are the model's."""
    return Polyhedron(centre, np.concatenate([np.eye(3), -np.eye(3)]), np.tile(half_size, 2), material)


def prism(
    base: Vector,
    height: float,
    radius: float,
    top_radius: float | None = None,
    material: Material = _BASE_MATERIAL,
    sides: int = 32,
) -> Polyhedron:
    """Returns an upright prism that stands on the point `base`. With a `top_radius` it tapers, like a cone."""
    angle = 2 * np.pi * np.arange(sides) / sides
    taper = 0.0 if top_radius is None else (radius - top_radius) / height
    side_normals = np.stack([np.sin(angle), np.full(sides, taper), np.cos(angle)], axis=1)
    normals = np.concatenate([side_normals, [[0, 1, 0], [0, -1, 0]]])
    return Polyhedron(base, normals, np.append(np.full(sides, radius), [height, 0]), material)


def ray_trace(
    solids: Sequence[Solid],
    base_colour: Vector,
    x: Float[np.ndarray, " width"],
    y: Float[np.ndarray, " height"],
    yaw: float,
    pitch: float,
) -> tuple[Float[np.ndarray, "height width 3"], Bool[np.ndarray, "height width"]]:
    """Renders a model. Returns RGB from 0 to 255, and which pixels the model covers.

    Args:
        x: The position of each column in the image plane, in the model's units.
        y: The position of each row.
        yaw: Radians by which the model is turned to the viewer's left.
        pitch: Radians by which the viewer looks down on it.
    """
    right = np.array([np.cos(yaw), 0, -np.sin(yaw)])
    to_viewer = np.array([np.sin(yaw) * np.cos(pitch), np.sin(pitch), np.cos(yaw) * np.cos(pitch)])
    up = np.cross(to_viewer, right)
    origins = (x[None, :, None] * right + y[:, None, None] * up).reshape(-1, 3)

    depth = np.full(len(origins), np.inf)
    normal = np.ones_like(origins)
    albedo = np.zeros_like(origins)
    for solid in solids:
        distance, solid_normal = solid.intersect(origins, -to_viewer)
        nearer = distance < depth
        depth[nearer] = distance[nearer]
        normal[nearer] = solid_normal[nearer]
        albedo[nearer] = solid.material.gain * np.array(base_colour) + solid.material.offset

    view_normal = normal @ np.stack([right, up, to_viewer], axis=1) / np.linalg.norm(normal, axis=1, keepdims=True)
    light = _AMBIENT + _DIFFUSE * np.maximum(view_normal @ _LIGHT_DIRECTION, 0)
    highlight = _SPECULAR * np.maximum(view_normal @ _HALF_VECTOR, 0) ** _SHININESS
    rgb = (albedo * light[:, None] + highlight[:, None]).clip(0, 255)
    return rgb.reshape(len(y), len(x), 3), np.isfinite(depth).reshape(len(y), len(x))
