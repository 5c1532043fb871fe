"""The benchmarks reach into the package, so a renamed internal can break one. Nothing is timed here."""

import subprocess
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


def test_every_benchmark_imports_and_reads_its_config():
    names = sorted(script.stem for script in BENCHMARKS.glob("*.py"))
    assert "throughput" in names
    # In a process of its own, since some change JAX's settings.
    done = subprocess.run(
        [sys.executable, "-c", f"import {', '.join(names)}"], cwd=BENCHMARKS, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
