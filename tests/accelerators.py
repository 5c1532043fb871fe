"""Programs for a GPU and a TPU, on a machine that has neither."""

import re

import jax

from jaxworld.backend.compiler.interface import KERNEL


def export(function, *arguments):
    """For CUDA and TPU. `jax.export` refuses a call that only this process could serve, as a kernel's is."""
    anywhere = [jax.export.DisabledSafetyCheck.platform()]
    exported = jax.export.export(jax.jit(function), platforms=["cuda", "tpu"], disabled_checks=anywhere)(*arguments)
    assert f"@{KERNEL}(" not in exported.mlir_module()
    return exported


def run_on_cpu(exported):
    """The very program that CUDA would get, compiled for the CPU."""
    return jax.jit(exported.call)


def colliding_sums(exported):
    """The float scatter-adds whose indices may repeat. A GPU does those in any order."""
    sums = re.findall(r'"stablehlo\.scatter".*\n.*\n.*stablehlo\.add .*tensor<f32>', exported.mlir_module())
    return [one for one in sums if "unique_indices = true" not in one]
