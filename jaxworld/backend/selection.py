"""The switch between the generated kernels and the two forms that XLA can run."""

import os
from contextlib import AbstractContextManager
from typing import Any

import jax

BACKENDS = ("kernels", "xla", "accelerator")


def _checked_backend(name: str, source: str) -> str:
    if (known := str(name).strip().lower()) not in BACKENDS:
        raise ValueError(f'{source} must be "kernels", "xla" or "accelerator", not {name!r}')
    return known


BACKEND = jax.make_user_context(_checked_backend(os.environ.get("JAXWORLD_BACKEND") or "kernels", "JAXWORLD_BACKEND"))


def use_backend(name: str) -> AbstractContextManager[Any]:
    """A context that chooses how worlds run. JAXWORLD_BACKEND chooses for a whole process.

    Args:
        name: "kernels" is the default. "xla" gives plain XLA. "accelerator" gives the program that a GPU or TPU would
            get, even on a CPU.
    """
    return BACKEND(_checked_backend(name, "the backend"))
