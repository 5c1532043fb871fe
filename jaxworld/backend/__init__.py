"""Runs a function of one world over a batch: as generated machine code on a CPU, and through XLA elsewhere.

The package knows nothing of worlds. docs/architecture.md describes the steps from a jaxpr to a running kernel.
"""

from jaxworld.backend.chunks import use_chunks
from jaxworld.backend.kernels import kernel
from jaxworld.backend.platforms import by_platform, is_accelerator
from jaxworld.backend.selection import use_backend

__all__ = ["by_platform", "is_accelerator", "kernel", "use_backend", "use_chunks"]
