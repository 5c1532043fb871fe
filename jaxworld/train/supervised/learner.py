"""Supervised learning behind the training loop's contract."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import PRNGKeyArray

from jaxworld.backend.resources import require_device_memory, tree_bytes
from jaxworld.errors import JaxworldValueError
from jaxworld.train.config import Config
from jaxworld.train.learner import Metrics
from jaxworld.train.supervised.config import OptimiserTable
from jaxworld.train.supervised.data import Data
from jaxworld.train.supervised.model import Figures
from jaxworld.train.supervised.registry import find_model

Carry = dict[str, Any]  # the weights, the optimiser's state, and how many batches have been served

_HELD_OUT_BATCHES = 4
_LAST_RATE = 0.01  # as a share of the highest
_COPIES = 3  # of the carry that an update holds


class SupervisedLearner:
    def __init__(self, configs: Sequence[Config]) -> None:
        config = configs[0]
        self._table, self._seeds = config.optimiser, [one.seed for one in configs]
        model, settings = find_model(config.model, config.document)
        self._data = Data(config.data.recordings, config.where("data", "recordings"))
        self._held_out = Data(config.data.held_out, config.where("data", "held_out"))
        if shared := {path.resolve() for path in self._data.paths} & {path.resolve() for path in self._held_out.paths}:
            raise JaxworldValueError(f"{self._held_out.where}: {min(shared)} is also trained on, so it is not held out")
        self._model = model(settings, self._data)
        self.fingerprint = self._data.fingerprint + getattr(self._model, "fingerprint", "")[:16]
        self.steps_an_update = self._table.batch * self._table.batches
        self._optimiser = _optimiser(self._table, -(-config.steps // self.steps_an_update) * self._table.batches)
        self._first, self._descend = jax.jit(self._first_carry), jax.jit(self._step, donate_argnums=0)
        self._measure = jax.jit(self._figures)
        self._streams: dict[int, tuple[int, Iterator[Any]]] = {}  # by run: the batches served, and the rest
        self._samples: list[Any] | None = None
        needed = _COPIES * tree_bytes(self.like()) * len(configs)
        require_device_memory(needed, f"{config.where('model')}: training this model", "Use a smaller network.")

    def start(self) -> list[Carry]:
        return [self._first(_key(seed)) for seed in self._seeds]

    def like(self) -> Carry:
        return self._first.eval_shape(_key(0))

    def advance(self, carries: Sequence[Carry]) -> tuple[list[Carry], list[Metrics]]:
        results = [self._update(run, carry) for run, carry in enumerate(carries)]
        return [carry for carry, _ in results], [metrics for _, metrics in results]

    def product(self, carry: Carry) -> Any:
        return self._model.product(jax.tree.map(jnp.copy, carry["weights"]))

    def _update(self, run: int, carry: Carry) -> tuple[Carry, Metrics]:
        table, seed, served = self._table, self._seeds[run], int(carry["served"])
        position, batches = self._streams.pop(run, (None, iter(())))
        if position != served:
            batches = self._model.examples(self._data, table.batch, seed, served)
        key, logged = _key(seed), []
        for batch in itertools.islice(batches, table.batches):
            carry, figures = self._descend(carry, batch, key)
            logged.append(figures)
            jax.block_until_ready(logged[-2:-1])  # or the batches would queue up in memory
        self._streams[run] = served + table.batches, batches
        return carry, _means(logged) | self._held_out_metrics(carry["weights"])

    def _held_out_metrics(self, weights: Any) -> Metrics:
        if not self._held_out.recordings:
            return {}
        if self._samples is None:
            batches = self._model.examples(self._held_out, self._table.batch, 0, 0)
            self._samples = list(itertools.islice(batches, _HELD_OUT_BATCHES))
        logged = [self._measure(weights, batch, _key(number))[1] for number, batch in enumerate(self._samples)]
        return {f"held_out_{name}": value for name, value in _means(logged).items()}

    def _first_carry(self, key: PRNGKeyArray) -> Carry:
        weights = self._model.init(key)
        return {"weights": weights, "optimiser": self._optimiser.init(weights), "served": jnp.int32(0)}

    def _figures(self, weights: Any, batch: Any, key: PRNGKeyArray) -> tuple[Any, Figures]:
        loss, figures = self._model.loss(weights, batch, key)
        return loss, {"loss": loss} | figures

    def _step(self, carry: Carry, batch: Any, key: PRNGKeyArray) -> tuple[Carry, Figures]:
        weights, served = carry["weights"], carry["served"] + 1
        gradient, figures = jax.grad(self._figures, has_aux=True)(weights, batch, jax.random.fold_in(key, served))
        change, optimiser = self._optimiser.update(gradient, carry["optimiser"], weights)
        return {"weights": optax.apply_updates(weights, change), "optimiser": optimiser, "served": served}, figures


def _optimiser(table: OptimiserTable, batches: int) -> optax.GradientTransformation:
    rate = table.learning_rate
    schedule = optax.warmup_cosine_decay_schedule(0.0, rate, int(table.warmup * batches), batches, rate * _LAST_RATE)
    decay = table.weight_decay
    descent = (
        optax.contrib.muon(schedule, ns_steps=3, beta=0.9, weight_decay=decay, adam_b2=0.99, consistent_rms=0.2)
        if table.muon
        else optax.adamw(schedule, b2=0.99, weight_decay=decay)
    )
    return optax.chain(optax.clip_by_global_norm(table.max_gradient), descent)


def _key(seed: int) -> PRNGKeyArray:
    return jax.random.key(np.uint32(seed))


def _means(logged: list[Figures]) -> Metrics:
    logged = jax.device_get(logged)
    return {name: float(np.mean([figures[name] for figures in logged])) for name in logged[0]}
