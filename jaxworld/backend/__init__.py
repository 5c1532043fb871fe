"""Runs a function of one world over a batch: as generated machine code on a CPU, and through XLA elsewhere.

The package knows nothing of worlds. docs/architecture.md describes the steps from a jaxpr to a running kernel.
"""

from jaxworld.backend.chunks import use_chunks
from jaxworld.backend.dispatch import by_platform, is_accelerator, use_backend
from jaxworld.backend.kernels import kernel

__all__ = ["by_platform", "is_accelerator", "kernel", "use_backend", "use_chunks"]
