"""Supervised learning, as a `Learner` for the common training loop."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxworld.backend.resources import require_device_memory, tree_bytes
from jaxworld.errors import JaxworldValueError
from jaxworld.train.config import TrainConfig
from jaxworld.train.learner import Metrics
from jaxworld.train.supervised.data import Dataset
from jaxworld.train.supervised.model import BatchMetrics
from jaxworld.train.supervised.optimiser import make_optimiser
from jaxworld.train.supervised.registry import resolve_model

_HELD_OUT_BATCHES = 4
_TRAIN_STATE_COPIES = 3  # that are in memory during an update

# The keys are "weights", "optimiser" for the optimiser's state, and "served" for the number of gradient steps so far.
TrainState = dict[str, Any]


class SupervisedLearner:
    """Trains the model that a config names, on one device. Several runs differ only in their seeds."""

    def __init__(self, configs: Sequence[TrainConfig]) -> None:
        config = configs[0]
        self._settings = config.optimiser
        self._seeds = [run_config.seed for run_config in configs]
        model_class, model_settings = resolve_model(config.model, config.document)

        self._data = Dataset(config.data.recordings, config.where("data", "recordings"))
        self._held_out = Dataset(config.data.held_out, config.where("data", "held_out"))
        in_both = {path.resolve() for path in self._data.paths} & {path.resolve() for path in self._held_out.paths}
        if in_both:
            raise JaxworldValueError(
                f"{self._held_out.where}: {min(in_both)} is also trained on, so it is not held out"
            )

        self._model = model_class(model_settings, self._data)
        self.fingerprint = self._data.fingerprint + getattr(self._model, "fingerprint", "")[:16]
        self.steps_per_update = self._settings.batch * self._settings.batches
        num_updates = -(-config.steps // self.steps_per_update)
        self._optimiser = make_optimiser(self._settings, num_updates * self._settings.batches)

        self._jit_init = jax.jit(self._init)
        self._jit_train_step = jax.jit(self._train_step, donate_argnums=0)
        self._jit_loss = jax.jit(self._loss)
        self._iterators: dict[int, tuple[int, Iterator[Any]]] = {}  # by run: the next batch's number, and the batches
        self._held_out_batches: list[Any] | None = None
        needed = _TRAIN_STATE_COPIES * tree_bytes(self.abstract_carry()) * len(configs)
        require_device_memory(needed, f"{config.where('model')}: training this model", "Use a smaller network.")

    def init_carries(self) -> list[TrainState]:
        """Returns the initial train state of each run."""
        return [self._jit_init(_make_key(seed)) for seed in self._seeds]

    def abstract_carry(self) -> TrainState:
        """Returns the shapes and dtypes of a train state."""
        return self._jit_init.eval_shape(_make_key(0))

    def update(self, carries: Sequence[TrainState]) -> tuple[list[TrainState], list[Metrics]]:
        """Runs one update of each run. The train states that it is given are donated."""
        results = [self._update(run, train_state) for run, train_state in enumerate(carries)]
        return [train_state for train_state, _ in results], [metrics for _, metrics in results]

    def export_model(self, carry: TrainState) -> Any:
        """Returns the trained stage, renderer or judge, with a copy of the weights that later updates do not donate."""
        return self._model.export(jax.tree.map(jnp.copy, carry["weights"]))

    def _update(self, run: int, train_state: TrainState) -> tuple[TrainState, Metrics]:
        seed = self._seeds[run]
        step = int(train_state["served"])
        position, batches = self._iterators.pop(run, (None, iter(())))
        if position != step:
            batches = self._model.batches(self._data, self._settings.batch, seed, step)
        key = _make_key(seed)
        history = []
        for batch in itertools.islice(batches, self._settings.batches):
            train_state, metrics = self._jit_train_step(train_state, batch, key)
            history.append(metrics)
            jax.block_until_ready(history[-2:-1])  # waits for the previous step, or batches would pile up in memory
        self._iterators[run] = (step + self._settings.batches, batches)
        return train_state, _mean_metrics(history) | self._validate(train_state["weights"])

    def _validate(self, weights: Any) -> Metrics:
        """Measures the metrics on the same few held-out batches each time."""
        if not self._held_out.recordings:
            return {}
        if self._held_out_batches is None:
            batches = self._model.batches(self._held_out, self._settings.batch, 0, 0)
            self._held_out_batches = list(itertools.islice(batches, _HELD_OUT_BATCHES))
        history = [self._jit_loss(weights, batch, _make_key(i))[1] for i, batch in enumerate(self._held_out_batches)]
        return {f"held_out_{name}": value for name, value in _mean_metrics(history).items()}

    def _init(self, key: PRNGKeyArray) -> TrainState:
        weights = self._model.init(key)
        return {"weights": weights, "optimiser": self._optimiser.init(weights), "served": jnp.int32(0)}

    def _loss(self, weights: Any, batch: Any, key: PRNGKeyArray) -> tuple[Float[Array, ""], BatchMetrics]:
        loss, metrics = self._model.loss(weights, batch, key)
        return loss, {"loss": loss} | metrics

    def _train_step(self, train_state: TrainState, batch: Any, key: PRNGKeyArray) -> tuple[TrainState, BatchMetrics]:
        weights = train_state["weights"]
        step = train_state["served"] + 1
        gradients, metrics = jax.grad(self._loss, has_aux=True)(weights, batch, jax.random.fold_in(key, step))
        updates, optimiser_state = self._optimiser.update(gradients, train_state["optimiser"], weights)
        return {"weights": optax.apply_updates(weights, updates), "optimiser": optimiser_state, "served": step}, metrics


def _make_key(seed: int) -> PRNGKeyArray:
    return jax.random.key(np.uint32(seed))


def _mean_metrics(history: list[BatchMetrics]) -> Metrics:
    history = jax.device_get(history)
    return {name: float(np.mean([metrics[name] for metrics in history])) for name in history[0]}
