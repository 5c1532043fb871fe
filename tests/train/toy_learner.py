"""A learner that needs no compilation. Run as a script, it trains and then sends itself a signal at a chosen update."""

import math
import os
import signal
import sys

import numpy as np

from jaxworld.storage import atomic
from jaxworld.train import loop, run_folder

CONFIG = {"steps": 60, "world": {"source": "maze"}, "ppo": {"learning_rate": 0.1}}


class ToyLearner:
    """Noisy descent to zero. A learning rate above 1 makes the weights NaN in the fourth update."""

    steps_per_update = 10
    fingerprint = "toy"

    def __init__(self, configs):
        self.configs = configs

    def init_carries(self):
        return [self.abstract_carry() for _ in self.configs]

    def abstract_carry(self):
        return {"weights": np.ones(3, np.float32), "count": 0}

    def update(self, carries):
        results = [self._update_run(config, **carry) for config, carry in zip(self.configs, carries, strict=True)]
        return [carry for carry, _ in results], [metrics for _, metrics in results]

    def export_model(self, carry):
        return carry["weights"]

    def _update_run(self, config, weights, count):
        learning_rate = config.ppo.learning_rate
        noise = np.random.default_rng([config.seed, count]).random(3, np.float32)
        metrics = {"loss": float(weights @ weights), "return": float(count) if count % 2 else math.nan}
        diverges = learning_rate > 1 and count == 3
        weights = weights * (math.nan if diverges else 1 - learning_rate * noise)
        return {"weights": weights, "count": count + 1}, metrics


def train_until_signal(folder, how, update):
    """With "terminate", sends SIGTERM after that update. With "kill", sends SIGKILL while its checkpoint is written."""

    def callback(metrics):
        if metrics["update"] != int(update):
            return
        if how == "terminate":
            os.kill(os.getpid(), signal.SIGTERM)
        else:
            atomic._move = lambda *_: os.kill(os.getpid(), signal.SIGKILL)  # just before it replaces the old one

    loop.LEARNERS["ppo"] = ToyLearner
    run_folder.write_plot = lambda *_: None
    loop.train(CONFIG | {"checkpoint_seconds": 0 if how == "kill" else 1000}, folder, callback=callback)


if __name__ == "__main__":
    train_until_signal(*sys.argv[1:])
