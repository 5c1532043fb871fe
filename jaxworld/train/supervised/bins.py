"""Turns a quantity that takes few distinct values, such as a reward or an amount of damage, into classes."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int


def choose_bins(values: Float[np.ndarray, " n"], count: int) -> Float[np.ndarray, " count"]:
    """Returns 0 followed by every other distinct value, or by evenly spaced quantiles if there are too many.

    Any spare bins are 0 as well. They are never a target, since the first 0 wins.
    """
    values = values[values != 0]
    distinct = np.unique(values)
    if len(distinct) >= count:
        quantiles = (np.arange(count - 1) + 0.5) / (count - 1)
        distinct = np.unique(np.quantile(values, quantiles, method="nearest"))
    return np.pad(distinct, (1, count - 1 - len(distinct))).astype(np.float32)


def nearest_bin(values: Float[Any, " n"], bins: Float[Any, " count"]) -> Int[Any, " n"]:
    """Returns the index of each value's bin, for JAX or NumPy arrays."""
    return abs(values[:, None] - bins[None]).argmin(axis=1)
