"""Descends from a wrong guess to the camera's pose, or to an entity's place, given one frame of ViZDoom."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro
from jaxtyping import Array, Float

import jaxworld as jw
from fitting import Best, Fit, blur
from jaxworld.record.players import fits_at
from jaxworld.vizdoom.maps import Pose
from jaxworld.worlds.catalogue import GAMES
from measures.frames import view_pairs
from measures.sites import Site, load_sites, stand, standing_poses
from published import plotting, read_published

PUBLISHED = read_published("gradients/localisation")
_STRIDE = np.array([12.0, 12.0, np.radians(4)])
_OUTLIER = 0.03  # of a colour from 0 to 1
_TRIES = 2000


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/gradients/localisation.toml."""

    game: str = PUBLISHED["game"]
    maps: int = PUBLISHED["maps"]
    views: int = PUBLISHED["views"]
    seed: int = PUBLISHED["seed"]
    plot: Path | None = None


def mismatch(pose: Float[Array, "3"], world: jw.World, state: jw.State, slot: int, real: Array, pixels: Array) -> Array:
    moved = world.place(state, x=pose[0], y=pose[1], yaw=pose[2], entity=slot)
    return blur(world.render(moved, smooth=True).rgb - real / 255, pixels)


def search(fit: Fit, site: Site, state: jw.State, slot: int, real: np.ndarray, guess: np.ndarray) -> Best:
    """One descent, from coarse to fine."""
    best = Best(np.inf, guess)
    for pixels in PUBLISHED["blurs"]:
        *_, best = fit.descend(best.x, (site.world, state, slot, real, pixels), PUBLISHED["iterations"], _STRIDE)
    return best


def search_again(fit: Fit, site: Site, real: np.ndarray, guess: np.ndarray, best: Best) -> Best:
    """While the frames still differ, descends from places round the guess. Only the loss chooses among them."""
    for number in range(PUBLISHED["restarts"]):
        if best.loss > PUBLISHED["matched"]:
            bearing = 2 * np.pi * number / PUBLISHED["restarts"]
            start = np.float32(guess + 1.5 * _STRIDE * [np.cos(bearing), np.sin(bearing), (-1) ** number])
            best = min(best, search(fit, site, site.start, 0, real, start), key=lambda found: found.loss)
    return best


def wrong_guess(site: Site, true: np.ndarray, turn: float, random: np.random.Generator) -> np.ndarray | None:
    """None if the player fits nowhere at that distance."""
    bearings = random.uniform(0, 2 * np.pi, 64)
    places = true[:2] + PUBLISHED["offset"] * np.column_stack([np.cos(bearings), np.sin(bearings)])
    places = places[np.asarray(fits_at(site.world, site.start, places))]
    return np.float32([*places[0], true[2] + turn * random.choice([-1, 1])]) if len(places) else None


def camera_errors(fit: Fit, site: Site, views: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Units and degrees, after one descent and after restarts."""
    for pose, _, real in view_pairs(site, standing_poses(site, 2 * views, random)):
        true = np.array(pose[:3])
        if views and (guess := wrong_guess(site, true, np.radians(PUBLISHED["turn"]), random)) is not None:
            first, views = search(fit, site, site.start, 0, real.rgb, guess), views - 1
            errors = (best.x - true for best in (first, search_again(fit, site, real.rgb, guess, first)))
            yield np.array([(np.hypot(*error[:2]), abs(np.degrees(error[2]))) for error in errors])


def entity_errors(fit: Fit, site: Site, views: int, random: np.random.Generator) -> Iterator[float]:
    """The camera is known, and one of the map's standing things is misplaced."""
    entities, chosen = site.start.entities, {}
    things = np.flatnonzero(entities.active & ~site.world.kinds.hangs[entities.kind])[1:]
    for slot in random.choice(things, _TRIES):
        true = np.array([*entities.position[slot, :2], entities.yaw[slot]])
        yaw, distance = random.uniform(-np.pi, np.pi), random.uniform(*PUBLISHED["entity_range"])
        x, y = np.round(true[:2] - distance * np.array([np.cos(yaw), np.sin(yaw)]))
        pose = Pose(x, y, yaw + random.uniform(-0.4, 0.4))
        shown = np.sum(site.world.render(stand(site, pose)).instance == entities.id[slot])
        stands = fits_at(site.world, site.start, np.full((64, 2), (x, y)))[0]
        if stands and shown >= PUBLISHED["entity_pixels"] and (guess := wrong_guess(site, true, 0, random)) is not None:
            chosen[x, y] = pose, int(slot), true, guess
        if len(chosen) == views:
            break
    for pose, _, real in view_pairs(site, [pose for pose, *_ in chosen.values()]):
        _, slot, true, guess = chosen[pose.x, pose.y]
        yield np.hypot(*(search(fit, site, stand(site, pose), slot, real.rgb, guess).x - true)[:2])


def main(options: Options) -> None:
    fit, cameras, things = Fit(mismatch, _OUTLIER), [], []
    for number, site in enumerate(load_sites(options.game, GAMES[options.game][: options.maps])):
        cameras += camera_errors(fit, site, options.views, np.random.default_rng([options.seed, number, 0]))
        things += entity_errors(fit, site, options.views, np.random.default_rng([options.seed, number, 1]))
    near, aligned = PUBLISHED["near"], PUBLISHED["aligned"]
    for name, (units, degrees) in zip(("one descent", "with restarts"), np.moveaxis(cameras, 0, -1), strict=True):
        found = np.sum((units <= near) & (degrees <= aligned))
        print(f"camera, {name}: {found} of {len(units)} within {near} units and {aligned}°")
    print(f"entity: {np.sum(np.array(things) <= near)} of {len(things)} within {near} units")
    for name, errors in {"camera, units": units, "camera, degrees": degrees, "entity, units": things}.items():
        print(f"{name}: quartiles", *np.percentile(errors, (25, 50, 75)).round(3))
    with plotting(options.plot, 2) as (left, right):
        left.loglog(units, degrees, ".")
        left.plot(PUBLISHED["offset"], PUBLISHED["turn"], "kx", label="the guess")
        left.plot([units.min(), near, near], [aligned, aligned, degrees.min()], "k:", label="found")
        left.set(title="The camera", xlabel="error, units", ylabel="error, degrees")
        left.legend(frameon=False)
        right.ecdf(things)
        right.axvline(near, color="k", linestyle=":")
        right.set(title="An entity", xscale="log", xlabel="error, units", ylabel="share of views")


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
