"""Scores of agents, and comparisons with the real engine."""

from jaxworld.evaluate.comparison import Comparison, compare
from jaxworld.evaluate.scoring import Score, score

__all__ = ["Comparison", "Score", "compare", "score"]
