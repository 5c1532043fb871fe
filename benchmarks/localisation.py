"""Recovers the camera's pose, or an entity's position, from one frame of ViZDoom, by descent from a wrong guess."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro
from jaxtyping import Array, Float

import jaxworld as jw
from fitting import Estimate, GaussNewton, blur
from jaxworld.record.random_starts import player_fits
from jaxworld.vizdoom.env import Pose
from jaxworld.worlds.catalogue import GAMES
from measures.frames import view_pairs
from measures.maps import LoadedMap, load_maps, sample_poses, state_at
from published import plotting, read_experiment

CONFIG = read_experiment("gradients/localisation")
_MAX_STEP = np.array([12.0, 12.0, np.radians(4)])  # of the optimiser, in x, y and yaw
_OUTLIER = 0.03  # of a colour from 0 to 1
_CANDIDATES = 64  # points in a call of `player_fits`, which so compiles once
_MAX_ATTEMPTS = 2000


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/gradients/localisation.toml."""

    game: str = CONFIG["game"]
    maps: int = CONFIG["maps"]
    views: int = CONFIG["views"]
    seed: int = CONFIG["seed"]
    plot: Path | None = None


def residuals(
    pose: Float[Array, "3"], world: jw.World, state: jw.State, slot: int, target: Array, sigma: Array
) -> Array:
    """Returns the blurred difference from the target frame, with the entity in `slot` at this x, y and yaw."""
    moved = world.place(state, x=pose[0], y=pose[1], yaw=pose[2], entity=slot)
    return blur(world.render(moved, smooth=True).rgb - target / 255, sigma)


def coarse_to_fine(
    optimiser: GaussNewton, loaded: LoadedMap, state: jw.State, slot: int, target: np.ndarray, guess: np.ndarray
) -> Estimate:
    """Descends once for each of the config's blurs, from where the last descent ended."""
    best = Estimate(np.inf, guess)
    for sigma in CONFIG["blurs"]:
        arguments = (loaded.world, state, slot, target, sigma)
        *_, best = optimiser.descend(best.x, arguments, CONFIG["iterations"], _MAX_STEP)
    return best


def with_restarts(
    optimiser: GaussNewton, loaded: LoadedMap, target: np.ndarray, guess: np.ndarray, best: Estimate
) -> Estimate:
    """Descends from points round the guess until the frames match. Only the loss chooses among the results."""
    for number in range(CONFIG["restarts"]):
        if best.loss <= CONFIG["matched"]:
            break
        bearing = 2 * np.pi * number / CONFIG["restarts"]
        start = (guess + 1.5 * _MAX_STEP * [np.cos(bearing), np.sin(bearing), (-1) ** number]).astype(np.float32)
        candidate = coarse_to_fine(optimiser, loaded, loaded.start, 0, target, start)
        if candidate.loss < best.loss:
            best = candidate
    return best


def wrong_guess(loaded: LoadedMap, truth: np.ndarray, turn: float, rng: np.random.Generator) -> np.ndarray | None:
    """Returns a pose at the config's offset from the true one, or None if the player fits nowhere at that distance."""
    bearings = rng.uniform(0, 2 * np.pi, _CANDIDATES)
    points = truth[:2] + CONFIG["offset"] * np.column_stack([np.cos(bearings), np.sin(bearings)])
    points = points[np.asarray(player_fits(loaded.world, loaded.start, points))]
    if not len(points):
        return None
    return np.array([*points[0], truth[2] + turn * rng.choice([-1, 1])], np.float32)


