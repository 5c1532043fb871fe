"""System identification: recovers ViZDoom's friction and thrust from its trajectories, and from its frames alone.

Both searches start from wrong values. They know the keys, and that each walk begins at the map's start.
"""

from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from jaxtyping import Array, Bool, Float

import jaxworld as jw
from fitting import GaussNewton, blur
from jaxworld.core.action import action_from_buttons
from measures.maps import LoadedMap, load_maps
from measures.vizdoom_maps import KEYS, open_walker
from measures.walks import random_keys
from published import plotting, read_experiment

CONFIG = read_experiment("gradients/identification")
_PARAMS = ("movement/friction", "movement/thrust")
_TRUE_VALUES = np.array([0.90625, 0.78125])
_MAX_STEP = np.array([0.05, 0.2])  # of the optimiser
_STEPS = max(steps for steps, _ in CONFIG["stages"])


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/gradients/identification.toml."""

    game: str = CONFIG["game"]
    maps: tuple[str, ...] = tuple(CONFIG["maps"])
    seed: int = CONFIG["seed"]
    plot: Path | None = None


def record_walks(
    loaded: LoadedMap, rng: np.random.Generator
) -> tuple[Bool[np.ndarray, "steps walks keys"], dict[str, Array]]:
    """Returns random keys, and ViZDoom's "trajectories" and "frames" after each step."""
    pressed = np.stack([random_keys(rng, 8 * _STEPS, running=False)[::8] for _ in range(CONFIG["walks"])], axis=1)
    pressed[..., [KEYS.index("move_left"), KEYS.index("move_right")]] = False  # strafing has another thrust
    pressed[:2, 0] = np.array(KEYS) == "move_forward"  # so that something moves
    positions = np.zeros((*pressed.shape[:2], 2))
    frames = np.zeros((*pressed.shape[:2], *loaded.world.resolution, 3))
    with open_walker(loaded.wad, loaded.map.name) as walker:
        for walk in range(pressed.shape[1]):
            walker.restart()
            for step, keys in enumerate(pressed[:, walk]):
                positions[step, walk] = walker.play(np.tile(keys, (CONFIG["repeat"], 1))).position[-1, :2]
                frames[step, walk] = walker.game.get_state().screen_buffer / 255
    return pressed, {"trajectories": jnp.asarray(positions), "frames": jnp.asarray(frames)}


def _position(world: jw.World, state: jw.State) -> Float[Array, "2"]:
    return state.entities.position[0, :2]


def _frame(world: jw.World, state: jw.State) -> Float[Array, "height width 3"]:
    return world.render(state, smooth=True).rgb


def residuals(
    values: Array, world: jw.World, start: jw.State, pressed: Array, target: Array, steps: int, sigma: float
) -> Array:
    """Returns the errors of the first `steps` steps under these parameters. Frames are blurred by `sigma` pixels."""
    world = world.with_params(dict(zip(_PARAMS, values, strict=True)))
    states = jax.vmap(lambda _: start)(jnp.arange(pressed.shape[1]))
    uses_frames = target.ndim == 5
    _, predicted = jw.rollout(
        world,
        states,
        action_from_buttons(KEYS, pressed),
        start.key,
        steps=_STEPS,
        repeat=CONFIG["repeat"],
        auto_reset=False,
        record=_frame if uses_frames else _position,
    )
    errors = predicted - target
    if uses_frames:
        errors = jnp.vectorize(lambda image: blur(image, sigma), signature="(h,w,c)->(c,h,w)")(errors)
    return errors.reshape(_STEPS, -1) * (jnp.arange(_STEPS) < steps)[:, None]


def main(options: Options) -> None:
    """Prints a row for each map and source of data."""
    optimisers = {"trajectories": GaussNewton(residuals, outlier=2.0), "frames": GaussNewton(residuals, outlier=0.03)}
    print("| map | from | first friction, thrust | found | errors |\n|", "--- |" * 5)
    with plotting(options.plot, len(optimisers)) as panels:
        for number, loaded in enumerate(load_maps(options.game, options.maps)):
            pressed, targets = record_walks(loaded, np.random.default_rng([options.seed, number]))
            for (source, optimiser), axes in zip(optimisers.items(), panels, strict=True):
                history = [np.array(CONFIG["first_values"][number], np.float32)]
                for steps, sigma in CONFIG["stages"]:
                    arguments = (loaded.world, loaded.start, pressed, targets[source], steps, sigma)
                    estimates = optimiser.descend(history[-1], arguments, CONFIG["iterations"], _MAX_STEP)
                    history += [estimate.x for estimate in estimates]
                errors = np.abs(np.array(history) / _TRUE_VALUES - 1)
                cells = (
                    "{:g}, {:g}".format(*history[0]),
                    "{:.5f}, {:.5f}".format(*history[-1]),
                    "{:.3%}, {:.3%}".format(*errors[-1]),
                )
                print(f"| {loaded.map.name} | {source} |", " | ".join(cells), "|", flush=True)
                axes.semilogy(100 * errors.max(axis=1), label=loaded.map.name)
                axes.set(title=f"From {source}", xlabel="iteration", ylabel="the larger error, %")
        panels[0].legend(frameon=False, fontsize=8)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
