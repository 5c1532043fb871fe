"""Programs for a GPU and a TPU, on a machine that has neither."""

import re

import jax

from jaxworld.backend.interface import KERNEL

# For programs that would take far longer to optimise than to run
UNOPTIMISED = {"xla_backend_optimization_level": 0}
UNOPTIMISED |= {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}


def export(function, *arguments):
    """For CUDA and TPU. `jax.export` refuses a call that only this process could serve, as a kernel's is."""
    anywhere = [jax.export.DisabledSafetyCheck.platform()]
    exported = jax.export.export(jax.jit(function), platforms=["cuda", "tpu"], disabled_checks=anywhere)(*arguments)
    assert f"@{KERNEL}(" not in exported.mlir_module()
    return exported


def run_on_cpu(exported, *arguments):
    """The very program that CUDA would get, compiled for the CPU."""
    return jax.jit(exported.call).lower(*arguments).compile(UNOPTIMISED)


def colliding_sums(exported):
    """The float scatter-adds whose indices may repeat. A GPU does those in any order."""
    sums = re.findall(r'"stablehlo\.scatter".*\n.*\n.*stablehlo\.add .*tensor<f32>', exported.mlir_module())
    return [one for one in sums if "unique_indices = true" not in one]
