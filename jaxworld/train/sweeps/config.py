"""The keys of a sweep's config."""

from typing import Annotated, Any, Literal

from pydantic import Field

from jaxworld.validation import MAX_SEED
from jaxworld.worlds.spec import Table

CONFIG_VERSION = 1
MAX_TRIALS, MAX_SEEDS, MAX_TOGETHER = 10_000, 100, 1024

Seed = Annotated[int, Field(ge=0, le=MAX_SEED)]
Seeds = Annotated[int, Field(ge=1, le=MAX_SEEDS)] | Annotated[list[Seed], Field(min_length=1, max_length=MAX_SEEDS)]


class PruneTable(Table):
    """A trial stops when its best so far is behind the top share `keep` of the complete ones at the same step."""

    keep: Annotated[float, Field(gt=0, le=1)] = 0.5
    after_trials: Annotated[int, Field(ge=1)] = 4
    after_step: Annotated[int, Field(ge=0)] = 0


class SweepTable(Table):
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
    space: dict[str, Any]
    fixed: dict[str, Any] = Field(default_factory=dict)
    prune: PruneTable | None = None

    @property
    def maximises(self) -> bool:
        return self.direction.startswith("max") if self.direction else self.metric != "loss"
