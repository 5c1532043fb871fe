"""Gradients of a rollout and its last smooth frame against central finite differences, in float64.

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
from measures.sites import load_sites, standing_poses
from published import plotting, read_published

PUBLISHED = read_published("gradients/finite_differences")
_PARAMS = (
    *("movement/friction", "movement/thrust", "kinds/radius", "behaviour/speed", "weapons/attack/damage"),
    *("terrain/heights", "renderer/light", "renderer/textures"),
)
_TOLERANCE, _NOISE = 0.01, 1e-5  # the second is the rounding error of a difference


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/gradients/finite_differences.toml."""

    cases: int = PUBLISHED["cases"]
    seed: int = PUBLISHED["seed"]
    plot: Path | None = None


def loss(inputs: dict[str, Any], world: jw.World, state: jw.State, weights: jax.Array) -> jax.Array:
    world = world.with_params({name: inputs[name] for name in _PARAMS})
    x, y, yaw = inputs["first pose"]
    states = jax.tree.map(lambda field: field[None], world.place(state, x=x, y=y, yaw=yaw))
    forward, strafe, turn = inputs["actions"][..., None]
    action = jw.Action(forward=forward, strafe=strafe, turn=turn, attack=1.0)
    last = jax.tree.map(
        lambda field: field[0], jw.rollout(world, states, action, state.key, steps=len(turn), auto_reset=False)[0]
    )
    moved = jnp.sum(last.entities.position[:, :2] - state.entities.position[:, :2]) + last.entities.position[0, 2]
    return moved + jnp.sum(last.entities.health) + jnp.sum(world.render(last, smooth=True).rgb * weights)


def main(options: Options) -> None:
    jax.config.update("jax_enable_x64", True)
    world = jw.make(PUBLISHED["world"], resolution=PUBLISHED["resolution"], float_textures=True)
    game, name = PUBLISHED["world"].split("/")
    (site,), random = load_sites(game, [name]), np.random.default_rng(options.seed)
    state, value, gradient = world.reset(jax.random.key(0)), jax.jit(loss), jax.jit(jax.value_and_grad(loss))
    rows: dict[str, list[tuple[float, float, float]]] = {}
    for pose in standing_poses(site, options.cases, random):
        actions = random.uniform(-0.5, 0.5, (3, 1)) + random.uniform(-0.4, 0.4, (3, PUBLISHED["ticks"]))
        inputs = {"actions": actions, "first pose": pose[:3] + random.uniform(-0.01, 0.01, 3)}
        inputs |= {name: np.asarray(world.params[name]) for name in _PARAMS}
        # Off the kinks where two floors are level, and where a colour is clipped.
        inputs["terrain/heights"] = inputs["terrain/heights"] + random.uniform(0, 0.01, inputs["terrain/heights"].shape)
        inputs["renderer/textures"] = 0.01 + 0.98 * inputs["renderer/textures"]
        given = world, state, random.normal(size=(*world.resolution, 3))
        here, slopes = gradient(inputs, *given)
        for name, at in inputs.items():
            direction, step = random.normal(size=at.shape), PUBLISHED["step"]
            ahead, behind = (value(inputs | {name: at + sign * step * direction}, *given) for sign in (1, -1))
            rows.setdefault(name, []).append(
                (np.sum(slopes[name] * direction), (ahead - here) / step, (here - behind) / step)
            )

    print("| input | at an event | zero in both | compared | within 1% | worst error |\n|", "--- |" * 6)
    with plotting(options.plot, 1) as (axes,):
        for name, figures in rows.items():
            exact, onward, backward = np.array(figures).T
            central = (onward + backward) / 2
            smooth = np.abs(onward - backward) <= _TOLERANCE * np.abs(central) + _NOISE
            zero = smooth & (np.abs(central) < _NOISE) & (np.abs(exact) < _NOISE)
            errors = np.abs(exact - central)[smooth & ~zero] / np.maximum(np.abs(central[smooth & ~zero]), _NOISE)
            counts = (~smooth).sum(), zero.sum(), len(errors), (errors <= _TOLERANCE).sum()
            print(f"| {name} |", " | ".join(map(str, counts)), f"| {errors.max(initial=0):.1e} |")
            axes.semilogx(np.maximum(errors, 1e-12), [name] * len(errors), ".", color="C0", alpha=0.5)
        axes.axvline(_TOLERANCE, color="k", linestyle=":")
        axes.set(xlabel="relative error")


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
