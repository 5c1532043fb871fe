"""Checks the gradients of a rollout and its last smooth frame against central finite differences, in float64.

A case counts as away from events if its two one-sided differences agree within 1%. That test never sees the gradient.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tyro

import jaxworld as jw
from measures.maps import load_maps, sample_poses
from published import plotting, read_experiment

CONFIG = read_experiment("gradients/finite_differences")
_PARAMS = (
    "movement/friction",
    "movement/thrust",
    "kinds/radius",
    "behaviour/speed",
    "weapons/attack/damage",
    "terrain/heights",
    "renderer/light",
    "renderer/textures",
)
_TOLERANCE = 0.01
_ROUNDING_ERROR = 1e-5  # of a finite difference


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/gradients/finite_differences.toml."""

    cases: int = CONFIG["cases"]
    seed: int = CONFIG["seed"]
    plot: Path | None = None


def loss(inputs: dict[str, Any], world: jw.World, state: jw.State, pixel_weights: jax.Array) -> jax.Array:
    """A scalar that depends on the entities' positions and health after a rollout, and on its last frame."""
    world = world.with_params({name: inputs[name] for name in _PARAMS})
    x, y, yaw = inputs["first pose"]
    states = jax.tree.map(lambda leaf: leaf[None], world.place(state, x=x, y=y, yaw=yaw))
    forward, strafe, turn = inputs["actions"][..., None]
    actions = jw.Action(forward=forward, strafe=strafe, turn=turn, attack=1.0)
    final_states, _ = jw.rollout(world, states, actions, state.key, steps=len(turn), auto_reset=False)
    final = jax.tree.map(lambda leaf: leaf[0], final_states)
    moved = jnp.sum(final.entities.position[:, :2] - state.entities.position[:, :2]) + final.entities.position[0, 2]
    return moved + jnp.sum(final.entities.health) + jnp.sum(world.render(final, smooth=True).rgb * pixel_weights)


def directional_derivatives(options: Options) -> dict[str, list[tuple[Any, Any, Any]]]:
    """Returns, for each input and case, the gradient and the forward and backward differences along one direction."""
    world = jw.make(CONFIG["world"], resolution=CONFIG["resolution"], float_textures=True)
    game, map_name = CONFIG["world"].split("/")
    (loaded,) = load_maps(game, [map_name])
    rng = np.random.default_rng(options.seed)
    state = world.reset(jax.random.key(0))
    evaluate = jax.jit(loss)
    value_and_grad = jax.jit(jax.value_and_grad(loss))
    step = CONFIG["step"]

    derivatives: dict[str, list[tuple[Any, Any, Any]]] = {}
    for pose in sample_poses(loaded, options.cases, rng):
        actions = rng.uniform(-0.5, 0.5, (3, 1)) + rng.uniform(-0.4, 0.4, (3, CONFIG["ticks"]))
        inputs = {"actions": actions, "first pose": pose[:3] + rng.uniform(-0.01, 0.01, 3)}
        inputs |= {name: np.asarray(world.params[name]) for name in _PARAMS}
        # Move off the kinks where two floors are level, and where a colour is clipped.
        inputs["terrain/heights"] = inputs["terrain/heights"] + rng.uniform(0, 0.01, inputs["terrain/heights"].shape)
        inputs["renderer/textures"] = 0.01 + 0.98 * inputs["renderer/textures"]
        arguments = (world, state, rng.normal(size=(*world.resolution, 3)))
        value, gradients = value_and_grad(inputs, *arguments)
        for name, point in inputs.items():
            direction = rng.normal(size=point.shape)
            forward = (evaluate(inputs | {name: point + step * direction}, *arguments) - value) / step
            backward = (value - evaluate(inputs | {name: point - step * direction}, *arguments)) / step
            derivatives.setdefault(name, []).append((np.sum(gradients[name] * direction), forward, backward))
    return derivatives


def main(options: Options) -> None:
    """Prints a row for each input."""
    jax.config.update("jax_enable_x64", True)
    derivatives = directional_derivatives(options)
    print("| input | at an event | zero in both | compared | within 1% | worst error |\n|", "--- |" * 6)
    with plotting(options.plot, 1) as (axes,):
        for name, cases in derivatives.items():
            analytic, forward, backward = np.array(cases).T
            central = (forward + backward) / 2
            is_smooth = np.abs(forward - backward) <= _TOLERANCE * np.abs(central) + _ROUNDING_ERROR
            is_zero = is_smooth & (np.abs(central) < _ROUNDING_ERROR) & (np.abs(analytic) < _ROUNDING_ERROR)
            compared = is_smooth & ~is_zero
            errors = np.abs(analytic - central)[compared] / np.maximum(np.abs(central[compared]), _ROUNDING_ERROR)
            counts = ((~is_smooth).sum(), is_zero.sum(), len(errors), (errors <= _TOLERANCE).sum())
            print(f"| {name} |", " | ".join(map(str, counts)), f"| {errors.max(initial=0):.1e} |")
            axes.semilogx(np.maximum(errors, 1e-12), [name] * len(errors), ".", color="C0", alpha=0.5)
        axes.axvline(_TOLERANCE, color="k", linestyle=":")
        axes.set(xlabel="relative error")


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
