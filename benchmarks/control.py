"""Counts the simulated ticks that it takes to reach goals among walls: with gradients, and by sampling.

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
from published import EXPERIMENTS, plotting, read_experiment

CONFIG = read_experiment("gradients/control")
PLANNING = CONFIG["planning"]
POLICY = CONFIG["policy"]
_WORLDS = EXPERIMENTS / "gradients"
_EVALUATION_GROWTH = 1.1  # the factor by which the ticks grow between two evaluations of a policy

Hyperparameters = dict[str, Any]
Objective = Callable[..., np.ndarray]  # from hyperparameters, as keywords, to the ticks of each problem or seed


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/gradients/control.toml."""

    trials: int = CONFIG["trials"]
    seed: int = CONFIG["seed"]
    plot: Path | None = None


def sample_problems(world: jw.World, seed: int, count: int) -> jw.State:
    """Returns first states that differ from those of training with the same seed."""
    return jax.vmap(world.reset)(jax.random.split(jax.random.fold_in(jax.random.key(seed), 2**31), count))


def random_search(space: dict[str, list[Any]], trials: int, objective: Objective, budget: int) -> Hyperparameters:
    """Returns the trial with the least geometric mean of ticks. A failure counts as twice the budget."""
    rng = np.random.default_rng(CONFIG["tuning_seed"])
    candidates = [{name: values[rng.integers(len(values))] for name, values in space.items()} for _ in range(trials)]
    return min(candidates, key=lambda settings: np.log(np.minimum(objective(**settings), 2 * budget)).mean())


def run_planner(name: str, distance: str, method: str, options: Options) -> tuple[Hyperparameters, np.ndarray]:
    """Tunes a planner, and returns its settings and the ticks that it takes for each problem."""
    world = jw.make(_WORLDS / f"{name}.toml")
    rollout_ticks = PLANNING["steps"] * PLANNING["repeat"]

    def make_objective(seed: int, count: int) -> Objective:
        problems = planners.Problems.create(world, sample_problems(world, seed, count), distance)
        return lambda **settings: rollout_ticks * getattr(planners, method)(problems, seed, **settings)

    tuning = make_objective(CONFIG["tuning_seed"], PLANNING["tuning_problems"])
    settings = random_search(PLANNING[method], options.trials, tuning, rollout_ticks * PLANNING["budget"])
    return settings, make_objective(options.seed, PLANNING["problems"])(**settings)


@functools.cache
def ticks_to_thresholds(method: str, seed: int, settings_json: str) -> dict[float, int]:
    """Trains a policy, and returns the ticks at which it first reached each success rate. Evaluation is not counted."""
    source = _WORLDS / f"{POLICY['world']}.toml"
    world = jw.make(source)
    states = sample_problems(world, seed, POLICY["episodes"])
    repeat = POLICY["repeat"]
    steps = math.ceil(world.params["outcome/timeout"] / repeat)
    reached: dict[float, int] = {}
    last_evaluation = 0
    for ticks, policy in getattr(policy_learners, method)(source, seed, **json.loads(settings_json)):
        if ticks > POLICY["budget"] or len(reached) == len(POLICY["marks"]):
            break
        if ticks >= last_evaluation * _EVALUATION_GROWTH:
            last_evaluation = ticks
            final, _ = jw.rollout(world, states, policy, states.key[0], steps=steps, repeat=repeat, auto_reset=False)
            for threshold in POLICY["marks"]:
                if final.terminated.mean() >= threshold:
                    reached.setdefault(threshold, ticks)
    return reached


def run_learner(threshold: float, method: str, options: Options) -> tuple[Hyperparameters, np.ndarray]:
    """Tunes a policy learner, and returns its settings and each seed's ticks to a success rate."""

    def make_objective(first_seed: int, count: int) -> Objective:
        seeds = range(first_seed, first_seed + count)
        return lambda **settings: np.array(
            [ticks_to_thresholds(method, seed, json.dumps(settings)).get(threshold, np.inf) for seed in seeds]
        )

    tuning = make_objective(CONFIG["tuning_seed"], 1)
    settings = random_search(POLICY[method], options.trials, tuning, POLICY["budget"])
    return settings, make_objective(options.seed, POLICY["seeds"])(**settings)


def compare_methods(axes: Any, contests: dict[str, Any], methods: tuple[str, str], options: Options) -> None:
    """Prints a row for each method in each contest, and plots the share that is solved against the ticks."""
    for (title, run), style in zip(contests.items(), ("-", "--", ":"), strict=False):
        for method, colour in zip(methods, ("C0", "C1"), strict=True):
            settings, ticks = run(method, options)
            quartiles = ", ".join(f"{q:,.0f}" for q in np.percentile(ticks, (25, 50, 75), method="nearest"))
            solved = np.sort(ticks[np.isfinite(ticks)])
            print(f"| {title} | {method} | {quartiles} | {len(solved)} of {len(ticks)} | {settings} |", flush=True)
            shares = np.arange(len(solved) + 1) / len(ticks)
            axes.step(np.r_[ticks.min(), solved], shares, style, color=colour, where="post", label=f"{method}: {title}")
    axes.set(xscale="log", xlabel="simulated ticks", ylim=(0, 1.03))
    axes.legend(frameon=False, fontsize=8)


def main(options: Options) -> None:
    """Compares the two planners, and then the two policy learners."""
    plans = {", ".join(contest): functools.partial(run_planner, *contest) for contest in PLANNING["contests"]}
    policies = {f"{rate:.0%} of goals": functools.partial(run_learner, rate) for rate in POLICY["marks"]}
    print("| contest | method | ticks: lower quartile, median, upper | solved | settings |\n|", "--- |" * 5)
    with plotting(options.plot, 2) as (left, right):
        compare_methods(left, plans, ("gradient", "cem"), options)
        compare_methods(right, policies, ("shac", "ppo"), options)
        left.set(title="Plans", ylabel="share of problems solved")
        right.set(title="Policies", ylabel="share of seeds at the mark")


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
