"""Model-based RL as a `Learner`. One update is a round: play, fit the models, train the agent in them, and score it.

A round keeps all that it makes in a folder of its own, as a recording and ordinary runs:

    rounds/001/recording    the real play
    rounds/001/MODEL        the supervised run of each model, on the recordings of all rounds so far
    rounds/001/world        the learned world
    rounds/001/agent        the PPO run in that world
    rounds/001/train_state  its weights and optimiser, from which the next round's goes on

Each of those resumes by itself, so the carry only counts the rounds.
"""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxworld.config.documents import to_toml_values
from jaxworld.envs.env import require_one_player
from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.evaluate.scoring import VIZDOOM_OPTIONS, score
from jaxworld.learned.agent.actions import MOUSE_FIELDS
from jaxworld.learned.agent.agent import Agent
from jaxworld.model_based.learned_world import VIDEO, assemble_learned_world
from jaxworld.model_based.models import ModelPlan
from jaxworld.record.config import MOUSE
from jaxworld.record.recording import record
from jaxworld.storage.checkpoints.checkpoint import load, save
from jaxworld.storage.pretrained import open_model
from jaxworld.train.config import TrainConfig, build_config
from jaxworld.train.learner import Learner, Metrics
from jaxworld.train.loop import train_together
from jaxworld.train.metrics import read_metrics
from jaxworld.train.ppo.learner import PpoLearner
from jaxworld.train.rl.program import RunnerState
from jaxworld.train.rl.task import make_task
from jaxworld.train.run_folder import FINAL_FOLDER, read_last_carry

LOGGER = logging.getLogger(__name__)

_LAST_UPDATES = 0.2  # the share of a PPO run's updates over which the imagined return is averaged


class ModelBasedLearner:
    """Trains an agent inside models that are fitted to its own real play. It implements `NestingLearner`."""

    def __init__(self, configs: Sequence[TrainConfig]) -> None:
        config = configs[0]
        _check_config(config, len(configs))
        self._config = config
        self._settings = config.model_based
        # The ranges of [randomise] are of the learned world's parameters, so only that world can check them.
        self._world, self._agent, self.fingerprint = make_task(config.model_copy(update={"randomise": {}}))
        require_one_player(self._world, "a model-based run")
        self._plan = ModelPlan(config, self._world)
        if self._plan.uses_video:
            _check_fits_video(config)
            self._agent = self._agent.replace(averages=True)
        self._fixed = {name: entry and open_model(str(entry)) for name, entry in self._plan.fixed.items()}
        self.steps_per_update = config.steps // self._settings.rounds
        self._folder = Path()

    def use_folders(self, folders: Sequence[Path]) -> None:
        """Takes the run's folder."""
        self._folder = folders[0].absolute()

    def init_carries(self) -> list[Int[Array, ""]]:
        """Returns the number of finished rounds."""
        return [jnp.int32(0)]

    def abstract_carry(self) -> jax.ShapeDtypeStruct:
        """Returns the shape and dtype of that number."""
        return jax.ShapeDtypeStruct((), jnp.int32)

    def update(self, carries: Sequence[Int[Array, ""]]) -> tuple[list[Int[Array, ""]], list[Metrics]]:
        """Runs one round, or whatever is left of it."""
        number = int(carries[0]) + 1
        self._play(number)
        models = {name: self._fit(name, number) for name in self._plan.fitted}
        world = assemble_learned_world(self._world, self._fixed | models)
        save(self._path(number, "world"), world, overwrite=True)
        self._train_agent(number)
        metrics = self._evaluate(number) | self._training_metrics(number)
        return [jnp.int32(number)], [metrics]

    def export_model(self, carry: Int[Array, ""]) -> Agent:
        """Returns the agent of the latest round."""
        return load(self._path(int(carry), "agent") / FINAL_FOLDER)

    def _path(self, number: int, part: str) -> Path:
        return self._folder / "rounds" / f"{number:03}" / part

    def _seed(self, number: int) -> int:
        return int(np.random.SeedSequence([self._config.seed, number]).generate_state(1)[0])

    def _announce(self, number: int, activity: str) -> None:
        LOGGER.info("round %d of %d: %s", number, self._settings.rounds, activity)

    def _play(self, number: int) -> None:
        """Records the round's real steps: at random in the first round, and then with the agent as it trains."""
        self._announce(number, f"playing {self.steps_per_update:,} real steps")
        repeat = self._agent.repeat
        options = self._config.world.options
        if self._plan.uses_video:
            options |= {"channels": "rgb", "resolution": self._agent.resolution, "repeat": repeat}
        else:
            options |= {"channels": "state", "resolution": self._world.resolution, "repeat": 1, "hold": repeat}
        player: Any = "random"
        if number > 1:
            trained = self.export_model(jnp.int32(number - 1))
            player = trained.with_temperature(1 / self._config.agent.final_temperature).replace(repeat=repeat)
        record(
            self._config.world.source,
            self._path(number, "recording"),
            engine=self._settings.engine,
            player=player,
            decisions=self.steps_per_update,
            steps=math.ceil(self._plan.episode_ticks / options["repeat"]),
            buttons=_buttons_of(self._agent),
            seed=self._seed(number),
            **options,
        )

    def _fit(self, name: str, number: int) -> Any:
        """Fits a model to all the real play so far. A video model goes on from the last round's, and the rest anew."""
        self._announce(number, f"fitting {name}")
        folder = self._path(number, name)
        recordings = [self._path(earlier, "recording") for earlier in range(1, number + 1)]
        base = self._path(number - 1, name) if name == VIDEO and number > 1 else None
        if not (folder / FINAL_FOLDER).exists():
            _finish_run(self._plan.fit_config(name, recordings, self._seed(number), base), folder)
        return load(folder / FINAL_FOLDER)

    def _train_agent(self, number: int) -> None:
        self._announce(number, f"training the agent for {self._settings.imagined_steps:,} imagined steps")
        if self._path(number, "train_state").exists():
            return
        config = self._agent_config(number)
        previous = self._path(number - 1, "train_state") if number > 1 else None
        learner = _ContinuedPpo(config, self._settings.rounds, previous)
        folder = self._path(number, "agent")
        _finish_run(config, folder, learner)
        save(self._path(number, "train_state"), read_last_carry(folder, learner.abstract_carry()).train_state)

    def _agent_config(self, number: int) -> TrainConfig:
        shared = to_toml_values(self._config.model_dump(), "the config")
        world = {"model": str(self._path(number, "world")), "resolution": list(self._world.resolution)}
        tables = {name: shared[name] for name in ("agent", "ppo", "randomise", "checkpoint_seconds")}
        tables |= {"steps": self._settings.imagined_steps, "seed": self._seed(number), "world": world}
        return build_config(self._config.document._replace(tables=tables))

    def _evaluate(self, number: int) -> Metrics:
        settings = self._settings
        if not settings.evaluation_episodes:
            return {}
        self._announce(number, f"scoring the agent on {settings.evaluation_episodes} real episodes")
        options = {name: value for name, value in self._config.world.options.items() if name != "resolution"}
        if settings.engine == "vizdoom":
            options = {name: value for name, value in options.items() if name in VIZDOOM_OPTIONS}
        result = score(
            self.export_model(jnp.int32(number)),
            self._config.world.source,
            engine=settings.engine,
            episodes=settings.evaluation_episodes,
            seed=self._seed(number),
            cap=settings.cap,
            **options,
        )
        return {"return": result.mean_return, "length": result.mean_length}

    def _training_metrics(self, number: int) -> Metrics:
        """Returns the agent's return in the learned world towards the end of its training, and each model's loss."""
        rows = read_metrics(self._path(number, "agent"))
        rows = [row for row in rows[-math.ceil(_LAST_UPDATES * len(rows)) :] if row["episodes"]]
        episodes = sum(row["episodes"] for row in rows)
        total = sum(row["return"] * row["episodes"] for row in rows)
        metrics = {"imagined_return": total / episodes if episodes else math.nan}
        for name in self._plan.fitted:
            last_rows = read_metrics(self._path(number, name))[-1:]
            metrics[f"{name}_loss"] = last_rows[0]["loss"] if last_rows else math.nan
        return metrics


