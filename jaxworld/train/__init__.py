"""One resumable training loop, its learners, and sweeps."""

from jaxworld.train.loop import train
from jaxworld.train.sweeps.run import sweep

__all__ = ["sweep", "train"]
