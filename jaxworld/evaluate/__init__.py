"""Scores of agents, errors of models, and comparisons with the real engine."""

from jaxworld.evaluate.comparison import Comparison, compare
from jaxworld.evaluate.drift import Drift, open_loop
from jaxworld.evaluate.scoring import Score, score

__all__ = ["Comparison", "Drift", "Score", "compare", "open_loop", "score"]
