"""One resumable training loop, its learners, and sweeps."""

from jaxworld.train.loop import train

__all__ = ["train"]
