"""The keys of a sweep's config."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from jaxworld.config.tables import Table
from jaxworld.validation import MAX_SEED

CONFIG_VERSION = 1
MAX_TRIALS = 10_000
MAX_SEEDS = 100
MAX_TOGETHER = 1024

Seed = Annotated[int, Field(ge=0, le=MAX_SEED)]
Seeds = Annotated[int, Field(ge=1, le=MAX_SEEDS)] | Annotated[list[Seed], Field(min_length=1, max_length=MAX_SEEDS)]


class PruneTable(Table):
    """When to stop a trial early, by Optuna's percentile pruner.

    Attributes:
        keep: A trial is pruned when its best value so far is behind this top share of the complete trials, at the same
            step. With 0.5 this is the median rule.
        after_trials: No trial is pruned until this many are complete.
        after_step: No trial is pruned before this step.
    """

    synonyms: ClassVar[dict[str, str]] = {
        "n_startup_trials": "after_trials",
        "n_warmup_steps": "after_step",
        "grace_period": "after_step",
    }

    keep: Annotated[float, Field(gt=0, le=1)] = 0.5
    after_trials: Annotated[int, Field(ge=1)] = 4
    after_step: Annotated[int, Field(ge=0)] = 0


class SweepTable(Table):
    """The top level of a sweep's config.

    Attributes:
        version: The version of the config format.
        train: The path of the training config to sweep.
        function: Or else the function to sweep, as "file.py:name" or "module:name".
        search: How settings are chosen: a full grid, or Optuna's random or TPE sampler.
        trials: The number of trials, which every search but a grid needs.
        seeds: The seeds with which each trial is run, as a count or a list. A trial's value is their mean.
        seed: The seed of the search itself.
        metric: The training metric to optimise, or a label for a function's value.
        direction: Whether to maximise or minimise it. By default only "loss" is minimised.
        together: The most runs in one compiled program. A trial's seeds always stay together.
        space: For each setting to vary, a list of values or a range. Without any, there is one trial.
        fixed: Settings that every trial gets.
        prune: When to stop a trial early. By default, none is.
    """

    synonyms: ClassVar[dict[str, str]] = {
        "n_trials": "trials",
        "num_trials": "trials",
        "num_samples": "trials",
        "run_cap": "trials",
        "n_seeds": "seeds",
        "num_seeds": "seeds",
        "method": "search",
        "sampler": "search",
        "search_alg": "search",
        "goal": "direction",
        "mode": "direction",
        "objective": "function",
        "parameters": "space",
        "param_space": "space",
        "search_space": "space",
        "pruner": "prune",
        "early_terminate": "prune",
    }

    version: Annotated[int, Field(ge=1)] = CONFIG_VERSION
    train: str | None = None
    function: str | None = None
    search: Literal["grid", "random", "tpe"] = "grid"
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] | None = None
    seeds: Seeds = 1
    seed: Seed = 0
    metric: str | None = None
    direction: Literal["maximise", "minimise", "maximize", "minimize"] | None = None
    together: Annotated[int, Field(ge=1, le=MAX_TOGETHER)] = 8
    space: dict[str, Any] = Field(default_factory=dict)
    fixed: dict[str, Any] = Field(default_factory=dict)
    prune: PruneTable | None = None

    @property
    def maximises(self) -> bool:
        """Whether a higher value is better."""
        if self.direction is None:
            return self.metric != "loss"
        return self.direction.startswith("max")