class _ContinuedPpo(PpoLearner):
    """One round's part of a PPO run whose world changes between rounds.

    The optimiser, the reward scaling and the learning rate's decay go on too. If they start afresh in each round, the
    first large steps can undo what the agent has learned.
    """

    def __init__(self, config: TrainConfig, rounds: int, previous: Path | None) -> None:
        steps_per_update = config.ppo.worlds * config.ppo.horizon
        steps_in_all = rounds * config.num_updates(steps_per_update) * steps_per_update
        super().__init__([config.model_copy(update={"steps": steps_in_all})])
        self._previous = previous

    def init_carries(self) -> list[RunnerState]:
        (carry,) = super().init_carries()
        if self._previous is None:
            return [carry]
        return [carry._replace(train_state=load(self._previous, like=self.abstract_carry().train_state))]


def _finish_run(config: TrainConfig, folder: Path, learner: Learner | None = None) -> None:
    (result,) = train_together([config], [folder], learner=learner)
    if not result.finished:
        raise JaxworldError(result.error or f"{folder}: a signal stopped this run. Train again to go on.")


def _buttons_of(agent: Agent) -> list[str]:
    uses_mouse = any(name in MOUSE_FIELDS for name, _ in agent.continuous)
    return [*agent.buttons, MOUSE] if uses_mouse else list(agent.buttons)


def _check_config(config: TrainConfig, num_runs: int) -> None:
    if num_runs > 1 or jax.process_count() > 1:
        raise JaxworldValueError("a model-based run trains alone, in one process")
    if config.world.model or config.has_user_code:
        raise JaxworldValueError(
            f"{config.where('world')}: a model-based run records real play, so it takes a `source` that jw.make can "
            "open, and the built-in observations and encoders"
        )
    if config.agent.observe == "state" and config.model_based.engine == "vizdoom":
        raise JaxworldValueError(
            f"{config.where('agent', 'observe')}: ViZDoom gives an agent only frames. Use pixels, or set "
            'engine = "jaxworld" in [model_based].'
        )
    if config.steps % config.model_based.rounds:
        raise JaxworldValueError(
            f"{config.where('steps')}: each round plays an equal part of the real steps, so `steps` "
            f"({config.steps:,}) must be a multiple of `rounds` ({config.model_based.rounds})"
        )


def _check_fits_video(config: TrainConfig) -> None:
    reads_state = {
        ("agent", "observe"): config.agent.observe != "pixels",
        ("ppo", "privileged"): config.ppo.privileged,
        ("ppo", "health_weight"): config.ppo.health_weight > 0,
        ("world", "renderer"): config.world.renderer is not None,
    }
    for key, is_set in reads_state.items():
        if is_set:
            raise JaxworldValueError(
                f"{config.where(*key)}: `{key[1]}` needs the state, and a video model has only frames. Leave it out."
            )
