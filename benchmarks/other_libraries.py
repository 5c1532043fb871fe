"""Trains with code that knows nothing of jaxworld, and scores it beside random play.

The learners are rejax's PPO and PQN, rejax's PPO through gymnax's wrappers, and docs/examples/torch_ppo.py. Each
imports its libraries when it runs, since no extra installs rejax or PyTorch.
"""

import functools
import runpy
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import tyro

import jaxworld as jw
from published import read_experiment

CONFIG = read_experiment("other_libraries")
_TORCH_EXAMPLE = Path(__file__).parents[1] / "docs" / "examples" / "torch_ppo.py"
_SCORING_SEED = 1_000_000  # far from any that trains

Learner = Literal["random", "ppo", "pqn", "wrappers", "torch"]
Run = Callable[[int], Any]  # trains from a seed, and returns the returns of the episodes that score the result


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/other_libraries.toml."""

    learners: tuple[Learner, ...] = ("random", "ppo", "pqn", "wrappers", "torch")
    seeds: tuple[int, ...] = tuple(CONFIG["seeds"])
    steps: int = CONFIG["steps"]


def centred_pixels(world: jw.World, state: jw.State) -> jax.Array:
    """Returns the frame as floats, less the mean of each row."""
    pixels = world.render(state).rgb / 32
    return pixels - pixels.mean(axis=1, keepdims=True)


def make_env(**options: Any) -> Any:
    from jaxworld.envs import gymnax_env

    resolution = tuple(CONFIG["resolution"])
    return gymnax_env.make(CONFIG["source"], repeat=CONFIG["repeat"], resolution=resolution, **options)[0]


def score(act: Callable[..., Any], env: Any, seed: int) -> jax.Array:
    """Plays episodes with rejax's own loop, and returns their returns."""
    from rejax.evaluate import evaluate_single

    params = env.default_params
    keys = jax.random.split(jax.random.key(_SCORING_SEED + seed), CONFIG["episodes"])
    return jax.vmap(lambda key: evaluate_single(act, env, params, key, params.max_steps_in_episode)[1])(keys)


def random_play(steps: int) -> Run:
    env = make_env(legacy_step=True)
    return jax.jit(functools.partial(score, lambda _, key: env.action_space().sample(key), env))


def rejax_run(name: str, env: Any, steps: int) -> Run:
    import rejax

    schedule = {"total_timesteps": steps, "eval_freq": steps, "skip_initial_evaluation": True}
    algorithm = rejax.get_algo(name).create(env=env, **schedule, **CONFIG[name])

    def run(seed: int) -> jax.Array:
        train_state, _ = algorithm.train(jax.random.key(seed))
        return score(algorithm.make_act(train_state), algorithm.env, seed)

    return jax.jit(run)


def rejax_ppo(steps: int) -> Run:
    return rejax_run("ppo", make_env(legacy_step=True), steps)


def rejax_pqn(steps: int) -> Run:
    # With normalize_observations, rejax 0.1.3's PQN computes its targets from observations that are not normalised.
    return rejax_run("pqn", make_env(legacy_step=True, observe=centred_pixels), steps)


def gymnax_wrappers(steps: int) -> Run:
    from gymnax import wrappers

    class Copyable(wrappers.LegacyStepAPIWrapper):
        """rejax deep-copies its environment, on which gymnax 1.1's wrappers recurse without end."""

        def __deepcopy__(self, memo: dict[int, Any]) -> "Copyable":
            return self

    env = wrappers.StickyActionWrapper(make_env(final_observation=False), CONFIG["sticky_action_prob"])
    return rejax_run("ppo", Copyable(wrappers.LogWrapper(wrappers.FlattenObservationWrapper(env))), steps)


def torch_ppo(steps: int) -> Run:
    example = runpy.run_path(str(_TORCH_EXAMPLE))
    task = CONFIG["gymnasium_id"], CONFIG["repeat"], tuple(CONFIG["resolution"])
    training_envs = example["make_envs"](example["NUM_ENVS"], *task)
    scoring_envs = example["make_envs"](CONFIG["episodes"], *task)

    def run(seed: int) -> np.ndarray:
        agent = example["train"](training_envs, steps, seed)
        return example["evaluate"](agent, scoring_envs, _SCORING_SEED + seed * CONFIG["episodes"])

    return run


LEARNERS = {"random": random_play, "ppo": rejax_ppo, "pqn": rejax_pqn, "wrappers": gymnax_wrappers, "torch": torch_ppo}


def main(options: Options) -> None:
    """Prints each run's mean return with its standard error."""
    print("| Learner | Return of each seed | CPU seconds in all |\n|", "--- |" * 3)
    for name in options.learners:
        start = time.process_time()
        run = LEARNERS[name](options.steps)
        all_returns = [np.asarray(run(seed)) for seed in options.seeds]
        cells = [f"{returns.mean():.1f} ± {returns.std(ddof=1) / len(returns) ** 0.5:.1f}" for returns in all_returns]
        print(f"| {name} | {', '.join(cells)} | {time.process_time() - start:.0f} |", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Options))
