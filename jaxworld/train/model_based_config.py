"""The [model_based] and [models] tables of a training config. The learner is in `jaxworld.model_based`."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from jaxworld.config.tables import Table


class ModelBasedTable(Table):
    """The loop of real play, fitting and training in the fitted world. The config's `steps` count the real steps.

    Attributes:
        engine: Where the real play happens.
        rounds: The number of times round the loop. Each plays an equal part of the real steps.
        imagined_steps: The agent's training steps in the learned world, in each round.
        evaluation_episodes: The real episodes that measure the agent after each round. Nothing learns from them, and
            their steps are not counted.
        cap: The ticks after which a real episode is cut off, if the task has no timeout.
    """

    synonyms: ClassVar[dict[str, str]] = {
        "iterations": "rounds",
        "epochs": "rounds",
        "imagination_steps": "imagined_steps",
        "eval_episodes": "evaluation_episodes",
    }

    engine: Literal["vizdoom", "jaxworld"] = "vizdoom"
    rounds: Annotated[int, Field(ge=1, le=999)] = 4
    imagined_steps: Annotated[int, Field(ge=1)] = 200_000
    evaluation_episodes: Annotated[int, Field(ge=0, le=10_000)] = 20
    cap: Annotated[int, Field(ge=1, le=10**6)] = 2100
