"""Recovers ViZDoom's friction and thrust from wrong first values: by its trajectories, and by its frames alone.

Both searches know the keys, and that each walk begins at the map's start.
"""

from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from jaxtyping import Array, Bool, Float

import jaxworld as jw
from fitting import Fit, blur
from jaxworld.core.action import press
from jaxworld.vizdoom.maps import KEYS, open_walker
from measures.sites import Site, load_sites
from measures.walks import random_keys
from published import plotting, read_published

PUBLISHED = read_published("gradients/identification")
NAMES, TRUE = ("movement/friction", "movement/thrust"), np.array([0.90625, 0.78125])
_STEPS = max(steps for steps, _ in PUBLISHED["stages"])
_STRIDE = np.array([0.05, 0.2])


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/gradients/identification.toml."""

    game: str = PUBLISHED["game"]
    maps: tuple[str, ...] = tuple(PUBLISHED["maps"])
    seed: int = PUBLISHED["seed"]
    plot: Path | None = None


def record(site: Site, random: np.random.Generator) -> tuple[Bool[np.ndarray, "steps walks keys"], dict[str, Array]]:
    """The keys, and the engine's positions and frames after each step. No key strafes, which has another thrust."""
    held = np.stack([random_keys(random, 8 * _STEPS, running=False)[::8] for _ in range(PUBLISHED["walks"])], axis=1)
    held[..., [KEYS.index("move_left"), KEYS.index("move_right")]] = False
    held[:2, 0] = np.array(KEYS) == "move_forward"  # so that something moves
    positions, frames = np.zeros((*held.shape[:2], 2)), np.zeros((*held.shape[:2], *site.world.resolution, 3))
    with open_walker(site.wad, site.map.name) as walker:
        for walk in range(held.shape[1]):
            walker.restart()
            for step, keys in enumerate(held[:, walk]):
                positions[step, walk] = walker.play(np.tile(keys, (PUBLISHED["repeat"], 1))).position[-1, :2]
                frames[step, walk] = walker.game.get_state().screen_buffer / 255
    return held, {"trajectories": jnp.asarray(positions), "frames": jnp.asarray(frames)}


def position(world: jw.World, state: jw.State) -> Float[Array, "2"]:
    return state.entities.position[0, :2]


def frame(world: jw.World, state: jw.State) -> Float[Array, "height width 3"]:
    return world.render(state, smooth=True).rgb


def mismatch(
    values: Array, world: jw.World, start: jw.State, held: Array, real: Array, steps: int, pixels: float
) -> Array:
    world = world.with_params(dict(zip(NAMES, values, strict=True)))
    states = jax.vmap(lambda _: start)(jnp.arange(held.shape[1]))
    look, repeat = frame if real.ndim == 5 else position, PUBLISHED["repeat"]
    _, ours = jw.rollout(
        world, states, press(KEYS, held), start.key, steps=_STEPS, repeat=repeat, auto_reset=False, record=look
    )
    errors = (
        jnp.vectorize(lambda image: blur(image, pixels), signature="(h,w,c)->(c,h,w)")(ours - real)
        if look is frame
        else ours - real
    )
    return errors.reshape(_STEPS, -1) * (jnp.arange(_STEPS) < steps)[:, None]


def main(options: Options) -> None:
    fits = {"trajectories": Fit(mismatch, outlier=2.0), "frames": Fit(mismatch, outlier=0.03)}
    print("| map | from | first friction, thrust | found | errors |\n|", "--- |" * 5)
    with plotting(options.plot, len(fits)) as panels:
        for number, site in enumerate(load_sites(options.game, options.maps)):
            held, seen = record(site, np.random.default_rng([options.seed, number]))
            for (source, fit), axes in zip(fits.items(), panels, strict=True):
                path = [np.float32(PUBLISHED["first_values"][number])]
                for stage in PUBLISHED["stages"]:
                    given = site.world, site.start, held, seen[source], *stage
                    path += [best.x for best in fit.descend(path[-1], given, PUBLISHED["iterations"], _STRIDE)]
                errors = np.abs(np.array(path) / TRUE - 1)
                cells = (
                    "{:g}, {:g}".format(*path[0]),
                    "{:.5f}, {:.5f}".format(*path[-1]),
                    "{:.3%}, {:.3%}".format(*errors[-1]),
                )
                print(f"| {site.map.name} | {source} |", " | ".join(cells), "|", flush=True)
                axes.semilogy(100 * errors.max(axis=1), label=site.map.name)
                axes.set(title=f"From {source}", xlabel="iteration", ylabel="the larger error, %")
        panels[0].legend(frameon=False, fontsize=8)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
