"""The benchmarks reach into the package, so a renamed internal can break one. Nothing is timed here."""

import runpy
import subprocess
import sys
from collections import Counter
from pathlib import Path

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def test_every_benchmark_imports_and_reads_its_config():
    names = sorted(script.stem for script in BENCHMARKS.glob("*.py"))
    assert "throughput" in names
    # In a process of its own, since some change JAX's settings.
    process = subprocess.run(
        [sys.executable, "-c", f"import {', '.join(names)}"], cwd=BENCHMARKS, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr


def test_launches_and_waits_follow_the_iterations_of_loops():
    """A loop that halves 40 to under 1 in each of three rounds: 6 iterations and 7 tests a round."""
    launches = runpy.run_path(str(BENCHMARKS / "launches.py"))

    def rounds(values):
        return jax.lax.map(lambda x: jax.lax.while_loop(lambda x: x >= 1, lambda x: x / 2, x), values)

    values = np.full(3, 40, np.float32)
    iterations = Counter()
    traced = jax.make_jaxpr(rounds)(values)
    jax.block_until_ready(jax.jit(jaxpr_as_fun(launches["number_loops"](traced, iterations)))(values))
    jax.effects_barrier()
    compiled = jax.jit(jaxpr_as_fun(launches["number_loops"](traced))).lower(values).compile()
    program = launches["Program"](compiled.as_text())
    counts = program.dynamic_counts(iterations)
    assert (dict(iterations), program.static_counts().waits, counts.waits) == ({0: 18}, 1, 21)
    assert program.dynamic_counts({0: 19}).launches - counts.launches == 2  # a division and a comparison
