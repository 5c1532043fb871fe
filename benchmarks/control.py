"""The simulated ticks that it takes to reach goals among walls: with gradients, and by sampling.

A tick counts once, whether or not it is differentiated. gradient_cost.py says what a backward pass adds.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import planners
import policy_learners
import tyro
from published import EXPERIMENTS, plotting, read_published

import jaxworld as jw

PUBLISHED = read_published("gradients/control")
PLANNING, POLICY = PUBLISHED["planning"], PUBLISHED["policy"]
_TUNING_PROBLEMS = 32
_CHECK_GROWTH = 1.1  # in ticks, between two checks of a policy


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/gradients/control.toml."""

    worlds: tuple[str, ...] = tuple(PUBLISHED["worlds"])
    trials: int = PUBLISHED["trials"]
    seed: int = PUBLISHED["seed"]
    only: str = ""
    """Only the contests with this in their title."""
    plot: Path | None = None


def problems(world: jw.World, seed: int, count: int) -> jw.State:
    return jax.vmap(world.reset)(jax.random.split(jax.random.fold_in(jax.random.key(seed), 2**31), count))


def tune(space: dict[str, list[Any]], trials: int, ticks_of: Callable[..., np.ndarray], budget: int) -> dict[str, Any]:
    """The random trial with the least geometric mean of ticks. A failure counts as twice the budget."""
    random = np.random.default_rng(PUBLISHED["tuning_seed"])
    tried = [{name: values[random.integers(len(values))] for name, values in space.items()} for _ in range(trials)]
    return min(tried, key=lambda settings: np.log(np.minimum(ticks_of(**settings), 2 * budget)).mean())


def plan(source: Path, method: str, options: Options, measure: str) -> tuple[dict[str, Any], np.ndarray]:
    """The tuned settings, and the ticks for each problem."""
    world, rollout = jw.make(source), PLANNING["steps"] * PLANNING["repeat"]

    def on(seed: int, count: int) -> Callable[..., np.ndarray]:
        given = planners.Problems.of(world, problems(world, seed, count), measure)
        return lambda **settings: rollout * getattr(planners, method)(given, seed, **settings)

    tuning = on(PUBLISHED["tuning_seed"], _TUNING_PROBLEMS)
    settings = tune(PLANNING[method], options.trials, tuning, rollout * PLANNING["budget"])
    return settings, on(options.seed, PLANNING["problems"])(**settings)


def learn(source: Path, method: str, options: Options) -> tuple[dict[str, Any], np.ndarray]:
    """The tuned settings, and each seed's ticks to the mark. The checks are not counted."""
    world = jw.make(source)
    steps = math.ceil(world.params["outcome/timeout"] / POLICY["repeat"])

    def to_mark(seed: int, settings: dict[str, Any]) -> float:
        states, checked = problems(world, seed, POLICY["episodes"]), 0
        for ticks, policy in getattr(policy_learners, method)(source, seed, **settings):
            if ticks > POLICY["budget"]:
                break
            if ticks >= checked * _CHECK_GROWTH:
                checked, key = ticks, states.key[0]
                last, _ = jw.rollout(world, states, policy, key, steps=steps, repeat=POLICY["repeat"], auto_reset=False)
                if last.terminated.mean() >= POLICY["mark"]:
                    return ticks
        return math.inf

    def on(first: int, count: int) -> Callable[..., np.ndarray]:
        return lambda **settings: np.array([to_mark(seed, settings) for seed in range(first, first + count)])

    settings = tune(POLICY[method], options.trials, on(PUBLISHED["tuning_seed"], 1), POLICY["budget"])
    return settings, on(options.seed, POLICY["seeds"])(**settings)


CONTESTS = {
    "plans, distance round walls": (functools.partial(plan, measure="round walls"), "gradient", "cem"),
    "plans, straight distance": (functools.partial(plan, measure="straight"), "gradient", "cem"),
    "policies": (learn, "shac", "ppo"),
}


def main(options: Options) -> None:
    print("| contest | world | method | ticks: lower quartile, median, upper | solved | settings |\n|", "--- |" * 6)
    chosen = [title for title in CONTESTS if options.only in title]
    with plotting(options.plot, len(chosen)) as panels:
        for title, axes in zip(chosen, panels, strict=True):
            contest, *methods = CONTESTS[title]
            for name, style in zip(options.worlds, ("-", "--", ":"), strict=False):
                for method, colour in zip(methods, ("C0", "C1"), strict=True):
                    settings, ticks = contest(EXPERIMENTS / "gradients" / name, method, options)
                    quartiles = ", ".join(f"{q:,.0f}" for q in np.percentile(ticks, (25, 50, 75), method="nearest"))
                    solved, world = np.sort(ticks[np.isfinite(ticks)]), Path(name).stem
                    cells = title, world, method, quartiles, f"{len(solved)} of {len(ticks)}", str(settings)
                    print("|", " | ".join(cells), "|", flush=True)
                    shares = np.arange(1, len(solved) + 1) / len(ticks)
                    axes.step(solved, shares, style, color=colour, where="post", label=f"{method}, {world}")
            axes.set(
                title=title.capitalize(), xscale="log", xlabel="simulated ticks", ylabel="share solved", ylim=(0, 1.03)
            )
            axes.legend(frameon=False, fontsize=8)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
