"""Runs a function of one world over a batch: as generated machine code on a CPU, and through XLA elsewhere.

This is the only package that knows about devices, and it knows nothing of worlds.

- `kernels`, `primitive`: the `kernel` decorator, and the JAX primitive behind it
- `compiler/`: from a jaxpr to machine code
- `cache`, `signatures`, `jit_cache`: what keeps compiled code
- `dispatch`: the choice between kernels, plain XLA and the accelerator's program
- `chunks`, `sharding`, `devices`, `hosts`: spreading a batch over memory, devices and processes
- `resources`, `forking`: checks of the cores, memory and threads that this process has
"""

from jaxworld.backend.chunks import use_chunks
from jaxworld.backend.dispatch import by_platform, is_accelerator, use_backend
from jaxworld.backend.kernels import kernel

__all__ = ["by_platform", "is_accelerator", "kernel", "use_backend", "use_chunks"]
