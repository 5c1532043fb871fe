"""Metrics, and comparisons with the real engine."""

from jaxworld.evaluate.comparison import Comparison, compare

__all__ = ["Comparison", "compare"]
