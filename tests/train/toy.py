"""A learner that needs no compiler, and a process that trains with it and can be killed at a chosen moment."""

import math
import os
import signal
import sys

import numpy as np

from jaxworld.storage import atomic
from jaxworld.train import loop

CONFIG = {"steps": 60, "world": {"source": "maze"}, "ppo": {"learning_rate": 0.1}}


class Toy:
    """Noisy descent to zero. A learning rate above 1 makes the weights NaN in the fourth update."""

    steps_an_update = 10
    fingerprint = "toy"

    def __init__(self, configs):
        self.configs = configs

    def start(self):
        return [self.like() for _ in self.configs]

    def like(self):
        return {"weights": np.ones(3, np.float32), "count": 0}

    def advance(self, carries):
        pairs = [self.update(config, **carry) for config, carry in zip(self.configs, carries, strict=True)]
        return [carry for carry, _ in pairs], [metrics for _, metrics in pairs]

    def update(self, config, weights, count):
        rate, noise = config.ppo.learning_rate, np.random.default_rng([config.seed, count]).random(3, np.float32)
        metrics = {"loss": float(weights @ weights), "return": float(count) if count % 2 else math.nan}
        weights = weights * (math.nan if rate > 1 and count == 3 else 1 - rate * noise)
        return {"weights": weights, "count": count + 1}, metrics

    def product(self, carry):
        return carry["weights"]


def die(folder, how, update):
    """Gets SIGTERM after an update, or SIGKILL just before that update's checkpoint takes its place."""

    def callback(metrics):
        if metrics["update"] == int(update) and how == "terminate":
            os.kill(os.getpid(), signal.SIGTERM)
        elif metrics["update"] == int(update):
            atomic._move = lambda *_: os.kill(os.getpid(), signal.SIGKILL)

    loop.LEARNERS["ppo"] = Toy
    loop.train(CONFIG | {"checkpoint_seconds": 0 if how == "kill" else 1000}, folder, callback=callback)


if __name__ == "__main__":
    die(*sys.argv[1:])
