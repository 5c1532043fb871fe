"""The simulated ticks that it takes to reach goals among walls: with gradients, and by sampling.

A tick counts once, whether or not it is differentiated. gradient_cost.py says what a backward pass adds.
"""

import functools
import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tyro

import jaxworld as jw
import planners
import policy_learners
from published import EXPERIMENTS, plotting, read_published

PUBLISHED = read_published("gradients/control")
PLANNING, POLICY = PUBLISHED["planning"], PUBLISHED["policy"]
_WORLDS = EXPERIMENTS / "gradients"
_CHECK_GROWTH = 1.1  # in ticks, between two checks of a policy


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/gradients/control.toml."""

    trials: int = PUBLISHED["trials"]
    seed: int = PUBLISHED["seed"]
    plot: Path | None = None


def problems(world: jw.World, seed: int, count: int) -> jw.State:
    return jax.vmap(world.reset)(jax.random.split(jax.random.fold_in(jax.random.key(seed), 2**31), count))


def tune(space: dict[str, list[Any]], trials: int, ticks_of: Callable[..., np.ndarray], budget: int) -> dict[str, Any]:
    """The random trial with the least geometric mean of ticks. A failure counts as twice the budget."""
    random = np.random.default_rng(PUBLISHED["tuning_seed"])
    tried = [{name: values[random.integers(len(values))] for name, values in space.items()} for _ in range(trials)]
    return min(tried, key=lambda settings: np.log(np.minimum(ticks_of(**settings), 2 * budget)).mean())


def plan(name: str, measure: str, method: str, options: Options) -> tuple[dict[str, Any], np.ndarray]:
    """The tuned settings, and the ticks for each problem."""
    world, rollout = jw.make(_WORLDS / f"{name}.toml"), PLANNING["steps"] * PLANNING["repeat"]

    def on(seed: int, count: int) -> Callable[..., np.ndarray]:
        given = planners.Problems.of(world, problems(world, seed, count), measure)
        return lambda **settings: rollout * getattr(planners, method)(given, seed, **settings)

    tuning = on(PUBLISHED["tuning_seed"], PLANNING["tuning_problems"])
    settings = tune(PLANNING[method], options.trials, tuning, rollout * PLANNING["budget"])
    return settings, on(options.seed, PLANNING["problems"])(**settings)


@functools.cache
def ticks_to_marks(method: str, seed: int, settings: str) -> dict[float, int]:
    """The checks are not counted."""
    source, reached, checked = _WORLDS / f"{POLICY['world']}.toml", {}, 0
    world = jw.make(source)
    states = problems(world, seed, POLICY["episodes"])
    length = {"steps": math.ceil(world.params["outcome/timeout"] / POLICY["repeat"]), "repeat": POLICY["repeat"]}
    for ticks, policy in getattr(policy_learners, method)(source, seed, **json.loads(settings)):
        if ticks > POLICY["budget"] or len(reached) == len(POLICY["marks"]):
            break
        if ticks >= checked * _CHECK_GROWTH:
            checked, (last, _) = ticks, jw.rollout(world, states, policy, states.key[0], auto_reset=False, **length)
            reached = {mark: ticks for mark in POLICY["marks"] if last.terminated.mean() >= mark} | reached
    return reached


def learn(mark: float, method: str, options: Options) -> tuple[dict[str, Any], np.ndarray]:
    """The tuned settings, and each seed's ticks to the mark."""

    def on(first: int, count: int) -> Callable[..., np.ndarray]:
        seeds = range(first, first + count)
        return lambda **own: np.array(
            [ticks_to_marks(method, seed, json.dumps(own)).get(mark, np.inf) for seed in seeds]
        )

    settings = tune(POLICY[method], options.trials, on(PUBLISHED["tuning_seed"], 1), POLICY["budget"])
    return settings, on(options.seed, POLICY["seeds"])(**settings)


def main(options: Options) -> None:
    plans = {", ".join(contest): functools.partial(plan, *contest) for contest in PLANNING["contests"]}
    policies = {f"{mark:.0%} of goals": functools.partial(learn, mark) for mark in POLICY["marks"]}
    print("| contest | method | ticks: lower quartile, median, upper | solved | settings |\n|", "--- |" * 5)
    with plotting(options.plot, 2) as (left, right):
        for axes, contests, methods in ((left, plans, ("gradient", "cem")), (right, policies, ("shac", "ppo"))):
            for (title, contest), style in zip(contests.items(), ("-", "--", ":"), strict=False):
                for method, colour in zip(methods, ("C0", "C1"), strict=True):
                    settings, ticks = contest(method, options)
                    quartiles = ", ".join(f"{q:,.0f}" for q in np.percentile(ticks, (25, 50, 75), method="nearest"))
                    solved = np.sort(ticks[np.isfinite(ticks)])
                    print(
                        f"| {title} | {method} | {quartiles} | {len(solved)} of {len(ticks)} | {settings} |", flush=True
                    )
                    shares = np.arange(len(solved) + 1) / len(ticks)
                    axes.step(
                        np.r_[ticks.min(), solved],
                        shares,
                        style,
                        color=colour,
                        where="post",
                        label=f"{method}: {title}",
                    )
            axes.set(xscale="log", xlabel="simulated ticks", ylim=(0, 1.03))
            axes.legend(frameon=False, fontsize=8)
        left.set(title="Plans", ylabel="share of problems solved")
        right.set(title="Policies", ylabel="share of seeds at the mark")


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