def camera_errors(
    optimiser: GaussNewton, loaded: LoadedMap, views: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yields each view's errors, `[2, 2]`: after one descent and after restarts, in map units and in degrees."""
    remaining = views
    for pose, _, view in view_pairs(loaded, sample_poses(loaded, 2 * views, rng)):
        truth = np.array(pose[:3])
        guess = wrong_guess(loaded, truth, np.radians(CONFIG["turn"]), rng)
        if guess is None:
            continue
        first = coarse_to_fine(optimiser, loaded, loaded.start, 0, view.rgb, guess)
        restarted = with_restarts(optimiser, loaded, view.rgb, guess, first)
        errors = (first.x - truth, restarted.x - truth)
        yield np.array([(np.hypot(dx, dy), abs(np.degrees(dyaw))) for dx, dy, dyaw in errors])
        remaining -= 1
        if not remaining:
            return


def entity_errors(optimiser: GaussNewton, loaded: LoadedMap, views: int, rng: np.random.Generator) -> Iterator[float]:
    """Yields each view's error in map units. The camera is known, and one of the map's standing things is misplaced."""
    entities = loaded.start.entities
    slots = np.flatnonzero(entities.active & ~loaded.world.kinds.hangs[entities.kind])[1:]
    problems = {}  # by the camera's x and y
    for slot in rng.choice(slots, _MAX_ATTEMPTS):
        truth = np.array([*entities.position[slot, :2], entities.yaw[slot]])
        yaw = rng.uniform(-np.pi, np.pi)
        distance = rng.uniform(*CONFIG["entity_range"])
        x, y = np.round(truth[:2] - distance * np.array([np.cos(yaw), np.sin(yaw)]))
        pose = Pose(x, y, yaw + rng.uniform(-0.4, 0.4))
        visible_pixels = np.sum(loaded.world.render(state_at(loaded, pose)).instance == entities.id[slot])
        fits = player_fits(loaded.world, loaded.start, np.full((_CANDIDATES, 2), (x, y)))[0]
        if fits and visible_pixels >= CONFIG["entity_pixels"]:
            guess = wrong_guess(loaded, truth, 0, rng)
            if guess is not None:
                problems[x, y] = (pose, int(slot), truth, guess)
        if len(problems) == views:
            break
    for pose, _, view in view_pairs(loaded, [pose for pose, *_ in problems.values()]):
        _, slot, truth, guess = problems[pose.x, pose.y]
        estimate = coarse_to_fine(optimiser, loaded, state_at(loaded, pose), slot, view.rgb, guess)
        yield np.hypot(*(estimate.x - truth)[:2])


def main(options: Options) -> None:
    """Prints how many cameras and entities are found, and the quartiles of the errors."""
    optimiser = GaussNewton(residuals, _OUTLIER)
    cameras: list[np.ndarray] = []
    entities: list[float] = []
    for number, loaded in enumerate(load_maps(options.game, GAMES[options.game][: options.maps])):
        cameras += camera_errors(optimiser, loaded, options.views, np.random.default_rng([options.seed, number, 0]))
        entities += entity_errors(optimiser, loaded, options.views, np.random.default_rng([options.seed, number, 1]))

    near = CONFIG["near"]
    aligned = CONFIG["aligned"]
    one_descent, restarted = np.moveaxis(np.array(cameras), 0, -1)
    for name, (units, degrees) in {"one descent": one_descent, "with restarts": restarted}.items():
        successes = np.sum((units <= near) & (degrees <= aligned))
        print(f"camera, {name}: {successes} of {len(units)} within {near} units and {aligned}°")
    print(f"entity: {np.sum(np.array(entities) <= near)} of {len(entities)} within {near} units")
    units, degrees = restarted
    for name, errors in {"camera, units": units, "camera, degrees": degrees, "entity, units": entities}.items():
        print(f"{name}: quartiles", *np.percentile(errors, (25, 50, 75)).round(3))

    with plotting(options.plot, 2) as (left, right):
        left.loglog(units, degrees, ".")
        left.plot(CONFIG["offset"], CONFIG["turn"], "kx", label="the guess")
        left.plot([units.min(), near, near], [aligned, aligned, degrees.min()], "k:", label="found")
        left.set(title="The camera", xlabel="error, units", ylabel="error, degrees")
        left.legend(frameon=False)
        right.ecdf(entities)
        right.axvline(near, color="k", linestyle=":")
        right.set(title="An entity", xscale="log", xlabel="error, units", ylabel="share of views")


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
